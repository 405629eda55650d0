PRAGMA application_id = 1802987890;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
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
COMMIT;
