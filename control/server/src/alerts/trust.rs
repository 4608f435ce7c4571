//! `trust_score_low`: a sandbox's lowest score has fallen too far. The score is the engine's, and no
//! client's event moves it.

use caged::{Engine, Event, Session, Source};

use super::rules::{Kind, Rules, SCORE};
use super::{Finding, PAGE, Result};
use crate::notifier::Severity;

const CRITICAL_UNDER: u8 = 50;

/// How many pages are searched for the deductions to name, and how many are named.
const PAGES: usize = 10;
const NAMED: usize = 3;

/// The gravest that has been found.
#[derive(Default)]
pub struct Fall(Option<Severity>);

impl Fall {
    /// The score was good enough up to the event numbered `after`.
    pub async fn judge(
        &mut self,
        engine: &Engine,
        session: &Session,
        after: u64,
        name: &str,
        rules: &Rules,
    ) -> Result<Option<Finding>> {
        let score = session.trust_lowest;
        let severity = if score < CRITICAL_UNDER { Severity::Critical } else { Severity::Warning };
        let is_under = |threshold| f64::from(score) < threshold || score < CRITICAL_UNDER;
        let is_low = rules.number(&SCORE).is_some_and(is_under);
        if !is_low || Some(severity) <= self.0 {
            return Ok(None);
        }
        self.0 = Some(severity);
        let (deductions, id) = (deductions(engine, session, after).await?, &session.id);
        Ok(Some(Finding {
            kind: Kind::Trust,
            cause: format!("{} {severity}", session.sandbox_id),
            severity,
            title: format!("The trust score of {name} fell to {score}"),
            message: format!("{deductions}See `caged replay {id}`."),
            meta: vec![("score", score.to_string())],
            is_about_account: false,
        }))
    }
}

/// The last few, each as a sentence.
async fn deductions(engine: &Engine, session: &Session, mut after: u64) -> Result<String> {
    let mut found = Vec::new();
    for _ in 0..PAGES {
        let page = engine.events(&session.id, after, PAGE).await?;
        let Some(last) = page.last() else { break };
        after = last.sequence;
        found.extend(page.iter().filter_map(deduction));
    }
    Ok(found[found.len().saturating_sub(NAMED)..].concat())
}

fn deduction(event: &Event) -> Option<String> {
    let verdict = Some(&event.data["trust"]).filter(|_| event.source != Source::Client)?;
    let points = verdict["points"].as_i64().filter(|&points| points < 0)?;
    let target: String = verdict["target"].as_str()?.chars().take(100).collect();
    Some(format!("{} ({points}): {target}. ", verdict["rule"].as_str()?))
}
