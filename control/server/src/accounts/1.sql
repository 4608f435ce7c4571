-- Times are Unix seconds.
CREATE TABLE accounts (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL UNIQUE COLLATE NOCASE,
    plan        TEXT NOT NULL,
    created     INTEGER NOT NULL
) STRICT;

CREATE TABLE members (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL REFERENCES accounts (id),
    name        TEXT NOT NULL COLLATE NOCASE,
    role        TEXT NOT NULL,
    UNIQUE (account, name)
) STRICT;

CREATE TABLE keys (
    id          TEXT PRIMARY KEY,
    member      TEXT NOT NULL REFERENCES members (id) ON DELETE CASCADE,
    name        TEXT NOT NULL,
    scope       TEXT NOT NULL,
    prefix      TEXT NOT NULL,
    -- SHA-256. A key has 128 random bits, so a slow hash would add nothing.
    hash        BLOB NOT NULL UNIQUE,
    created     INTEGER NOT NULL,
    last_used   INTEGER
) STRICT;

CREATE TABLE preview_passwords (
    sandbox     TEXT NOT NULL,
    port        INTEGER NOT NULL,
    -- Argon2id, as a PHC string.
    hash        TEXT NOT NULL,
    PRIMARY KEY (sandbox, port)
) STRICT;
