CREATE TABLE agent_keys (
    id          TEXT PRIMARY KEY,
    -- The hash of the key that made it, with which it is revoked.
    maker       BLOB NOT NULL REFERENCES keys (hash) ON DELETE CASCADE,
    sandbox     TEXT NOT NULL,
    hash        BLOB NOT NULL UNIQUE,
    -- In milliseconds.
    created     INTEGER NOT NULL,
    expires     INTEGER NOT NULL
) STRICT;
