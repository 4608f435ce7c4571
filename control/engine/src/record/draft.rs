//! A session while it is written: its chain's head, and what is not stored yet.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use caged_notation::Money;
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::chain::{self, Hash};
use super::entry::{Command, Entry, Fault, Judged, State, Trust};
use super::receipt::Claims;
use super::redact::Redactor;
use super::store::{Blob, Charge, EventRow};
use super::tally::{Clock, Standing, Tally};
use super::{ClientEvent, Receipt, SessionStatus, Source};
use crate::cost::today;
use crate::error::{Error, Result};
use crate::sandbox::agents;
use crate::trust::{Judge, Verdict};
use crate::util::new_id;
use crate::{Isolation, Usage};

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
    Prompt,
    Screenshot,
}

/// What a session starts from.
#[derive(Default)]
pub struct Opening {
    pub sandbox_id: String,
    pub name: Option<String>,
    pub isolation: Isolation,
    pub earlier: Standing,
    pub budget: Option<Money>,
    pub per_minute: Money,
    pub agent_type: Option<String>,
    pub judge: Judge,
}

/// What one transaction stores.
pub struct Batch {
    pub claims: Claims,
    pub events: Vec<EventRow>,
    pub blobs: Vec<Blob>,
    pub charges: Vec<Charge>,
}

#[derive(Clone)]
pub struct Draft {
    pub claims: Claims,
    pub events: Vec<EventRow>,
    pub charges: Vec<Charge>,
    pub bytes: u64,
    pub clock: Clock,
    pub judge: Judge,
    pub redactor: Redactor,
    /// What the sandbox used before this session.
    earlier: Usage,
    /// The dearest of these is the session's model.
    cost_by_model: BTreeMap<String, Money>,
    head: Hash,
    /// False during a sleep. Its events then have their numbers, but no time and no hash.
    is_open: bool,
    sleeps: u32,
    /// For each command that runs, the number of its start in this session.
    running: BTreeMap<(u32, u64), u64>,
    /// The same for those that began in an earlier session. Output can follow their end.
    resumed: BTreeMap<(u32, u64), u64>,
    blobs: Vec<Blob>,
    known_blobs: HashSet<Hash>,
    blob_bytes: [usize; 4],
}

