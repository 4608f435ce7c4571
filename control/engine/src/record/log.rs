//! Writes one session.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::chain::{self, Hash};
use super::entry::{Command, End, Entry};
use super::receipt::Claims;
use super::store::EventRow;
use super::{Events, Receipt, Record, SessionStatus, Source};
use crate::Isolation;
use crate::error::{Error, Result};
use crate::util::{blocking, lock, new_id};

/// About what a row costs beside its data.
const ROW_OVERHEAD: u64 = 100;

/// How long events that nobody waits for are gathered into one batch.
const GATHERING: Duration = Duration::from_millis(20);

/// Names an event that was pushed.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub sequence: u64,
    at: Instant,
}

/// Numbers and chains a session's events at once, and stores them in batches.
pub struct Log {
    record: Arc<Record>,
    session_id: String,
    chain: Mutex<Chain>,
    /// Held while a batch is stored, so that batches keep their order.
    storing: Mutex<()>,
    /// Wakes followers at each batch. It turns true after the last.
    stored: watch::Sender<bool>,
    unattended: Notify,
}

struct Chain {
    claims: Claims,
    head: Hash,
    pending: Vec<EventRow>,
    bytes: u64,
}

impl Log {
    /// Starts a session. It exists once its first event is stored.
    pub fn begin(
        record: Arc<Record>,
        sandbox_id: &str,
        name: Option<&str>,
        isolation: Isolation,
    ) -> Result<Self> {
        let claims = Claims {
            session_id: new_id("ses")?,
            sandbox_id: sandbox_id.to_owned(),
            name: name.map(str::to_owned),
            isolation,
            status: SessionStatus::Active,
            started_at: now(),
            ended_at: None,
            event_count: 0,
            head_hash: String::new(),
        };
        Ok(Self::new(record, claims, chain::ORIGIN))
    }

    /// Goes on from a receipt that has been verified.
    pub(super) fn resume(record: Arc<Record>, receipt: &Receipt) -> Result<Self> {
        let mut head = chain::ORIGIN;
        hex::decode_to_slice(receipt.head_hash(), &mut head).map_err(Error::record)?;
        Ok(Self::new(record, receipt.claims.clone(), head))
    }

    fn new(record: Arc<Record>, claims: Claims, head: Hash) -> Self {
        Self {
            record,
            session_id: claims.session_id.clone(),
            chain: Mutex::new(Chain { claims, head, pending: Vec::new(), bytes: 0 }),
            storing: Mutex::new(()),
            stored: watch::Sender::new(false),
            unattended: Notify::new(),
        }
    }

    pub fn session_id(&self) -> &str {
        &self.session_id
    }

    /// About how much space the events pushed so far take.
    pub fn bytes(&self) -> u64 {
        lock(&self.chain).bytes
    }

    /// Adds an event, for the next [`Self::store`]. A closed session takes none.
    pub fn push(&self, source: Source, entry: &Entry) -> Stamp {
        self.push_timed(source, entry, None)
    }

    /// Adds an event for a caller that cannot wait for it to be stored.
    pub fn push_unattended(&self, source: Source, entry: &Entry, duration: Option<Duration>) {
        self.push_timed(source, entry, duration);
        self.unattended.notify_one();
    }

    /// Returns when such events are due to be stored. If it is cancelled, store them at once.
    pub async fn unattended(&self) {
        self.unattended.notified().await;
        tokio::time::sleep(GATHERING).await;
    }

    /// How many events are not stored yet.
    pub fn pending(&self) -> usize {
        lock(&self.chain).pending.len()
    }

    /// Adds the end of the command that `start` began.
    pub fn push_end(&self, source: Source, start: Stamp, end: End) {
        let entry = Entry::Command(Command::End(End { start: start.sequence, ..end }));
        self.push_timed(source, &entry, Some(start.at.elapsed()));
    }

    fn push_timed(&self, source: Source, entry: &Entry, duration: Option<Duration>) -> Stamp {
        let data = serde_json::to_string(entry).expect("an entry has only strings for keys");
        let mut chain = lock(&self.chain);
        if chain.claims.status == SessionStatus::Active {
            chain.claims.event_count += 1;
            chain.bytes += ROW_OVERHEAD + data.len() as u64;
            let mut row = EventRow {
                sequence: chain.claims.event_count.cast_signed(),
                kind: entry.kind().as_str().to_owned(),
                source: source.as_str().to_owned(),
                timestamp: now().as_microsecond(),
                duration: duration.and_then(|duration| duration.as_micros().try_into().ok()),
                data,
                hash: Vec::new(),
            };
            chain.head = chain::link(&chain.head, &self.session_id, &row);
            row.hash = chain.head.to_vec();
            chain.pending.push(row);
        }
        Stamp { sequence: chain.claims.event_count, at: Instant::now() }
    }

    /// Returns once every event pushed so far is in the database.
    pub async fn store(self: &Arc<Self>) -> Result<()> {
        if lock(&self.chain).pending.is_empty() {
            return Ok(());
        }
        let log = Arc::clone(self);
        blocking(move || log.store_blocking().map(drop)).await
    }

    pub fn store_blocking(&self) -> Result<Receipt> {
        let _storing = lock(&self.storing);
        let (batch, claims) = {
            let chain = lock(&self.chain);
            let claims = Claims { head_hash: hex::encode(chain.head), ..chain.claims.clone() };
            (chain.pending.clone(), claims)
        };
        // Each batch is signed, so that the head is vouched for even after a crash.
        let receipt = Receipt::sign(claims, &self.record.key)?;
        self.record.store.append(&batch, &receipt)?;
        // Until here the batch counts as pending: for other callers, and in case of failure.
        lock(&self.chain).pending.drain(..batch.len());
        self.stored.send_modify(|_| {});
        Ok(receipt)
    }

    /// Stores what is pending under the final receipt.
    pub fn close(&self, status: SessionStatus) -> Result<Receipt> {
        {
            let claims = &mut lock(&self.chain).claims;
            if claims.status == SessionStatus::Active {
                claims.status = status;
                claims.ended_at = Some(now());
            }
        }
        let receipt = self.store_blocking();
        // Followers must end even if the last batch could not be stored.
        self.stored.send_replace(true);
        receipt
    }

    pub fn follow(&self) -> Events {
        Events::new(Arc::clone(&self.record), self.session_id.clone(), self.stored.subscribe())
    }
}

/// The time, as precisely as it is stored.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
