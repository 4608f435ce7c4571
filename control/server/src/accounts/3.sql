CREATE TABLE browser_logins (
    id          TEXT PRIMARY KEY,
    -- The hash of the key that it acts as, with which it is revoked.
    key         BLOB NOT NULL REFERENCES keys (hash) ON DELETE CASCADE,
    -- The SHA-256 of each of its halves.
    cookie      BLOB NOT NULL,
    proof       BLOB NOT NULL UNIQUE,
    user_agent  TEXT NOT NULL,
    address     TEXT NOT NULL,
    -- In milliseconds.
    created     INTEGER NOT NULL,
    last_used   INTEGER NOT NULL,
    expires     INTEGER NOT NULL
) STRICT;

CREATE INDEX browser_logins_by_key ON browser_logins (key);
