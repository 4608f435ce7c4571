//! A session while it is written: its chain's head, and what is not stored yet.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::chain::{self, Hash};
use super::entry::{Command, Entry, Fault, State};
use super::receipt::Claims;
use super::store::{Blob, EventRow};
use super::{ClientEvent, Receipt, SessionStatus, Source};
use crate::Isolation;
use crate::error::{Error, Result};
use crate::util::new_id;

/// About what a row costs beside its data.
const ROW_OVERHEAD: u64 = 100;

/// The most that a session keeps of each [`BlobKind`], counting a repeated blob once.
const BLOB_MIB: usize = 128;

/// Names an event that was pushed.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// How many sleeps came before it, then its sequence number.
    pub place: (u32, u64),
    pub at: Instant,
}

#[derive(Clone, Copy)]
pub enum BlobKind {
    File,
    Terminal,
}

/// What one transaction stores.
pub struct Batch {
    pub claims: Claims,
    pub events: Vec<EventRow>,
    pub blobs: Vec<Blob>,
}

#[derive(Clone)]
pub struct Draft {
    pub claims: Claims,
    pub events: Vec<EventRow>,
    pub bytes: u64,
    head: Hash,
    /// False during a sleep. Its events then have their numbers, but no time and no hash.
    is_open: bool,
    sleeps: u32,
    /// For each command that runs, the number of its start in this session.
    running: BTreeMap<(u32, u64), u64>,
    blobs: Vec<Blob>,
    known_blobs: HashSet<Hash>,
    blob_bytes: [usize; 2],
}

impl Draft {
    pub fn begin(sandbox_id: &str, name: Option<&str>, isolation: Isolation) -> Result<Self> {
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
        Ok(Self::new(claims, chain::ORIGIN))
    }

    pub fn resume(receipt: &Receipt) -> Result<Self> {
        let mut head = chain::ORIGIN;
        hex::decode_to_slice(receipt.head_hash(), &mut head).map_err(Error::record)?;
        Ok(Self::new(receipt.claims.clone(), head))
    }

    fn new(claims: Claims, head: Hash) -> Self {
        Self {
            claims,
            events: Vec::new(),
            bytes: 0,
            head,
            is_open: true,
            sleeps: 0,
            running: BTreeMap::new(),
            blobs: Vec::new(),
            known_blobs: HashSet::new(),
            blob_bytes: [0; 2],
        }
    }

    /// The session after a sleep. It repeats the start of each command that still runs, which
    /// `read` finds by its number, so that a session never names another's events.
    pub fn successor(&self, read: impl Fn(u64) -> Result<Option<EventRow>>) -> Result<Self> {
        let Claims { sandbox_id, name, isolation, .. } = &self.claims;
        let next = Self::begin(sandbox_id, name.as_deref(), *isolation)?;
        let mut next = Self { is_open: false, sleeps: self.sleeps + 1, ..next };
        next.push(Source::Host, &Entry::state(State::Running, None), None);
        let mut renumbered = BTreeMap::new();
        for (&place, &sequence) in &self.running {
            let row = read(sequence)?.ok_or_else(|| Error::record("a command has no start"))?;
            let mut data: Value = serde_json::from_str(&row.data).map_err(Error::record)?;
            let parent = data["parent"].as_u64().and_then(|parent| renumbered.get(&parent));
            data["parent"] = parent.copied().into();
            data["resumed"] = true.into();
            next.add(EventRow { data: data.to_string(), ..row });
            renumbered.insert(sequence, next.claims.event_count);
            next.running.insert(place, next.claims.event_count);
        }
        Ok(next)
    }

