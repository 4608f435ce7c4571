-- Times are Unix milliseconds, and money is in 10^-12 dollars.
CREATE TABLE roles (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    name        TEXT NOT NULL,
    visibility  TEXT NOT NULL,
    origin      TEXT,
    origin_version INTEGER,
    latest      INTEGER NOT NULL,
    installs    INTEGER NOT NULL,
    UNIQUE (account, name),
    FOREIGN KEY (origin, origin_version) REFERENCES versions
) STRICT;

CREATE TABLE versions (
    role        TEXT NOT NULL REFERENCES roles (id),
    version     INTEGER NOT NULL,
    member      TEXT NOT NULL,
    published   INTEGER NOT NULL,
    -- What a search looks through, in lower case.
    words       TEXT NOT NULL,
    document    TEXT NOT NULL,
    verified_by TEXT,
    PRIMARY KEY (role, version)
) STRICT;

CREATE TRIGGER versions_never_change BEFORE UPDATE OF role, version, document ON versions
BEGIN SELECT RAISE(ABORT, 'a published version never changes'); END;

CREATE TABLE ratings (
    role        TEXT NOT NULL REFERENCES roles (id),
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    stars       INTEGER NOT NULL,
    PRIMARY KEY (role, account, member)
) STRICT;

CREATE TABLE curators (
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    PRIMARY KEY (account, member)
) STRICT;

CREATE TABLE personas (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL,
    -- Null once it is offboarded, which frees the name.
    name        TEXT,
    manager     TEXT REFERENCES personas (id),
    document    TEXT NOT NULL,
    UNIQUE (account, name)
) STRICT;
CREATE INDEX personas_by_manager ON personas (manager);

CREATE TABLE shifts (
    id          TEXT PRIMARY KEY,
    persona     TEXT NOT NULL REFERENCES personas (id),
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    sandbox     TEXT NOT NULL UNIQUE,
    -- The part of its persona's budget that it holds while it lasts.
    held        INTEGER NOT NULL,
    document    TEXT NOT NULL,
    ended       INTEGER,
    -- What the record said at its end. A persona outlasts that.
    tally       TEXT,
    output      TEXT
) STRICT;
CREATE INDEX shifts_by_persona ON shifts (persona);
CREATE INDEX shifts_by_account ON shifts (account);
