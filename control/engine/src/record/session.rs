//! A session, as listings show it.

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::event::rfc3339;
use super::store::SessionRow;
use crate::util::named_variants;
use crate::{Isolation, Receipt};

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
    /// Its sandbox is running.
    Active,
    /// Its sandbox went to sleep, stopped or was destroyed, whatever its commands' exit codes were.
    Completed,
    /// Its sandbox, or the process that ran it, failed; or its receipt is unreadable.
    Failed,
}

named_variants!(SessionStatus { Active = "active", Completed = "completed", Failed = "failed" });

impl Session {
    /// One that is damaged is still listed, as failed and empty. `verify` says what is wrong.
    pub(crate) fn from_row(row: SessionRow) -> Self {
        let receipt = row.parse_receipt().ok();
        let receipt = receipt.as_ref();
        let status = receipt.and(SessionStatus::from_name(&row.status));
        Self {
            id: row.id,
            sandbox_id: row.sandbox_id,
            name: row.name,
            isolation: receipt.map(Receipt::isolation).unwrap_or_default(),
            status: status.unwrap_or(SessionStatus::Failed),
            started_at: receipt.map_or(SystemTime::UNIX_EPOCH, Receipt::started_at),
            ended_at: receipt.and_then(Receipt::ended_at),
            event_count: receipt.map_or(0, Receipt::event_count),
        }
    }
}

fn optional_rfc3339<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => rfc3339(time, to),
        None => to.serialize_none(),
    }
}
