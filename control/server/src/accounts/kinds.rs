//! Plans, roles and scopes.

use std::time::Duration;

use crate::database::stored_by_name;

/// An account's quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Plan::quota` describes each")]
pub enum Plan {
    Free,
    Pro,
    Team,
    Unlimited,
}

/// What a member sees of the account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Everyone's sandboxes, sessions and keys.
    Owner,
    /// Their own.
    Member,
}

/// What a key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All that its member may.
    Full,
    /// Drive sandboxes, but not manage keys, secrets or the server.
    Sandbox,
    /// Look.
    ReadOnly,
}

/// `None` is no limit. Counts are for the whole account.
#[derive(Default)]
pub struct Quota {
    pub at_once: Option<usize>,
    pub per_day: Option<u32>,
    pub lifetime: Option<Duration>,
    pub history: Option<Duration>,
    pub keys: Option<usize>,
}

impl Plan {
    pub(crate) fn quota(self) -> Quota {
        let days = |days: u64| Some(Duration::from_hours(24 * days));
        match self {
            Self::Free => Quota {
                at_once: Some(1),
                per_day: Some(5),
                lifetime: Some(Duration::from_mins(30)),
                history: days(7),
                keys: Some(1),
            },
            Self::Pro => Quota {
                at_once: Some(5),
                lifetime: Some(Duration::from_hours(4)),
                history: days(90),
                ..Quota::default()
            },
            Self::Team => Quota { at_once: Some(15), ..Quota::default() },
            Self::Unlimited => Quota::default(),
        }
    }
}

stored_by_name!(Plan "plan" { Free = "free", Pro = "pro", Team = "team", Unlimited = "unlimited" });
stored_by_name!(Role "role" { Owner = "owner", Member = "member" });
stored_by_name!(Scope "scope" { Full = "full", Sandbox = "sandbox", ReadOnly = "read_only" | "read" });
