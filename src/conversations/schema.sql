CREATE TABLE records (
    locator TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    -- In milliseconds since the Unix epoch.
    used INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX records_by_use ON records (used);
CREATE INDEX records_by_owner ON records (owner, used);

-- The bytes of each client's records, with 300 for each one's row and index entries.
CREATE TABLE owners (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TRIGGER count_insert AFTER INSERT ON records BEGIN
    INSERT INTO owners VALUES (new.owner, octet_length(new.record) + 300)
    ON CONFLICT (owner) DO UPDATE SET bytes = bytes + excluded.bytes;
END;

CREATE TRIGGER count_delete AFTER DELETE ON records BEGIN
    UPDATE owners SET bytes = bytes - octet_length(old.record) - 300 WHERE owner = old.owner;
    DELETE FROM owners WHERE owner = old.owner AND bytes <= 0;
END;
