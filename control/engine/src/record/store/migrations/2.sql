CREATE TABLE snapshots (
    number          INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    account         TEXT NOT NULL,
    member          TEXT NOT NULL,
    name            TEXT,
    sandbox_id      TEXT,
    session_id      TEXT,
    is_checkpoint   INTEGER NOT NULL,
    is_automatic    INTEGER NOT NULL,
    -- The name and the size of each of its files, as JSON. Snapshots share files.
    parts           TEXT NOT NULL,
    -- All that listings show, as JSON. The columns above `parts` are copies, to search by.
    info            TEXT NOT NULL
) STRICT;

CREATE INDEX snapshots_by_account ON snapshots (account, is_checkpoint);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id);
CREATE INDEX snapshots_by_name ON snapshots (name);

-- The forks that spend from another sandbox's budget. Like spending, it outlasts them.
CREATE TABLE budget_shares (
    root            TEXT NOT NULL,
    sandbox_id      TEXT NOT NULL,
    PRIMARY KEY (root, sandbox_id)
) STRICT, WITHOUT ROWID;
