-- Each account's policy for tools, as TOML.
CREATE TABLE policies (
    account TEXT PRIMARY KEY,
    policy TEXT NOT NULL
) STRICT;
