//! Sessions and their events.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::{Totals, messages, nullable};

messages! {
    /// One stretch of a sandbox's life, from a boot or a wake to a sleep, a stop or its end.
    pub struct Session {
        /// It starts with `ses_`.
        pub id: String,
        /// Its sandbox.
        pub sandbox_id: String,
        /// Its sandbox's name.
        pub name: Option<String>,
        /// `vm` or `container`.
        pub isolation: String,
        /// `active`, `completed` or `failed`.
        pub status: String,
        /// When it opened.
        pub started_at: String,
        /// When it closed.
        pub ended_at: Option<String>,
        /// How long it lasted.
        pub duration_ms: Option<u64>,
        /// How many events it has.
        pub event_count: u64,
        /// What it has used.
        #[serde(flatten)]
        pub totals: Totals,
        /// The same as `total_cost`.
        pub cost_usd: f64,
        /// How many of its calls were cut short, so that their tokens are a guess.
        pub estimated_calls: u64,
        /// How many were to a model with no listed price.
        pub fallback_calls: u64,
        /// The hosts of models that it reached and that cannot be metered. Its cost leaves them out.
        pub unmetered_hosts: Vec<String>,
        /// From 0 to 100.
        pub trust_score: u8,
        /// The lowest score that its sandbox has had, in this session or an earlier one.
        pub trust_lowest: u8,
        /// The coding agent that ran in it.
        pub agent_type: Option<String>,
        /// The model that it spent most on.
        pub model: Option<String>,
        /// The persona whose shift it was opened in.
        pub persona_id: Option<String>,
    }

    /// How a session was scored.
    pub struct Trust {
        /// The session.
        pub session_id: String,
        /// Its sandbox.
        pub sandbox_id: String,
        /// From 0 to 100.
        pub score: u8,
        /// `excellent`, `good`, `caution` or `alert`.
        pub band: String,
        /// The lowest score that the sandbox has had, in this session or an earlier one.
        pub lowest: u8,
        /// The points of each rule that has given a verdict.
        pub factors: BTreeMap<String, i64>,
        /// When the session closed or, until then, now.
        pub updated_at: String,
    }

    /// What was sent to a model, and what it answered. Text in it may be hostile.
    pub struct Conversation {
        /// The request in pieces. Each is an object with one of `settings`, `tools`, `system` and
        /// `message`.
        pub prompt: Vec<Value>,
        /// The reply, in the provider's format for one that is not streamed.
        pub reply: Value,
    }

    /// Some sessions, the newest first.
    pub struct SessionPage {
        /// The sessions.
        pub data: Vec<Session>,
        /// Which of them these are.
        pub pagination: Pagination,
    }

    /// A page's place.
    pub struct Pagination {
        /// From 1.
        pub page: u32,
        /// The most on a page.
        pub per_page: u32,
        /// How many there are on all pages.
        pub total: u64,
        /// How many pages there are.
        pub total_pages: u64,
    }

    /// One thing that happened. As a server-sent event, its id is `SESSION:SEQUENCE`.
    pub struct Event {
        /// Its hash.
        pub id: String,
        /// Its session.
        pub session_id: String,
        /// Its place in the session, from 1 and without gaps.
        pub sequence: u64,
        /// `command`, `file_op`, `tool_call`, `llm_call`, `network`, `desktop`, `error`, `lifecycle`
        /// or `other`.
        #[serde(rename = "type")]
        pub kind: String,
        /// Who saw it: `host`, `guest` or `client`.
        pub source: String,
        /// When.
        pub timestamp: String,
        /// How long it took.
        pub duration_ms: Option<f64>,
        /// The details. Text in it may be hostile.
        pub data: Value,
    }

    /// Some of a session's events, in order.
    pub struct ReplayPage {
        /// The events.
        pub events: Vec<Event>,
        /// Whether more follow.
        pub has_more: bool,
        /// The next `after_seq`.
        pub next_seq: u64,
        /// How many there are on all pages.
        pub total: u64,
    }

    /// A session at a glance.
    pub struct ReplaySummary {
        /// The session.
        pub session_id: String,
        /// How many events it has.
        pub event_count: u64,
        /// When it opened.
        pub start_time: String,
        /// When it closed or, until then, now.
        pub end_time: String,
        /// The time between those.
        pub duration_ms: f64,
        /// How many events it has of each type.
        pub types: BTreeMap<String, u64>,
        /// What it has used.
        #[serde(flatten)]
        pub totals: Totals,
        /// From 0 to 100.
        pub trust_score: u8,
    }

    /// An event, in words.
    pub struct LogEntry {
        /// When.
        pub timestamp: String,
        /// The event's type.
        #[serde(rename = "type")]
        pub kind: String,
        /// What happened.
        pub message: String,
    }

    /// A receipt to check against the record.
    #[derive(Default)]
    pub struct Verify {
        /// One that was kept elsewhere. Without it, the stored one is checked.
        pub receipt: Option<Map<String, Value>>,
    }

    /// Events that a client saw.
    pub struct Ingest {
        /// At most 1000. One that is malformed counts as an error, and the others are stored.
        #[schema(value_type = Vec<ClientEvent>)]
        pub events: Vec<Value>,
    }

    /// An event for a sandbox's current session.
    pub struct ClientEvent {
        /// One of the record's types. Any other is stored as `other`.
        #[serde(rename = "type")]
        pub kind: String,
        /// When it happened. The default is now.
        pub timestamp: Option<String>,
        /// Its sandbox, unless it has a `session_id`.
        pub sandbox_id: Option<String>,
        /// Its session, which must be active.
        pub session_id: Option<String>,
        /// How long it took.
        pub duration_ns: Option<u64>,
        /// Labels, which become `meta` in its data.
        #[serde(default, deserialize_with = "nullable")]
        pub meta: BTreeMap<String, String>,
        /// Its data.
        #[serde(default, alias = "data", deserialize_with = "nullable")]
        pub payload: Map<String, Value>,
    }

    /// What became of a batch of events.
    pub struct Ingested {
        /// How many were stored.
        pub accepted: usize,
        /// How many were not.
        pub errors: usize,
    }
}