impl Draft {
    pub fn begin(opening: Opening) -> Result<Self> {
        let Opening { sandbox_id, name, isolation, earlier, budget, per_minute, agent_type, judge } =
            opening;
        let claims = Claims {
            session_id: new_id("ses")?,
            sandbox_id,
            name,
            isolation,
            status: SessionStatus::Active,
            started_at: now(),
            ended_at: None,
            event_count: 0,
            head_hash: String::new(),
            tally: Tally::new(earlier, budget, agent_type),
        };
        let clock = Clock::new(per_minute);
        Ok(Self { clock, judge, earlier: earlier.usage, ..Self::new(claims, chain::ORIGIN) })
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
            charges: Vec::new(),
            bytes: 0,
            clock: Clock::default(),
            judge: Judge::default(),
            redactor: Redactor::default(),
            earlier: Usage::default(),
            cost_by_model: BTreeMap::new(),
            head,
            is_open: true,
            sleeps: 0,
            running: BTreeMap::new(),
            resumed: BTreeMap::new(),
            blobs: Vec::new(),
            known_blobs: HashSet::new(),
            blob_bytes: [0; 4],
        }
    }

    /// The session after a sleep. It repeats the start of each command that still runs, which
    /// `read` finds by its number, so that a session never names another's events.
    pub fn successor(&self, read: impl Fn(u64) -> Result<Option<EventRow>>) -> Result<Self> {
        let Claims { sandbox_id, name, isolation, tally, .. } = self.claims.clone();
        let (earlier, per_minute) = (self.standing(), self.clock.per_minute);
        let (budget, agent_type, judge) = (tally.budget, tally.agent_type, Judge::default());
        let opening =
            Opening { sandbox_id, name, isolation, earlier, budget, per_minute, agent_type, judge };
        let (sleeps, redactor) = (self.sleeps + 1, self.redactor.clone());
        let mut next = Self { is_open: false, sleeps, redactor, ..Self::begin(opening)? };
        next.push(Source::Host, &Entry::state(State::Running, None), None);
        let mut renumbered = BTreeMap::new();
        for (&place, &sequence) in &self.running {
            let row = read(sequence)?.ok_or_else(|| Error::record("a command has no start"))?;
            let mut data: Value = serde_json::from_str(&row.data).map_err(Error::record)?;
            let parent = data["parent"].as_u64().and_then(|parent| renumbered.get(&parent));
            data["parent"] = parent.copied().into();
            data["resumed"] = true.into();
            // Its verdict counted in the session that it began in.
            data.as_object_mut().map(|fields| fields.remove("trust"));
            next.add(EventRow { data: data.to_string(), ..row });
            renumbered.insert(sequence, next.claims.event_count);
            next.running.insert(place, next.claims.event_count);
        }
        let resumed = next.running.clone();
        Ok(Self { judge: self.judge.successor(&renumbered), resumed, ..next })
    }

    /// If it waits for a wake and has been charged: a copy that says that the sandbox sleeps on.
    pub fn for_late_calls(&self) -> Option<Self> {
        let mut copy = (!self.is_open && !self.charges.is_empty()).then(|| self.clone())?;
        let entry = Entry::state(State::Paused, Some("a call to a model ended meanwhile".into()));
        copy.events.first_mut()?.data = serde_json::to_string(&entry).ok()?;
        Some(copy)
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
            self.charge_running_time(true);
            self.clock.since = None;
            self.claims.status = status;
            self.claims.ended_at = Some(now());
        }
    }

    pub fn push(&mut self, source: Source, entry: &Entry, duration: Option<Duration>) -> Stamp {
        let data = match self.take_in(entry) {
            Some(trust) => serde_json::to_string(&Judged { entry, trust }),
            None => serde_json::to_string(entry),
        };
        let data = data.expect("an entry has only strings for keys");
        self.add(row(entry.kind().as_str(), source, now(), duration, data));
        let place = (self.sleeps, self.claims.event_count);
        if matches!(entry, Entry::Command(Command::Start(_))) {
            self.running.insert(place, self.claims.event_count);
        }
        Stamp { place, at: Instant::now() }
    }

    /// Adds what an event means to the tally. Returns its verdict, if it has one.
    fn take_in(&mut self, entry: &Entry) -> Option<Trust> {
        let Claims { status: SessionStatus::Active, tally, event_count, .. } = &mut self.claims
        else {
            return None;
        };
        match entry {
            Entry::Network(flow) if flow.unmetered && flow.allowed => {
                tally.note_unmetered(&flow.host)
            }
            Entry::Command(Command::Start(start)) => {
                let argv = start.argv.as_deref().unwrap_or_default();
                if let Some(agent) = agents::recognise(argv, start.executable.as_deref()) {
                    tally.agent_type = Some(agent.into());
                }
                if start.resumed {
                    return None;
                }
            }
            _ => {}
        }
        let Verdict { rule, points, target } = self.judge.judge(*event_count + 1, entry)?;
        tally.score(&rule, points);
        Some(Trust { rule, points, target, score: tally.trust_score })
    }

    pub fn charge(&mut self, model: Option<String>, usage: Usage) {
        if self.claims.status == SessionStatus::Active {
            self.claims.tally.spend(usage);
            if let Some(model) = &model {
                *self.cost_by_model.entry(model.clone()).or_default() += usage.llm_cost;
                let dearest = self.cost_by_model.iter().max_by_key(|(_, cost)| **cost);
                self.claims.tally.model = dearest.map(|(model, _)| model.clone());
            }
        }
        self.charges.push(Charge { day: today(), model, usage });
    }

    pub fn charge_running_time(&mut self, is_last: bool) {
        if let Some(usage) = self.clock.owed(self.claims.tally.usage, is_last) {
            self.charge(None, usage);
        }
    }

    pub fn standing(&self) -> Standing {
        let tally = &self.claims.tally;
        let owed = self.clock.owed(tally.usage, false).unwrap_or_default();
        let (trust_score, trust_lowest) = (tally.sandbox_trust_score, tally.trust_lowest);
        Standing { usage: self.earlier + tally.usage + owed, trust_score, trust_lowest }
    }

    pub fn push_client(&mut self, event: &ClientEvent) {
        let time = event.timestamp.and_then(|time| time.try_into().ok()).unwrap_or_else(now);
        // It must not pass for a verdict, with whoever adds those up.
        let mut data = event.data.clone();
        data.remove("trust").map(|claim| data.insert("claimed_trust".into(), claim));
        let data = serde_json::to_string(&data).expect("a map has only strings for keys");
        self.add(row(event.kind.as_str(), Source::Client, time, event.duration, data));
    }

    fn add(&mut self, mut row: EventRow) {
        if self.claims.status == SessionStatus::Active {
            row.data = self.redactor.json(row.data);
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

    /// The session and the number of its last event, unless it has yet to open.
    pub fn position(&self) -> Option<(String, u64)> {
        self.is_open.then(|| (self.claims.session_id.clone(), self.claims.event_count))
    }

    /// An event's number in this session, if it has one.
    pub fn sequence_of(&self, stamp: Stamp) -> Option<u64> {
        let (sleeps, sequence) = stamp.place;
        if sleeps == self.sleeps { Some(sequence) } else { self.resumed.get(&stamp.place).copied() }
    }

    /// Stops counting a command as running. Returns the number of its start, the first time.
    pub fn finish(&mut self, start: Stamp) -> Option<u64> {
        self.running.remove(&start.place)
    }

    /// Keeps a blob, if the session has room for it. Returns its hash.
    pub fn keep(&mut self, kind: BlobKind, data: &[u8]) -> Option<String> {
        let data = match kind {
            BlobKind::Prompt => {
                self.redactor.json(String::from_utf8_lossy(data).into()).into_bytes().into()
            }
            BlobKind::File | BlobKind::Terminal => self.redactor.bytes(data.into()),
            BlobKind::Screenshot => data.into(),
        };
        let (hash, limit) = (Sha256::digest(&data).into(), BLOB_MIB << 20);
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
                BlobKind::Prompt => "prompts",
                BlobKind::Screenshot => "screenshots",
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
            charges: self.charges.clone(),
        })
    }

    pub fn stored(&mut self, batch: &Batch) {
        self.events.drain(..batch.events.len());
        self.blobs.drain(..batch.blobs.len());
        self.charges.drain(..batch.charges.len());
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
