-- The snapshot of each of a provider's scopes.
CREATE TABLE limit_state (
        provider TEXT NOT NULL,
        scope TEXT NOT NULL,     -- JSON: which model, key or account
        state TEXT NOT NULL,     -- JSON: its counts, rest and learned limits
        lapses INTEGER NOT NULL, -- Unix seconds from which the row says nothing
        PRIMARY KEY (provider, scope)
    ) STRICT;