    pub fn open(&mut self) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.claims.started_at = now();
            for row in &mut self.events {
                row.timestamp = self.claims.started_at.as_microsecond();
                self.head = chain::link(&self.head, &self.claims.session_id, row);
                row.hash = self.head.to_vec();
            }
        }
    }

    pub fn close(&mut self, status: SessionStatus) {
        self.open();
        if self.claims.status == SessionStatus::Active {
            self.claims.status = status;
            self.claims.ended_at = Some(now());
        }
    }

    pub fn push(&mut self, source: Source, entry: &Entry, duration: Option<Duration>) -> Stamp {
        let data = serde_json::to_string(entry).expect("an entry has only strings for keys");
        self.add(row(entry.kind().as_str(), source, now(), duration, data));
        let place = (self.sleeps, self.claims.event_count);
        if matches!(entry, Entry::Command(Command::Start(_))) {
            self.running.insert(place, self.claims.event_count);
        }
        Stamp { place, at: Instant::now() }
    }

    pub fn push_client(&mut self, event: &ClientEvent) {
        let time = event.timestamp.and_then(|time| time.try_into().ok()).unwrap_or_else(now);
        let data = serde_json::to_string(&event.data).expect("a map has only strings for keys");
        self.add(row(event.kind.as_str(), Source::Client, time, event.duration, data));
    }

    fn add(&mut self, mut row: EventRow) {
        if self.claims.status == SessionStatus::Active {
            self.claims.event_count += 1;
            self.bytes += ROW_OVERHEAD + row.data.len() as u64;
            row.sequence = self.claims.event_count.cast_signed();
            if self.is_open {
                self.head = chain::link(&self.head, &self.claims.session_id, &row);
                row.hash = self.head.to_vec();
            }
            self.events.push(row);
        }
    }

    /// An event's number in this session, if it has one.
    pub fn sequence_of(&self, stamp: Stamp) -> Option<u64> {
        let (sleeps, sequence) = stamp.place;
        if sleeps == self.sleeps { Some(sequence) } else { self.running.get(&stamp.place).copied() }
    }

    /// Stops counting a command as running. Returns the number of its start, the first time.
    pub fn finish(&mut self, start: Stamp) -> Option<u64> {
        self.running.remove(&start.place)
    }

    /// Keeps a blob, if the session has room for it. Returns its hash.
    pub fn keep(&mut self, kind: BlobKind, data: &[u8]) -> Option<String> {
        let (hash, limit) = (Sha256::digest(data).into(), BLOB_MIB << 20);
        let bytes = &mut self.blob_bytes[kind as usize];
        if *bytes > limit || self.claims.status != SessionStatus::Active {
            return None;
        }
        if self.known_blobs.insert(hash) {
            *bytes += data.len();
            self.blobs.push(Blob { hash, data: data.into() });
        }
        if *bytes > limit {
            let what = match kind {
                BlobKind::File => "file contents",
                BlobKind::Terminal => "terminal output",
            };
            let message = format!("this session has {BLOB_MIB} MiB of {what}, and keeps no more");
            let entry = Entry::Error { code: Fault::RecordingLoss, message, console: None };
            self.push(Source::Host, &entry, None);
        }
        Some(hex::encode(hash))
    }

    /// What there is to store, unless the session has yet to open.
    pub fn batch(&self) -> Option<Batch> {
        self.is_open.then(|| Batch {
            claims: Claims { head_hash: hex::encode(self.head), ..self.claims.clone() },
            events: self.events.clone(),
            blobs: self.blobs.clone(),
        })
    }

    pub fn stored(&mut self, batch: &Batch) {
        self.events.drain(..batch.events.len());
        self.blobs.drain(..batch.blobs.len());
    }
}

fn row(
    kind: &str,
    source: Source,
    time: Timestamp,
    duration: Option<Duration>,
    data: String,
) -> EventRow {
    EventRow {
        sequence: 0,
        kind: kind.to_owned(),
        source: source.as_str().to_owned(),
        timestamp: time.as_microsecond(),
        duration: duration.and_then(|duration| duration.as_micros().try_into().ok()),
        data,
        hash: Vec::new(),
    }
}

/// The time, as precisely as it is stored.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
