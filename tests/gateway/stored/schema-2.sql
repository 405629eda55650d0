PRAGMA application_id = 1802987890;
PRAGMA user_version = 2;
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
CREATE UNIQUE INDEX client_names ON client_keys (name) WHERE revoked IS NULL;
COMMIT;
