-- Times are Unix milliseconds.
CREATE TABLE pipelines (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL,
    -- Null once it is archived, which frees the name.
    name        TEXT,
    document    TEXT NOT NULL,
    UNIQUE (account, name)
) STRICT;

CREATE TABLE agents (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL,
    name        TEXT NOT NULL,
    -- SHA-256.
    token       BLOB,
    document    TEXT NOT NULL,
    UNIQUE (account, name)
) STRICT;

CREATE TABLE runs (
    id          TEXT PRIMARY KEY,
    pipeline    TEXT NOT NULL REFERENCES pipelines (id),
    account     TEXT NOT NULL,
    member      TEXT NOT NULL,
    -- For a task of a published agent: that agent, and who asked.
    agent       TEXT,
    caller      TEXT,
    created     INTEGER NOT NULL,
    status      TEXT NOT NULL,
    -- When a wait in it runs out next.
    due         INTEGER,
    ended       INTEGER,
    progress    TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_pipeline ON runs (pipeline);
CREATE INDEX runs_by_account ON runs (account, ended);
CREATE INDEX runs_by_agent ON runs (agent, created) WHERE agent IS NOT NULL;
CREATE INDEX runs_by_due ON runs (due) WHERE due IS NOT NULL;

-- What never changes of a run, apart, so that a step does not write it again.
CREATE TABLE run_origins (
    run         TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    document    TEXT NOT NULL
) STRICT;

CREATE TABLE state (
    run         TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    key         TEXT NOT NULL,
    expires     INTEGER,
    bytes       INTEGER NOT NULL,
    document    TEXT NOT NULL,
    PRIMARY KEY (run, key)
) STRICT;

CREATE TABLE outputs (
    run         TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    stage       TEXT NOT NULL,
    attempt     INTEGER NOT NULL,
    text        TEXT NOT NULL,
    PRIMARY KEY (run, stage, attempt)
) STRICT;

CREATE TABLE artifacts (
    run         TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    name        TEXT NOT NULL,
    file        TEXT NOT NULL UNIQUE,
    bytes       INTEGER NOT NULL,
    sha256      TEXT NOT NULL,
    PRIMARY KEY (run, name)
) STRICT;
