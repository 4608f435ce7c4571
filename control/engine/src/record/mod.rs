//! The record: per session, a hash-chained list of events and a signed receipt for its head.

mod calls;
mod chain;
mod draft;
pub(crate) mod entry;
mod event;
mod export;
mod follow;
mod key;
mod log;
mod receipt;
mod redact;
mod session;
mod store;
mod tally;
mod verify;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::broadcast;

pub use self::calls::Conversation;
pub(crate) use self::calls::Finished;
use self::draft::Batch;
pub(crate) use self::draft::{BlobKind, Opening, Stamp};
use self::entry::{Command, End, Entry, Fault, State};
pub use self::event::{ClientEvent, Event, EventKind, Source};
pub use self::export::{ExportFormat, verify_export};
pub use self::follow::Events;
pub(crate) use self::follow::Position;
use self::key::Key;
pub(crate) use self::log::Log;
pub use self::receipt::Receipt;
pub use self::session::{Session, SessionStatus};
pub(crate) use self::store::{Scope, SecretRow, Store};
pub(crate) use self::tally::Standing;
use crate::SandboxInfo;
use crate::error::{Error, OnPath, Result};
use crate::secrets::Cipher;

/// The reference that means the newest sandbox, or session.
pub(crate) const LAST: &str = "last";

/// The database, in the state folder.
pub(crate) const RECORD_FILE: &str = "caged.db";

/// How many events are read at a time.
const PAGE: u32 = 256;

pub(crate) struct Record {
    pub store: Store,
    pub cipher: Cipher,
    key: Key,
    /// Names each sandbox whose record this process has added to. Missing some only costs a read.
    changes: broadcast::Sender<Arc<str>>,
}

impl Record {
    pub fn open(home: &Path) -> Result<Self> {
        // One process at a time creates the keys and migrates the database.
        let lock = File::open(home).on("open", home)?;
        lock.lock().on("lock", home)?;
        let (store, key) = (Store::open(&home.join(RECORD_FILE))?, Key::open(home)?);
        Ok(Self { store, cipher: Cipher::open(home)?, key, changes: broadcast::Sender::new(256) })
    }

    pub fn public_key(&self) -> String {
        self.key.public().to_string()
    }

    /// Each batch is signed, so that the head is vouched for even after a crash.
    fn append(&self, batch: &Batch) -> Result<()> {
        let receipt = Receipt::sign(batch.claims.clone(), &self.key)?;
        self.store.append(&batch.events, &batch.blobs, &batch.charges, &receipt)?;
        self.announce(&batch.claims.sandbox_id);
        Ok(())
    }

    pub fn save_sandbox(&self, info: &SandboxInfo) -> Result<()> {
        self.store.save_sandbox(info).inspect(|()| self.announce(&info.id))
    }

    fn announce(&self, sandbox_id: &str) {
        // It fails when nobody follows.
        let _ = self.changes.send(sandbox_id.into());
    }

    pub fn find_sandbox(&self, scope: &Scope, which: &str) -> Result<SandboxInfo> {
        let found = self.store.sandbox(scope, Some(which).filter(|&which| which != LAST))?;
        found.ok_or_else(|| {
            Error::NotFound(format!("no sandbox matches {which:?}; `caged list --all` lists them"))
        })
    }

    pub fn find_session(&self, scope: &Scope, which: &str) -> Result<Session> {
        let found = if which == LAST {
            self.store.last_session(scope)?
        } else if let Some(sandbox) = self.store.sandbox(scope, Some(which))? {
            self.store.sessions_of(&sandbox.id)?.pop()
        } else {
            self.store.session(scope, which)?
        };
        found.map(Session::from_row).ok_or_else(|| {
            Error::NotFound(format!(
                "no session or sandbox matches {which:?}; `caged sessions` lists them"
            ))
        })
    }

    fn session(&self, scope: &Scope, id: &str) -> Result<Option<Session>> {
        Ok(self.store.session(scope, id)?.map(Session::from_row))
    }

    pub fn sessions(&self, scope: &Scope, offset: u64, limit: u32) -> Result<Vec<Session>> {
        Ok(self.store.sessions(scope, offset, limit)?.into_iter().map(Session::from_row).collect())
    }

    pub fn sessions_of(&self, sandbox_id: &str) -> Result<Vec<Session>> {
        Ok(self.store.sessions_of(sandbox_id)?.into_iter().map(Session::from_row).collect())
    }

    pub fn events(
        &self,
        session: &str,
        kind: Option<EventKind>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let rows = self.store.events(session, kind.map(EventKind::as_str), after, limit)?;
        rows.iter().map(|row| Event::from_row(session, row)).collect()
    }

    /// A blob, by its hash in hex, after checking it against that.
    pub fn blob(&self, session: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let mut hash = chain::ORIGIN;
        if hex::decode_to_slice(name, &mut hash).is_err() {
            return Ok(None);
        }
        match self.store.blob(session, &hash)? {
            Some(data) if Sha256::digest(&data)[..] != hash => {
                Err(Error::Tampered(format!("{session} does not verify: blob {name} was altered")))
            }
            data => Ok(data),
        }
    }

    pub fn receipt(&self, session: &str) -> Result<Receipt> {
        let row = self.store.session(&Scope::default(), session)?;
        row.ok_or_else(|| Error::NotFound(format!("{session} is not in the record")))?
            .parse_receipt()
    }

    /// Closes a session whose process died, and left its sandbox in this `state`.
    pub fn close_abandoned(self: &Arc<Self>, session: &str, state: State) -> Result<()> {
        // Signing what was not checked would make a tampered session pass as a crashed one.
        let receipt = match self.verify(session, None) {
            Ok(receipt) if receipt.status() == SessionStatus::Active => receipt,
            Ok(_) => return Ok(()),
            Err(Error::Tampered(_)) => return self.store.mark_failed(session),
            Err(error) => return Err(error),
        };
        let log = Log::resume(Arc::clone(self), &receipt)?;
        let message = "the process that ran the sandbox ended without stopping it".into();
        log.push_fault(Source::Host, Fault::Abandoned, message);
        for start in self.unfinished_commands(session)?.into_iter().rev() {
            log.push(Source::Host, &Entry::Command(Command::End(End { start, ..End::default() })));
        }
        log.push(Source::Host, &Entry::state(state, None));
        log.close(SessionStatus::Failed)
    }

    /// The numbers of the starts that have no end.
    fn unfinished_commands(&self, session: &str) -> Result<BTreeSet<u64>> {
        let (mut running, mut after) = (BTreeSet::new(), 0);
        loop {
            let events = self.events(session, Some(EventKind::Command), after, PAGE)?;
            let Some(last) = events.last() else { return Ok(running) };
            after = last.sequence;
            for event in events.iter().filter(|event| event.source != Source::Client) {
                if let Some(start) = event.data["start"].as_u64() {
                    running.remove(&start);
                } else if event.data["phase"] == "start" {
                    running.insert(event.sequence);
                }
            }
        }
    }
}

#[cfg(test)]
#[path = "record_test.rs"]
mod tests;
