//! Follows a session, or a sandbox through its sessions.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

use super::{Event, PAGE, Record, Scope, SessionStatus};
use crate::SandboxState;
use crate::error::Result;
use crate::util::blocking;

/// How often to look for what another process has stored.
const POLL: Duration = Duration::from_secs(1);

/// Events in order, each as soon as it is stored.
///
/// It reads the record, so a slow reader misses nothing and holds nobody up.
pub struct Events {
    record: Arc<Record>,
    position: Position,
    changes: broadcast::Receiver<Arc<str>>,
    page: VecDeque<Event>,
}

#[derive(Clone, Debug)]
pub struct Position {
    pub sandbox_id: String,
    /// `None` is before the sandbox's first.
    pub session_id: Option<String>,
    pub after: u64,
    /// Whether to go on with the sandbox's later sessions.
    pub onward: bool,
}

impl Events {
    pub(crate) fn new(record: Arc<Record>, position: Position) -> Self {
        Self { changes: record.changes.subscribe(), record, position, page: VecDeque::new() }
    }

    /// Goes on through the sandbox's later sessions, until it is destroyed.
    #[must_use]
    pub fn onward(mut self) -> Self {
        self.position.onward = true;
        self
    }

    /// Waits for the next event. Returns `None` after the last. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.page.pop_front() {
                self.position.session_id = Some(event.session_id.clone());
                self.position.after = event.sequence;
                return Ok(Some(event));
            }
            // Before reading, so that only a batch stored since then ends the wait.
            self.changes = self.changes.resubscribe();
            let (record, position) = (Arc::clone(&self.record), self.position.clone());
            let Some(page) = blocking(move || position.read(&record)).await? else {
                return Ok(None);
            };
            self.page = page.into();
            if self.page.is_empty() {
                let sandbox = &self.position.sandbox_id;
                let changed =
                    async { while self.changes.recv().await.is_ok_and(|id| *id != **sandbox) {} };
                let _ = tokio::time::timeout(POLL, changed).await;
            }
        }
    }
}

impl Position {
    /// The next events, which may be none for now, or `None` for good. Each status is read before
    /// what it vouches for.
    fn read(&self, record: &Record) -> Result<Option<Vec<Event>>> {
        let everyone = Scope::default();
        if let Some(id) = &self.session_id {
            let session = record.session(&everyone, id)?;
            let page = record.events(id, None, self.after, PAGE)?;
            if !page.is_empty() || session.is_some_and(|it| it.status == SessionStatus::Active) {
                return Ok(Some(page));
            }
        }
        if !self.onward {
            return Ok(None);
        }
        let sandbox = record.store.sandbox(&everyone, Some(&self.sandbox_id))?;
        let sessions = record.store.sessions_of(&self.sandbox_id)?;
        let current = sessions.iter().position(|row| Some(&row.id) == self.session_id.as_ref());
        match sessions.get(current.map_or(0, |index| index + 1)) {
            Some(next) => record.events(&next.id, None, 0, PAGE).map(Some),
            None => {
                Ok(sandbox.filter(|it| it.state != SandboxState::Destroyed).map(|_| Vec::new()))
            }
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("position", &self.position).finish_non_exhaustive()
    }
}
