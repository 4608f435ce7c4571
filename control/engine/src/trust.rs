//! Gives a session's events their verdicts.

use std::collections::BTreeMap;

use crate::operator::Operator;
use crate::record::entry::Entry;
use crate::sandbox::Spec;
use crate::{SandboxInfo, Source};

/// What a rule makes of one event.
pub struct Verdict {
    pub rule: String,
    pub points: i8,
    pub target: String,
}

/// The default one gives no verdict.
#[derive(Clone, Default)]
pub struct Judge {}

impl Judge {
    pub fn new(_info: &SandboxInfo, _spec: &Spec, _operator: &Operator) -> Self {
        Self {}
    }

    pub fn judge(&mut self, _sequence: u64, _source: Source, _entry: &Entry) -> Option<Verdict> {
        None
    }

    /// The judge of the session after a sleep. `renumbered` has the old and the new number of the
    /// start of each command that still runs.
    pub fn successor(&self, _renumbered: &BTreeMap<u64, u64>) -> Self {
        Self {}
    }
}
