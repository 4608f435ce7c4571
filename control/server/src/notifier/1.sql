-- Times are Unix milliseconds.
CREATE TABLE destinations (
    account     TEXT PRIMARY KEY,
    -- JSON, encrypted: a webhook's URL is a credential.
    sealed      BLOB NOT NULL
) STRICT;

CREATE TABLE notifications (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    account     TEXT NOT NULL,
    -- Who sees it beside the account's owners.
    member      TEXT,
    type        TEXT NOT NULL,
    in_app      INTEGER NOT NULL,
    created     INTEGER NOT NULL,
    -- What it says, as JSON.
    notice      TEXT NOT NULL
) STRICT;

CREATE INDEX notifications_by_account ON notifications (account, created);

CREATE TABLE reads (
    notification INTEGER NOT NULL REFERENCES notifications (number) ON DELETE CASCADE,
    reader      TEXT NOT NULL,
    PRIMARY KEY (notification, reader)
) STRICT, WITHOUT ROWID;

CREATE TABLE deliveries (
    number      INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    notification INTEGER NOT NULL REFERENCES notifications (number) ON DELETE CASCADE,
    account     TEXT NOT NULL,
    channel     TEXT NOT NULL,
    state       TEXT NOT NULL,
    attempts    INTEGER NOT NULL,
    due         INTEGER NOT NULL,
    error       TEXT
) STRICT;

CREATE INDEX deliveries_by_notification ON deliveries (notification);
CREATE INDEX deliveries_by_account ON deliveries (account);
CREATE INDEX pending_deliveries ON deliveries (account, channel) WHERE state = 'pending';
