//! An event, as its readers see it.

use std::str::FromStr;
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
    /// When the host learnt of it, by the host's clock. A client gives its own time.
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
    /// A model asked for a tool.
    ToolCall,
    /// An agent called a model.
    LlmCall,
    /// A tool looked at the screen, or worked its mouse or its keys.
    Desktop,
    /// A client reported something else.
    Other,
}

named_variants!(EventKind {
    Command = "command",
    FileOp = "file_op",
    Network = "network",
    Error = "error",
    Lifecycle = "lifecycle",
    ToolCall = "tool_call",
    LlmCall = "llm_call",
    Desktop = "desktop",
    Other = "other",
});

impl FromStr for EventKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(name).ok_or_else(|| {
            let names = Self::NAMES.join(", ");
            Error::Invalid(format!("there is no event type {name:?}; choose one of {names}"))
        })
    }
}

/// Who saw an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The host. The guest can neither forge nor hide it.
    Host,
    /// The guest's agent.
    Guest,
    /// Whoever called [`Sandbox::report`](crate::Sandbox::report). Its data may have any shape.
    Client,
}

named_variants!(Source { Host = "host", Guest = "guest", Client = "client" });

/// Something that you saw, for [`Sandbox::report`](crate::Sandbox::report).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientEvent {
    /// What kind of thing happened.
    pub kind: EventKind,
    /// The details.
    pub data: serde_json::Map<String, serde_json::Value>,
    /// When, if not now.
    pub timestamp: Option<SystemTime>,
    /// How long it took.
    pub duration: Option<Duration>,
}

impl ClientEvent {
    /// An event that happens now.
    pub fn new(kind: EventKind, data: serde_json::Map<String, serde_json::Value>) -> Self {
        Self { kind, data, timestamp: None, duration: None }
    }
}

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
