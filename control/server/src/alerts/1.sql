-- Times are Unix milliseconds. A rule that has no row has its defaults.
CREATE TABLE rules (
    account     TEXT NOT NULL,
    type        TEXT NOT NULL,
    -- As JSON.
    rule        TEXT NOT NULL,
    PRIMARY KEY (account, type)
) STRICT;

CREATE TABLE alerts (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    account     TEXT NOT NULL,
    -- Who sees it beside the account's owners.
    member      TEXT,
    rule        TEXT NOT NULL,
    severity    TEXT NOT NULL,
    state       TEXT NOT NULL,
    title       TEXT NOT NULL,
    message     TEXT NOT NULL,
    sandbox     TEXT,
    session     TEXT,
    meta        TEXT NOT NULL,
    created     INTEGER NOT NULL,
    resolved    INTEGER,
    -- The same whenever the same thing is found in the record.
    cause       TEXT NOT NULL,
    UNIQUE (account, rule, cause)
) STRICT;

CREATE INDEX alerts_by_account ON alerts (account);
CREATE INDEX alerts_by_sandbox ON alerts (sandbox);

-- One row. Every session that ended before this time has been judged.
CREATE TABLE progress (judged_until INTEGER NOT NULL) STRICT;
INSERT INTO progress VALUES (unixepoch() * 1000);
