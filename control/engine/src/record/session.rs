//! A session, as listings show it.

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::event::rfc3339;
use super::store::SessionRow;
use crate::Isolation;
use crate::error::{Error, Result};
use crate::util::named_variants;

/// One stretch of a sandbox's life, with its own events and receipt.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Session {
    /// Its id, which starts with `ses_`.
    pub id: String,
    /// Its sandbox's id, which starts with `cage_`.
    pub sandbox_id: String,
    /// Its sandbox's name.
    pub name: Option<String>,
    /// What the sandbox ran in: never [`Isolation::Auto`].
    pub isolation: Isolation,
    /// Whether it is over, and how.
    pub status: SessionStatus,
    /// When it opened.
    #[serde(serialize_with = "rfc3339")]
    pub started_at: SystemTime,
    /// When it closed.
    #[serde(serialize_with = "optional_rfc3339")]
    pub ended_at: Option<SystemTime>,
    /// How many events it has.
    pub event_count: u64,
}

/// How a [`Session`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SessionStatus {
    /// Its sandbox is running or paused.
    Active,
    /// Its sandbox was destroyed, whatever its commands' exit codes were.
    Completed,
    /// Its sandbox, or the process that ran it, failed.
    Failed,
}

named_variants!(SessionStatus { Active = "active", Completed = "completed", Failed = "failed" });

impl Session {
    pub(super) fn from_row(row: SessionRow) -> Result<Self> {
        let receipt = row.parse_receipt()?;
        let status = SessionStatus::from_name(&row.status)
            .ok_or_else(|| Error::Tampered(format!("the status of {} is unreadable", row.id)))?;
        Ok(Self {
            id: row.id,
            sandbox_id: row.sandbox_id,
            name: row.name,
            isolation: receipt.isolation(),
            status,
            started_at: receipt.started_at(),
            ended_at: receipt.ended_at(),
            event_count: receipt.event_count(),
        })
    }
}

fn optional_rfc3339<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => rfc3339(time, to),
        None => to.serialize_none(),
    }
}
