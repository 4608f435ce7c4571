//! An event, as its readers see it.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::store::EventRow;
use crate::error::{Error, Result};
use crate::util::named_variants;

/// One thing that happened in a session.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The event's hash, in hex. It covers the event and all before it.
    pub id: String,
    /// Its session.
    pub session_id: String,
    /// Its place in the session, from 1 and without gaps.
    pub sequence: u64,
    /// What kind of thing happened.
    #[serde(rename = "type")]
    pub kind: EventKind,
    /// Who saw it.
    pub source: Source,
    /// When the host learnt of it, by the host's clock.
    #[serde(serialize_with = "rfc3339")]
    pub timestamp: SystemTime,
    /// How long it took, for the end of a command or a flow.
    #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
    pub duration: Option<Duration>,
    /// The details, which the manual's page on the record lists. Text in it may be hostile.
    pub data: serde_json::Value,
}

/// What kind of thing an [`Event`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A program started or ended.
    Command,
    /// A file changed, or a sensitive one was read.
    FileOp,
    /// A flow, a lookup or a denial.
    Network,
    /// Something failed, or could not be recorded.
    Error,
    /// The sandbox changed state.
    Lifecycle,
}

named_variants!(EventKind {
    Command = "command",
    FileOp = "file_op",
    Network = "network",
    Error = "error",
    Lifecycle = "lifecycle",
});

/// Who saw an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The host. The guest can neither forge nor hide it.
    Host,
    /// The guest's agent.
    Guest,
}

named_variants!(Source { Host = "host", Guest = "guest" });

impl Event {
    pub(super) fn from_row(session: &str, row: &EventRow) -> Result<Self> {
        let parse = || {
            Some(Self {
                id: hex::encode(&row.hash),
                session_id: session.to_owned(),
                sequence: row.sequence.try_into().ok()?,
                kind: EventKind::from_name(&row.kind)?,
                source: Source::from_name(&row.source)?,
                timestamp: Timestamp::from_microsecond(row.timestamp).ok()?.try_into().ok()?,
                duration: row.duration.map(|micros| Duration::from_micros(micros.unsigned_abs())),
                data: serde_json::from_str(&row.data).ok()?,
            })
        };
        let sequence = row.sequence;
        parse()
            .ok_or_else(|| Error::Tampered(format!("event {sequence} of {session} is unreadable")))
    }
}

pub(super) fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    let time = Timestamp::try_from(*time).map_err(serde::ser::Error::custom)?;
    // A fixed precision makes the text sort as the time does.
    serializer.collect_str(&format_args!("{time:.6}"))
}

fn milliseconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_micros() as f64 / 1000.0).serialize(serializer)
}
