//! The commands that read the record.

mod conversation;
pub mod export;
pub mod logs;
pub mod receipt;
pub mod replay;
pub mod sessions;

use anyhow::Result;
use caged_api::{Event, ReplayPage, Session};

pub use self::receipt::Receipt;
use crate::client::{Client, problem_code};

/// The most that the server puts on a page.
const PAGE: u32 = 1000;

/// The session with this id, or else all of a sandbox's, the oldest first.
pub async fn sessions_named(client: &Client, which: &str) -> Result<Vec<Session>> {
    let newest: Session = client.get(&["sessions", which]).fetch().await?;
    if newest.id == which {
        return Ok(vec![newest]);
    }
    match sessions_of(client, &newest.sandbox_id).await {
        // The record outlives what else is known of a sandbox.
        Err(error) if problem_code(&error) == Some("not_found") => Ok(vec![newest]),
        sessions => sessions,
    }
}

pub async fn sessions_of(client: &Client, sandbox: &str) -> Result<Vec<Session>> {
    client.get(&["sandboxes", sandbox, "sessions"]).fetch().await
}

/// Reads the events that a session has so far.
pub struct Pages<'a> {
    client: &'a Client,
    session: &'a str,
    kind: Option<&'a str>,
    /// The last sequence number that was read, until none is left.
    after: Option<u64>,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a Client, session: &'a str) -> Self {
        Self { client, session, kind: None, after: Some(0) }
    }

    pub fn only(self, kind: &'a str) -> Self {
        Self { kind: Some(kind), ..self }
    }

    pub fn after(self, sequence: u64) -> Self {
        Self { after: Some(sequence), ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        let Some(after) = self.after else { return Ok(None) };
        let request = self.client.get(&["sessions", self.session, "replay"]);
        let request = request.query("after_seq", after).query("limit", PAGE);
        let page: ReplayPage = request.query("type", self.kind).fetch().await?;
        self.after = (page.has_more && page.next_seq > after).then_some(page.next_seq);
        Ok(Some(page.events))
    }
}
