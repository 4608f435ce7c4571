//! Follows one session, and hands each rule what it needs of it.

use std::collections::HashMap;

use caged::{Engine, Event, EventKind, Money, SandboxInfo, Session};

use super::errors::Spikes;
use super::rules::Rules;
use super::stuck::Silence;
use super::trust::Fall;
use super::{Finding, PAGE, Result, budget};

/// Commands, files and flows are nearly all of a record, and are not among these.
const KINDS: [EventKind; 3] = [EventKind::Lifecycle, EventKind::Error, EventKind::LlmCall];

pub struct Watch {
    pub account: String,
    pub member: String,
    /// What alerts call the sandbox.
    pub name: String,
    /// The number of the last event that has been dealt with.
    read: u64,
    /// How many of each of [`KINDS`] that includes.
    counts: HashMap<EventKind, u64>,
    cost: Money,
    has_ended: bool,
    spikes: Spikes,
    silence: Silence,
    fall: Fall,
}

impl Watch {
    pub fn new(sandbox: SandboxInfo) -> Self {
        Self {
            account: sandbox.account,
            member: sandbox.member,
            name: sandbox.name.unwrap_or(sandbox.id),
            read: 0,
            counts: HashMap::new(),
            cost: Money::ZERO,
            has_ended: false,
            spikes: Spikes::default(),
            silence: Silence::default(),
            fall: Fall::default(),
        }
    }

    pub async fn look(
        &mut self,
        engine: &Engine,
        session: &Session,
        rules: &Rules,
    ) -> Result<Vec<Finding>> {
        let (before, mut findings) = (self.read, Vec::new());
        for event in self.read_on(engine, session).await? {
            findings.extend(budget::of_event(&event, (&session.sandbox_id, &self.name), rules));
            findings.extend(self.spikes.judge(&event, session, &self.name, rules));
            self.silence.note(&event);
        }
        findings.extend(self.fall.judge(engine, session, before, &self.name, rules).await?);
        if self.has_read(session) {
            findings.extend(self.silence.judge(engine, session, &self.name, rules).await?);
        }
        Ok(findings)
    }

    pub fn has_read(&self, session: &Session) -> bool {
        self.read >= session.event_count
    }

    /// Returns whether it has changed.
    pub fn note_cost(&mut self, session: &Session) -> bool {
        let cost = session.usage.total_cost();
        std::mem::replace(&mut self.cost, cost) != cost
    }

    /// Returns true the first time.
    pub fn note_end(&mut self) -> bool {
        !std::mem::replace(&mut self.has_ended, true)
    }

    /// The next events of [`KINDS`], in order. A flood is taken a page at a time, so that the other
    /// sessions get their turns.
    async fn read_on(&mut self, engine: &Engine, session: &Session) -> Result<Vec<Event>> {
        if self.has_read(session) {
            return Ok(Vec::new());
        }
        let stored = engine.event_counts(&session.id).await?;
        let (mut events, mut until) = (Vec::new(), session.event_count);
        for kind in KINDS {
            let [stored, read] = [&stored, &self.counts].map(|of| *of.get(&kind).unwrap_or(&0));
            if stored > read {
                let page = engine.events_of_kind(&session.id, kind, self.read, PAGE).await?;
                let is_cut = read + (page.len() as u64) < stored;
                until = page.last().filter(|_| is_cut).map_or(until, |it| it.sequence.min(until));
                events.extend(page);
            }
        }
        events.retain(|event| event.sequence <= until);
        events.sort_by_key(|event| event.sequence);
        events.iter().for_each(|event| *self.counts.entry(event.kind).or_default() += 1);
        self.read = until;
        Ok(events)
    }
}
