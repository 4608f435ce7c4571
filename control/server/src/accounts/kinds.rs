//! Plans, roles and scopes.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};

use crate::Error;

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

/// Gives each variant its name, in text and in the database.
macro_rules! names {
    ($type:ident $what:literal { $($variant:ident = $name:literal $(| $alias:literal)?),+ }) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($name $(| $alias)? => Ok(Self::$variant),)+
                    _ => Err(Error::Invalid(format!(
                        "there is no {} {name:?}; choose one of {}", $what, [$($name),+].join(", ")
                    ))),
                }
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(FromSqlError::other)
            }
        }
    };
}

names!(Plan "plan" { Free = "free", Pro = "pro", Team = "team", Unlimited = "unlimited" });
names!(Role "role" { Owner = "owner", Member = "member" });
names!(Scope "scope" { Full = "full", Sandbox = "sandbox", ReadOnly = "read_only" | "read" });
