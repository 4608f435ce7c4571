CREATE TABLE sessions (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    sandbox_id  TEXT NOT NULL,
    name        TEXT,
    status      TEXT NOT NULL,
    -- The signed receipt, as JSON. It is rewritten with every batch of events.
    receipt     TEXT NOT NULL
) STRICT;

CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id);
CREATE INDEX sessions_by_name ON sessions (name);
CREATE INDEX active_sessions ON sessions (status) WHERE status = 'active';
CREATE UNIQUE INDEX active_names ON sessions (name) WHERE status = 'active';

CREATE TABLE events (
    session     INTEGER NOT NULL REFERENCES sessions (number),
    sequence    INTEGER NOT NULL,
    type        TEXT NOT NULL,
    source      TEXT NOT NULL,
    -- Unix time and duration, in microseconds.
    timestamp   INTEGER NOT NULL,
    duration    INTEGER,
    data        TEXT NOT NULL,
    hash        BLOB NOT NULL,
    PRIMARY KEY (session, sequence)
) STRICT;
