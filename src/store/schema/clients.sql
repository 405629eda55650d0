-- The keys and teams that commands make, the requests that have no ledger row yet, and the
-- snapshot of each client's and team's scope.
CREATE TABLE client_keys (
    sha256 BLOB PRIMARY KEY,
    name TEXT NOT NULL,
    last_four TEXT NOT NULL,
    terms TEXT NOT NULL,      -- JSON: its models, limits, budget, class and team
    created INTEGER NOT NULL, -- Unix seconds, like the next two
    expires INTEGER,
    revoked INTEGER,
    revision INTEGER NOT NULL UNIQUE,
    origin TEXT,              -- after a rotation: identifies the first key of this client
    overlap_ends INTEGER,     -- Unix seconds: a key that was rotated out works until then
    changed INTEGER NOT NULL DEFAULT 0, -- Unix milliseconds
    narrowed INTEGER NOT NULL DEFAULT 0 -- whether it may do less than it once could
) STRICT;
CREATE UNIQUE INDEX client_names ON client_keys (name) WHERE revoked IS NULL;
CREATE TABLE teams (
    name TEXT PRIMARY KEY,
    terms TEXT,               -- JSON, or NULL once the team is deleted
    changed INTEGER NOT NULL, -- Unix milliseconds
    revision INTEGER NOT NULL UNIQUE
) STRICT;
CREATE TABLE open_calls (
    slot INTEGER NOT NULL, -- names the lock that the call's process holds while it lives
    request_id TEXT NOT NULL,
    time INTEGER NOT NULL, -- Unix milliseconds at which the request began
    call TEXT NOT NULL,    -- JSON: what its ledger row says if the process is killed
    PRIMARY KEY (slot, request_id)
) STRICT, WITHOUT ROWID;
CREATE TABLE client_state (
        client TEXT PRIMARY KEY,
        state TEXT NOT NULL       -- JSON: its last use, spend and counts
    ) STRICT;
