CREATE TABLE sandboxes (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    name        TEXT,
    state       TEXT NOT NULL,
    -- All that listings show, as JSON. The other columns are copies, to search by.
    info        TEXT NOT NULL,
    -- These two are copies from its newest receipt.
    trust_score  INTEGER NOT NULL DEFAULT 100,
    trust_lowest INTEGER NOT NULL DEFAULT 100
) STRICT;

CREATE INDEX sandboxes_by_account ON sandboxes (account);
CREATE INDEX sandboxes_by_name ON sandboxes (name);
CREATE UNIQUE INDEX taken_names ON sandboxes (account, name) WHERE state != 'destroyed';

CREATE TABLE sessions (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    sandbox_id  TEXT NOT NULL,
    name        TEXT,
    status      TEXT NOT NULL,
    -- Unix time, in microseconds.
    ended       INTEGER,
    -- The signed receipt, as JSON. It is rewritten with every batch of events.
    receipt     TEXT NOT NULL
) STRICT;

CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id);
CREATE INDEX sessions_by_end ON sessions (ended);
CREATE INDEX active_sessions ON sessions (status) WHERE status = 'active';

CREATE TABLE events (
    session     INTEGER NOT NULL REFERENCES sessions (number) ON DELETE CASCADE,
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

CREATE INDEX events_by_type ON events (session, type, sequence);

-- So that a page of a long session need not count its events.
CREATE TABLE event_counts (
    session     INTEGER NOT NULL REFERENCES sessions (number) ON DELETE CASCADE,
    type        TEXT NOT NULL,
    count       INTEGER NOT NULL,
    PRIMARY KEY (session, type)
) STRICT, WITHOUT ROWID;

-- File contents, terminal output and pieces of prompts, by SHA-256.
CREATE TABLE blobs (
    hash        BLOB PRIMARY KEY,
    data        BLOB NOT NULL
) STRICT;

CREATE TABLE session_blobs (
    session     INTEGER NOT NULL REFERENCES sessions (number) ON DELETE CASCADE,
    hash        BLOB NOT NULL,
    PRIMARY KEY (session, hash)
) STRICT, WITHOUT ROWID;

CREATE INDEX sessions_by_blob ON session_blobs (hash);

CREATE TRIGGER unused_blobs AFTER DELETE ON session_blobs
WHEN NOT EXISTS (SELECT 1 FROM session_blobs WHERE hash = OLD.hash)
BEGIN
    DELETE FROM blobs WHERE hash = OLD.hash;
END;

CREATE TABLE spending (
    sandbox_id      TEXT NOT NULL,
    -- In UTC, as YYYY-MM-DD.
    day             TEXT NOT NULL,
    -- Empty for compute.
    model           TEXT NOT NULL,
    account         TEXT NOT NULL,
    member          TEXT NOT NULL,
    llm_calls       INTEGER NOT NULL,
    tokens_in       INTEGER NOT NULL,
    tokens_out      INTEGER NOT NULL,
    compute_seconds INTEGER NOT NULL,
    -- In 10^-12 dollars.
    llm_cost        INTEGER NOT NULL,
    compute_cost    INTEGER NOT NULL,
    PRIMARY KEY (sandbox_id, day, model)
) STRICT, WITHOUT ROWID;

CREATE INDEX spending_by_account ON spending (account, day, llm_cost, compute_cost);

CREATE TABLE secrets (
    account     TEXT NOT NULL,
    shared      INTEGER NOT NULL,
    -- Empty if it is shared.
    member      TEXT NOT NULL,
    name        TEXT NOT NULL,
    -- With spaces between.
    hosts       TEXT NOT NULL,
    sealed      BLOB NOT NULL,
    -- Unix time, in microseconds.
    updated     INTEGER NOT NULL,
    PRIMARY KEY (account, shared, member, name)
) STRICT;
