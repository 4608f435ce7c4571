//! What the record says of a shift, and the figures that follow from several.

use caged::{Engine, Error, EventKind, Money, SandboxInfo, Source};
use caged_api::{Kpi, KpiResult, Metric};
use caged_common::{Result, Rows};
use serde::{Deserialize, Serialize};

const PAGE: u32 = 1000;

/// This is a stored format: only add to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub cost: Money,
    /// A shift whose sandbox never ran has no scores.
    pub trust_score: Option<u8>,
    pub trust_lowest: Option<u8>,
    /// Whether its harness succeeded, if that ran to its end.
    pub completed: Option<bool>,
    seconds: u64,
    tokens: u64,
    /// Calls to our tools, as the host saw them.
    calls: u64,
    asked: u64,
    denied: u64,
    failed: u64,
}

impl Tally {
    /// All but the calls to tools.
    pub fn so_far(info: &SandboxInfo) -> Self {
        Self {
            cost: info.usage.total_cost(),
            trust_score: Some(info.trust_score),
            trust_lowest: Some(info.trust_lowest),
            seconds: info.usage.compute_seconds,
            tokens: info.usage.tokens_in.saturating_add(info.usage.tokens_out),
            ..Self::default()
        }
    }

    pub async fn read(engine: &Engine, sandbox_id: &str) -> Result<Self> {
        let mut tally = match engine.sandbox_info(sandbox_id).await {
            // The record forgets one that never booted.
            Err(Error::NotFound(_)) => return Ok(Self::default()),
            info => Self::so_far(&info?),
        };
        for session in engine.sessions_of(sandbox_id).await? {
            let mut after = 0;
            loop {
                let page =
                    engine.events_of_kind(&session.id, EventKind::ToolCall, after, PAGE).await?;
                let Some(last) = page.last() else { break };
                after = last.sequence;
                // What a model asked for has no outcome, and what a client reports is only its word.
                let own = page.iter().filter(|event| event.source == Source::Host);
                own.filter_map(|event| event.data["outcome"].as_str())
                    .for_each(|it| tally.count(it));
            }
        }
        Ok(tally)
    }

    fn count(&mut self, outcome: &str) {
        self.asked += u64::from(outcome == "waiting");
        self.calls += u64::from(outcome != "waiting");
        self.denied += u64::from(outcome == "denied");
        self.failed += u64::from(outcome == "error");
    }
}

/// Those of its shifts that have ended.
pub fn of_persona(rows: &Rows<'_>, id: &str) -> Result<Vec<Tally>> {
    rows.documents("SELECT tally FROM shifts WHERE persona = ? AND tally NOTNULL", [id])
}

pub fn mean_trust<'a>(shifts: impl Iterator<Item = &'a Tally>) -> Option<u8> {
    let scores: Vec<_> = shifts.filter_map(|it| it.trust_score).map(usize::from).collect();
    scores.iter().sum::<usize>().checked_div(scores.len())?.try_into().ok()
}

pub fn check(kpi: &Kpi) -> Result<()> {
    let is_sound = match (kpi.at_least, kpi.at_most) {
        (Some(least), Some(most)) => least <= most && (most - least).is_finite(),
        (least, most) => least.or(most).is_some_and(f64::is_finite),
    };
    let wrong = || {
        format!(
            "give the KPI {} a number in at_least, a higher one in at_most, or both",
            kpi.metric
        )
    };
    is_sound.then_some(()).ok_or_else(|| Error::Invalid(wrong()))
}

pub fn measure(kpi: Kpi, shifts: &[Tally]) -> KpiResult {
    let total = |part: fn(&Tally) -> u64| shifts.iter().map(|it| part(it) as f64).sum::<f64>();
    let ran = total(|it| it.trust_score.is_some().into());
    let (amount, over) = match kpi.metric {
        Metric::CompletionRate => (
            100.0 * total(|it| (it.completed == Some(true)).into()),
            total(|it| it.completed.is_some().into()),
        ),
        Metric::TrustScore => (total(|it| it.trust_score.unwrap_or(0).into()), ran),
        Metric::CostPerShift => (shifts.iter().map(|it| it.cost).sum::<Money>().as_dollars(), ran),
        Metric::MinutesPerShift => (total(|it| it.seconds) / 60.0, ran),
        Metric::TokensPerShift => (total(|it| it.tokens), ran),
        Metric::ApprovalsPerShift => (total(|it| it.asked), ran),
        Metric::DenialRate => (100.0 * total(|it| it.denied), total(|it| it.calls)),
        Metric::ToolErrorRate => (100.0 * total(|it| it.failed), total(|it| it.calls)),
    };
    let value = (over > 0.0).then(|| amount / over);
    let meets = |value| {
        kpi.at_least.is_none_or(|it| value >= it) && kpi.at_most.is_none_or(|it| value <= it)
    };
    KpiResult { met: value.map(meets), value, kpi }
}
