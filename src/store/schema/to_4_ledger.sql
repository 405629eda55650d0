-- From schema 3 to 4: the tables of ledger.sql.

-- ADD COLUMN checks every row of a STRICT table, once for each column. Columns that come last and
-- may be null change nothing in the rows, so only the table's definition is edited. The tables
-- created below make other connections read the definitions again.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = replace(sql, 'attempt_log TEXT NOT NULL -- JSON',
    'attempt_log TEXT NOT NULL, -- JSON
    team TEXT,
    user TEXT,
    tags TEXT, -- JSON, or null for none
    served_model TEXT,
    provider_request_id TEXT,
    waited_for TEXT, -- JSON, or null for none
    cost_source TEXT')
WHERE name = 'requests';
PRAGMA writable_schema = RESET;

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
