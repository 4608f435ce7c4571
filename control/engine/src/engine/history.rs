//! Reads, checks, exports and trims the record.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;

use super::Engine;
use crate::error::{Error, Result};
use crate::record::{Position, Record};
use crate::{Conversation, Event, EventKind, Events, ExportFormat, Receipt, Session};

impl Engine {
    /// Up to `limit` sessions, the newest first, after skipping `offset`.
    pub async fn sessions(&self, offset: u64, limit: u32) -> Result<Vec<Session>> {
        self.with_state(move |state, scope| {
            state.store_running_time(scope, None)?;
            state.record.sessions(scope, offset, limit)
        })
        .await
    }

    /// How many sessions there are.
    pub async fn session_count(&self) -> Result<u64> {
        self.with_state(|state, scope| state.record.store.session_count(scope)).await
    }

    /// A sandbox's sessions, the oldest first.
    pub async fn sessions_of(&self, which: &str) -> Result<Vec<Session>> {
        let id = self.sandbox_info(which).await?.id;
        self.with_state(move |state, scope| {
            state.store_running_time(scope, Some(&id))?;
            state.record.sessions_of(&id)
        })
        .await
    }

    /// Finds a session.
    pub async fn session(&self, which: &str) -> Result<Session> {
        let which = which.to_owned();
        self.with_state(move |state, scope| {
            let Session { id, sandbox_id, .. } = state.record.find_session(scope, &which)?;
            state.store_running_time(scope, Some(&sandbox_id))?;
            state.record.find_session(scope, &id)
        })
        .await
    }

    /// Up to `limit` of a session's events, in order, after the one numbered `after`. The first
    /// event is number 1. A page of long events is cut short, so read on until one is empty.
    pub async fn events(&self, which: &str, after: u64, limit: u32) -> Result<Vec<Event>> {
        self.with_session(which, move |record, it| record.events(&it.id, None, after, limit)).await
    }

    /// As [`Self::events`], of one kind only.
    pub async fn events_of_kind(
        &self,
        which: &str,
        kind: EventKind,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Event>> {
        self.with_session(which, move |record, it| record.events(&it.id, Some(kind), after, limit))
            .await
    }

    /// How many events a session has of each kind.
    pub async fn event_counts(&self, which: &str) -> Result<HashMap<EventKind, u64>> {
        let counts =
            self.with_session(which, |record, it| record.store.event_counts(&it.id)).await?;
        counts.into_iter().map(|(kind, count)| Ok((kind.parse()?, count.unsigned_abs()))).collect()
    }

    /// Follows a session to its end, after the event numbered `after`.
    pub async fn follow(&self, which: &str, after: u64) -> Result<Events> {
        let Session { id, sandbox_id, .. } = self.session(which).await?;
        let position = Position { sandbox_id, session_id: Some(id), after, onward: false };
        Ok(Events::new(Arc::clone(&self.state.record), position))
    }

    /// The file contents or terminal output that one of a session's events names in its `blob`.
    pub async fn blob(&self, which: &str, hash: &str) -> Result<Vec<u8>> {
        let hash = hash.to_owned();
        self.with_session(which, move |record, Session { id, .. }| {
            let missing = || Error::NotFound(format!("no event of {id} names the blob {hash:?}"));
            record.blob(&id, &hash)?.ok_or_else(missing)
        })
        .await
    }

    /// The prompt and the reply of the session's `llm_call` event with this number.
    pub async fn conversation(&self, which: &str, sequence: u64) -> Result<Conversation> {
        self.with_session(which, move |record, it| record.conversation(&it.id, sequence)).await
    }

    /// A session's receipt. While the session is active, it covers the events so far.
    pub async fn receipt(&self, which: &str) -> Result<Receipt> {
        let id = self.session(which).await?.id;
        self.with_state(move |state, _| state.record.receipt(&id)).await
    }

    /// Checks a session's events against its receipt, and that against this installation's key.
    /// A difference is [`Error::Tampered`].
    pub async fn verify(&self, which: &str) -> Result<Receipt> {
        self.with_session(which, |record, session| record.verify(&session.id, None)).await
    }

    /// Also checks a receipt that was kept elsewhere. Only that can show that a session was deleted
    /// whole, or replaced by an older copy of itself.
    pub async fn verify_receipt(&self, receipt: &Receipt) -> Result<()> {
        let kept = receipt.clone();
        self.with_state(move |state, scope| state.record.verify_kept(scope, &kept)).await
    }

    /// The key that this installation signs its receipts with: the public half, in hex.
    pub fn public_key(&self) -> String {
        self.state.record.public_key()
    }

    /// Writes a session as one file. Of an active one, that has the events so far.
    pub async fn export_session(
        &self,
        which: &str,
        format: ExportFormat,
        out: impl Write + Send + 'static,
    ) -> Result<()> {
        let id = self.session(which).await?.id;
        self.with_state(move |state, _| state.record.export(&id, format, out)).await
    }

    /// Deletes, each whole, the sessions that ended before `time`, with their automatic snapshots.
    /// Returns how many.
    pub async fn delete_sessions_before(&self, time: SystemTime) -> Result<u64> {
        let time = Timestamp::try_from(time).map_err(|error| Error::Invalid(error.to_string()))?;
        self.with_state(move |state, scope| {
            // One at a time, so that live sessions get their turns in between.
            let mut count = 0;
            while state.record.store.delete_old_session(scope, time)? {
                count += 1;
            }
            for snapshot in state.record.store.snapshots_without_history()? {
                state.shelf.delete(&snapshot.id)?;
            }
            Ok(count)
        })
        .await
    }

    async fn with_session<T: Send + 'static>(
        &self,
        which: &str,
        work: impl FnOnce(&Record, Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let which = which.to_owned();
        self.with_state(move |state, scope| {
            work(&state.record, state.record.find_session(scope, &which)?)
        })
        .await
    }
}
