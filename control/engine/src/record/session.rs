//! A session, as listings show it.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use super::event::rfc3339;
use super::store::SessionRow;
use super::tally::{Standing, Tally};
use crate::util::named_variants;
use crate::{Isolation, Receipt, Usage};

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
    /// What it has used.
    pub usage: Usage,
    /// How many of its calls were cut short, so that their tokens are a guess.
    pub estimated_calls: u64,
    /// How many were to a model with no listed price, and were charged at the highest.
    pub fallback_calls: u64,
    /// The hosts of models that it reached and that could not be metered.
    pub unmetered_hosts: Vec<String>,
    /// The coding agent that ran last or, until one does, the first that its sandbox was made with.
    pub agent_type: Option<String>,
    /// The model that it spent most on.
    pub model: Option<String>,
    /// From 0 to 100.
    pub trust_score: u8,
    /// The lowest score that its sandbox has had, in this session or an earlier one.
    pub trust_lowest: u8,
    /// The points of each rule that has given a verdict.
    pub trust_factors: BTreeMap<String, i64>,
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
    /// One that is damaged is still listed, as failed, empty and untrusted. `verify` says what is wrong.
    pub(crate) fn from_row(row: SessionRow) -> Self {
        let receipt = row.parse_receipt().ok();
        let receipt = receipt.as_ref();
        let status = receipt.and(SessionStatus::from_name(&row.status));
        let unknown = Standing { trust_score: 0, trust_lowest: 0, ..Standing::default() };
        let unknown = || Tally { trust_score: 0, ..Tally::new(unknown, None, None) };
        let tally = receipt.map_or_else(unknown, |receipt| receipt.claims.tally.clone());
        Self {
            id: row.id,
            sandbox_id: row.sandbox_id,
            name: row.name,
            isolation: receipt.map(Receipt::isolation).unwrap_or_default(),
            status: status.unwrap_or(SessionStatus::Failed),
            started_at: receipt.map_or(SystemTime::UNIX_EPOCH, Receipt::started_at),
            ended_at: receipt.and_then(Receipt::ended_at),
            event_count: receipt.map_or(0, Receipt::event_count),
            usage: tally.usage,
            estimated_calls: tally.estimated_calls,
            fallback_calls: tally.fallback_calls,
            unmetered_hosts: tally.unmetered_hosts.into_iter().collect(),
            agent_type: tally.agent_type,
            model: tally.model,
            trust_score: tally.trust_score,
            trust_lowest: tally.trust_lowest,
            trust_factors: tally.trust_factors,
        }
    }
}

fn optional_rfc3339<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => rfc3339(time, to),
        None => to.serialize_none(),
    }
}
