//! The record: per session, a hash-chained list of events and a signed receipt for its head.

mod chain;
pub(crate) mod entry;
mod event;
mod follow;
mod key;
mod log;
mod receipt;
mod session;
mod store;
mod verify;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use self::entry::{Command, End, Entry, Fault, State};
pub use self::event::{Event, EventKind, Source};
pub use self::follow::Events;
use self::key::Key;
pub(crate) use self::log::{Log, Stamp};
pub use self::receipt::Receipt;
pub use self::session::{Session, SessionStatus};
use self::store::Store;
use crate::error::{Error, OnPath, Result};

/// The reference that means the newest session.
pub(crate) const LAST: &str = "last";

/// How many events are read at a time.
const PAGE: u32 = 256;

pub(crate) struct Record {
    store: Store,
    key: Key,
}

impl Record {
    pub fn open(home: &Path) -> Result<Self> {
        // One process at a time creates the key and migrates the database.
        let lock = File::open(home).on("open", home)?;
        lock.lock().on("lock", home)?;
        Ok(Self { store: Store::open(&home.join("caged.db"))?, key: Key::open(home)? })
    }

    pub fn find(&self, which: &str) -> Result<Session> {
        let found = if which == LAST {
            self.store.sessions(0, 1)?.pop()
        } else {
            self.store.find(which)?
        };
        found.map(Session::from_row).ok_or_else(|| Error::NotFound(which.to_owned()))
    }

    pub fn sessions(&self, offset: u64, limit: u32) -> Result<Vec<Session>> {
        Ok(self.store.sessions(offset, limit)?.into_iter().map(Session::from_row).collect())
    }

    pub fn active_sessions(&self) -> Result<Vec<Session>> {
        Ok(self.store.active()?.into_iter().map(Session::from_row).collect())
    }

    pub fn events(&self, session: &str, after: u64, limit: u32) -> Result<Vec<Event>> {
        let rows = self.store.events(session, after, limit)?;
        rows.iter().map(|row| Event::from_row(session, row)).collect()
    }

    pub fn receipt(&self, session: &str) -> Result<Receipt> {
        let row = self.store.find(session)?.ok_or_else(|| Error::NotFound(session.to_owned()))?;
        row.parse_receipt()
    }

    /// Closes a session whose process died.
    pub fn close_abandoned(self: &Arc<Self>, session: &str) -> Result<()> {
        // Signing what was not checked would make a tampered session pass as a crashed one.
        let receipt = match self.verify(session, None) {
            Ok(receipt) if receipt.status() == SessionStatus::Active => receipt,
            Ok(_) => return Ok(()),
            Err(Error::Tampered(_)) => return self.store.mark_failed(session),
            Err(error) => return Err(error),
        };
        let log = Log::resume(Arc::clone(self), &receipt)?;
        let message = "the process that ran the sandbox ended without destroying it".into();
        log.push(Source::Host, &Entry::Error { code: Fault::Abandoned, message, console: None });
        for start in self.unfinished_commands(session)?.into_iter().rev() {
            log.push(Source::Host, &Entry::Command(Command::End(End { start, ..End::default() })));
        }
        log.push(Source::Host, &Entry::Lifecycle { state: State::Destroyed, settings: None });
        match log.close(SessionStatus::Failed) {
            // Another process got there first.
            Err(_) if self.find(session)?.status != SessionStatus::Active => Ok(()),
            result => result.map(drop),
        }
    }

    /// The numbers of the starts that have no end.
    fn unfinished_commands(&self, session: &str) -> Result<BTreeSet<u64>> {
        let (mut running, mut after) = (BTreeSet::new(), 0);
        loop {
            let events = self.events(session, after, PAGE)?;
            let Some(last) = events.last() else { return Ok(running) };
            after = last.sequence;
            for event in events.iter().filter(|event| event.kind == EventKind::Command) {
                match event.data["start"].as_u64() {
                    Some(start) => running.remove(&start),
                    None => running.insert(event.sequence),
                };
            }
        }
    }
}

#[cfg(test)]
#[path = "record_test.rs"]
mod tests;
