//! What a session's events and its running time add up to. This is a stored format: only add to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use caged_notation::Money;
use serde::{Deserialize, Serialize};

use crate::Usage;

/// Where every score starts, and the most that it can be.
pub const FULL_TRUST: u8 = 100;

/// A guest can choose names under an unmetered host.
const MAX_UNMETERED_HOSTS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    #[serde(flatten)]
    pub usage: Usage,
    pub estimated_calls: u64,
    pub fallback_calls: u64,
    pub unmetered_hosts: BTreeSet<String>,
    pub agent_type: Option<String>,
    pub model: Option<String>,
    #[serde(rename = "budget_picos")]
    pub budget: Option<Money>,
    /// What the sandbox has spent, with its earlier sessions.
    #[serde(rename = "sandbox_cost_picos")]
    pub sandbox_cost: Money,
    pub trust_score: u8,
    /// As if all of the sandbox's sessions were one.
    pub sandbox_trust_score: u8,
    /// The lowest that any of them has had so far.
    pub trust_lowest: u8,
    pub trust_factors: BTreeMap<String, i64>,
}

/// How a sandbox stands, over all of its sessions.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub usage: Usage,
    pub trust_score: u8,
    pub trust_lowest: u8,
}

impl Default for Standing {
    fn default() -> Self {
        Self { usage: Usage::default(), trust_score: FULL_TRUST, trust_lowest: FULL_TRUST }
    }
}

impl Tally {
    pub fn new(earlier: Standing, budget: Option<Money>, agent_type: Option<String>) -> Self {
        Self {
            usage: Usage::default(),
            estimated_calls: 0,
            fallback_calls: 0,
            unmetered_hosts: BTreeSet::new(),
            agent_type,
            model: None,
            budget,
            sandbox_cost: earlier.usage.total_cost(),
            trust_score: FULL_TRUST,
            sandbox_trust_score: earlier.trust_score,
            trust_lowest: earlier.trust_lowest,
            trust_factors: BTreeMap::new(),
        }
    }

    pub fn spend(&mut self, usage: Usage) {
        self.usage += usage;
        self.sandbox_cost += usage.total_cost();
    }

    pub fn score(&mut self, rule: &str, points: i8) {
        for score in [&mut self.trust_score, &mut self.sandbox_trust_score] {
            *score = score.saturating_add_signed(points).min(FULL_TRUST);
        }
        self.trust_lowest = self.trust_lowest.min(self.trust_score).min(self.sandbox_trust_score);
        *self.trust_factors.entry(rule.to_owned()).or_default() += i64::from(points);
    }

    pub fn note_unmetered(&mut self, host: &str) {
        if self.unmetered_hosts.len() < MAX_UNMETERED_HOSTS {
            self.unmetered_hosts.insert(host.to_owned());
        }
    }
}

/// Counts a session's running time.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub per_minute: Money,
    pub since: Option<Instant>,
    /// When it was stopped, until it is started again.
    stopped: Option<Instant>,
}

impl Clock {
    pub fn new(per_minute: Money) -> Self {
        Self { per_minute, ..Self::default() }
    }

    pub fn start(&mut self) {
        let stood = self.stopped.take().map(|stopped| stopped.elapsed()).unwrap_or_default();
        self.since = Some(self.since.map_or_else(Instant::now, |since| since + stood));
    }

    pub fn stop(&mut self) {
        self.stopped.get_or_insert_with(Instant::now);
    }

    /// What is owed beyond `charged`: for whole seconds or, at the end, for each that has begun.
    pub fn owed(&self, charged: Usage, is_last: bool) -> Option<Usage> {
        let ran = self.stopped.unwrap_or_else(Instant::now) - self.since?;
        let seconds = ran.as_secs() + u64::from(is_last);
        (seconds > charged.compute_seconds).then(|| Usage {
            compute_seconds: seconds - charged.compute_seconds,
            compute_cost: self.per_minute.scaled(seconds, 60).saturating_sub(charged.compute_cost),
            ..Usage::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_score_stays_in_range_and_credits_do_not_hide_its_fall() {
        let mut tally = Tally::new(Standing::default(), None, None);
        let scores = [5, -50, -30, -30, 3].map(|points| {
            tally.score("rule", points);
            (tally.trust_score, tally.trust_lowest)
        });
        assert_eq!(scores, [(100, 100), (50, 50), (20, 20), (0, 0), (3, 0)]);
    }

    #[test]
    fn the_time_for_which_a_clock_stood_is_free() {
        let ago = |seconds| Instant::now().checked_sub(Duration::from_secs(seconds));
        let mut clock = Clock { since: ago(3), stopped: ago(2), ..Clock::default() };
        let seconds = |clock: Clock| clock.owed(Usage::default(), false).unwrap().compute_seconds;
        assert_eq!(seconds(clock), 1);
        clock.start();
        assert_eq!(seconds(clock), 1);
    }

    #[test]
    fn seconds_that_are_charged_one_by_one_add_up_to_the_minutes_price() {
        let (per_minute, mut charged) = ("0.002".parse().unwrap(), Usage::default());
        for seconds in 1..=60 {
            let since = Some(Instant::now() - Duration::from_secs(seconds));
            let clock = Clock { since, ..Clock::new(per_minute) };
            charged += clock.owed(charged, false).unwrap_or_default();
        }
        assert_eq!((charged.compute_seconds, charged.compute_cost), (60, per_minute));
    }
}
