//! Follows a live session.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Event, PAGE, Record};
use crate::error::Result;
use crate::util::blocking;

/// A session's events from the first, each as soon as it is stored.
///
/// It reads the record, so a slow reader misses nothing and holds nobody up.
pub struct Events {
    record: Arc<Record>,
    session_id: String,
    closed: watch::Receiver<bool>,
    page: VecDeque<Event>,
    after: u64,
}

impl Events {
    pub(super) fn new(
        record: Arc<Record>,
        session_id: String,
        closed: watch::Receiver<bool>,
    ) -> Self {
        Self { record, session_id, closed, page: VecDeque::new(), after: 0 }
    }

    /// Waits for the next event. Returns `None` after the session's last. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.page.pop_front() {
                self.after = event.sequence;
                return Ok(Some(event));
            }
            // Look before reading, so that a batch stored in between is not waited for.
            let closed = *self.closed.borrow_and_update();
            let (record, session, after) =
                (Arc::clone(&self.record), self.session_id.clone(), self.after);
            self.page = blocking(move || record.events(&session, after, PAGE)).await?.into();
            if self.page.is_empty() && (closed || self.closed.changed().await.is_err()) {
                return Ok(None);
            }
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("session_id", &self.session_id).finish_non_exhaustive()
    }
}
