-- One row for each request. docs/usage.md describes the columns.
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
    attempt_log TEXT NOT NULL, -- JSON
    team TEXT,
    user TEXT,
    tags TEXT, -- JSON, or null for none
    served_model TEXT,
    provider_request_id TEXT,
    waited_for TEXT, -- JSON, or null for none
    cost_source TEXT
) STRICT;
CREATE INDEX requests_by_time ON requests (time);

-- The sums of the requests of one minute, hour, day or week, under one name. Further dimensions are
-- team, user, tag, and each pair of two, such as `client,model`. U+001F joins a pair's names.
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

-- The sums and latencies of all requests of one second, minute or hour.
CREATE TABLE traffic (
    span INTEGER NOT NULL,
    start INTEGER NOT NULL,
    summary TEXT NOT NULL, -- JSON
    PRIMARY KEY (span, start)
) STRICT;

-- Finds the rows whose request id doesn't tell their time. A block is a run of row ids: with it
-- first in the key, new entries are appended instead of being scattered over the whole table.
CREATE TABLE request_ids (
    block INTEGER NOT NULL,
    hash INTEGER NOT NULL, -- XXH3 of the request id
    row INTEGER NOT NULL,
    PRIMARY KEY (block, hash, row)
) STRICT, WITHOUT ROWID;

-- The id of the last row that `request_ids` and the further dimensions of `totals` include.
CREATE TABLE indexed (last_row INTEGER NOT NULL) STRICT;
INSERT INTO indexed VALUES (0);
