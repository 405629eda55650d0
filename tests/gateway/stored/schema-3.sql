PRAGMA application_id = 1802987890;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE client_keys (
        sha256 BLOB PRIMARY KEY,
        name TEXT NOT NULL,
        last_four TEXT NOT NULL,
        terms TEXT NOT NULL,      -- JSON: its models, limits and budget
        created INTEGER NOT NULL, -- Unix seconds, like the next two
        expires INTEGER,
        revoked INTEGER,
        revision INTEGER NOT NULL UNIQUE
    ) STRICT;
INSERT INTO "client_keys" VALUES(X'1217ABAD36798EBCB502438674F28B4855329DB712562F9BC8B67C8DBAF9039D','ci','b19O','{"models":["a/*","sso/*","listing/*"],"limits":{},"budget":{"usd":50.0,"per":"total"}}',1798192316,NULL,NULL,1);
INSERT INTO "client_keys" VALUES(X'14576D6DC12F217E63E0A07C98492FB6854944AA5C48A68E705090E6D93EA614','gone','vwRy','{"models":null,"limits":{},"budget":null}',1798192316,NULL,1798192317,3);
CREATE TABLE client_state (
        client TEXT PRIMARY KEY,
        state TEXT NOT NULL       -- JSON: its last use, spend and counts
    ) STRICT;
INSERT INTO "client_state" VALUES('ci','{"last_used":1798192318,"spend":{"as_of":20812,"day":50000000,"week":50000000,"month":50000000,"total":50000000},"windows":[]}');
CREATE TABLE limit_state (
        provider TEXT NOT NULL,
        scope TEXT NOT NULL,     -- JSON: which model, key or account
        state TEXT NOT NULL,     -- JSON: its counts, rest and learned limits
        lapses INTEGER NOT NULL, -- Unix seconds from which the row says nothing
        PRIMARY KEY (provider, scope)
    ) STRICT;
INSERT INTO "limit_state" VALUES('a','{"key":4339050802572628408}','{"origin":11126973129468322359,"windows":[],"rest":null,"learned":{"allowances":[],"stated":[],"cap":null,"largest":null},"off_until":1800870717160620858}',1800870717);
INSERT INTO "limit_state" VALUES('a','{"key":2582049731691999553}','{"origin":11126973129468322359,"windows":[{"unit":"requests","span":{"secs":2678400,"nanos":0},"sums":[[1800878040000000000,2]],"total":2}],"rest":null,"learned":{"allowances":[],"stated":[],"cap":null,"largest":null}}',1800878040);
INSERT INTO "limit_state" VALUES('a','{"key":16021919529082179741}','{"origin":11126973129468322359,"windows":[{"unit":"requests","span":{"secs":2678400,"nanos":0},"sums":[[1800878040000000000,1]],"total":1}],"rest":{"refusal":"bad_key","until":1798192328094380431,"repeats":0},"learned":{"allowances":[],"stated":[],"cap":null,"largest":null}}',1800878040);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL, -- Unix milliseconds
    request_id TEXT NOT NULL,
    client TEXT,
    purpose TEXT,
    route TEXT,
    provider TEXT,
    model TEXT,
    key TEXT,
    status INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost_usd REAL,
    estimated INTEGER NOT NULL,
    queued_ms INTEGER NOT NULL,
    first_token_ms INTEGER,
    duration_ms INTEGER NOT NULL,
    error TEXT,
    attempt_log TEXT NOT NULL -- JSON
) STRICT;
INSERT INTO "requests" VALUES(1,1798192318177,'req_d0be47d8ba942db789516751','ci',NULL,'a/m','a','m','good',200,2,11,0,0,7,0,0.025,0,0,NULL,88,NULL,'[{"provider":"a","model":"m","key":"bad","verdict":"bad_key","started_ms":0,"duration_ms":4},{"provider":"a","model":"m","key":"good","verdict":"success","started_ms":41,"duration_ms":46,"used":{"input_tokens":11,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":7,"reasoning_tokens":0,"cost_usd":0.025}}]');
INSERT INTO "requests" VALUES(2,1798192318225,'req_c43297789e0f60081b2106e6','ci',NULL,'a/m','a','m','good',200,1,11,0,0,7,0,0.025,0,0,NULL,46,NULL,'[{"provider":"a","model":"m","key":"good","verdict":"success","started_ms":0,"duration_ms":44}]');
CREATE TABLE totals (
    span INTEGER NOT NULL,   -- seconds
    dimension TEXT NOT NULL, -- client, purpose, provider, model or key
    start INTEGER NOT NULL,  -- Unix seconds
    name TEXT NOT NULL,      -- empty for the requests that have none
    requests INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    unpriced INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    PRIMARY KEY (span, dimension, start, name)
) STRICT, WITHOUT ROWID;
INSERT INTO "totals" VALUES(60,'client',1798192260,'ci',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(60,'key',1798192260,'a/good',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(60,'model',1798192260,'a/m',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(60,'provider',1798192260,'a',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(60,'purpose',1798192260,'',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(3600,'client',1798189200,'ci',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(3600,'key',1798189200,'a/good',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(3600,'model',1798189200,'a/m',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(3600,'provider',1798189200,'a',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(3600,'purpose',1798189200,'',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(86400,'client',1798156800,'ci',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(86400,'key',1798156800,'a/good',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(86400,'model',1798156800,'a/m',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(86400,'provider',1798156800,'a',2,0,0,22,0,0,14,0,0.05);
INSERT INTO "totals" VALUES(86400,'purpose',1798156800,'',2,0,0,22,0,0,14,0,0.05);
CREATE TABLE traffic (
    span INTEGER NOT NULL,
    start INTEGER NOT NULL,
    summary TEXT NOT NULL, -- JSON
    PRIMARY KEY (span, start)
) STRICT;
INSERT INTO "traffic" VALUES(1,1798192318,'{"totals":{"requests":2,"errors":0,"unpriced":0,"input_tokens":22,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":14,"reasoning_tokens":0,"cost_usd":0.05},"duration":{"44":1,"52":1},"first_token":{}}');
INSERT INTO "traffic" VALUES(60,1798192260,'{"totals":{"requests":2,"errors":0,"unpriced":0,"input_tokens":22,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":14,"reasoning_tokens":0,"cost_usd":0.05},"duration":{"44":1,"52":1},"first_token":{}}');
INSERT INTO "traffic" VALUES(3600,1798189200,'{"totals":{"requests":2,"errors":0,"unpriced":0,"input_tokens":22,"cached_tokens":0,"cache_write_tokens":0,"output_tokens":14,"reasoning_tokens":0,"cost_usd":0.05},"duration":{"44":1,"52":1},"first_token":{}}');
CREATE UNIQUE INDEX client_names ON client_keys (name) WHERE revoked IS NULL;
CREATE INDEX requests_by_time ON requests (time);
COMMIT;
