-- The keys that `keyweir keys` makes, and the snapshot of each client's scope.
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
CREATE UNIQUE INDEX client_names ON client_keys (name) WHERE revoked IS NULL;
CREATE TABLE client_state (
        client TEXT PRIMARY KEY,
        state TEXT NOT NULL       -- JSON: its last use, spend and counts
    ) STRICT;
