//! `cost_anomaly`: a session costs several times what the account's usually do.

use std::collections::HashMap;

use caged::{Engine, Money, Session};

use super::rules::{Kind, MULTIPLIER, Rules};
use super::session::Watch;
use super::{Finding, Result};
use crate::notifier::Severity;

/// Cheaper sessions say nothing of what is usual: beside one-line commands, all work is an anomaly.
const CENT: Money = Money::from_picos(10_000_000_000);

/// Of this many of the account's newest sessions, the usual cost is the median of the last few that
/// count. With fewer than the least, nothing is usual yet.
const SEARCHED: u32 = 500;
const MOST: usize = 20;
const LEAST: usize = 5;

/// For each account, the sessions that count, the newest first.
#[derive(Default)]
pub struct Baselines(HashMap<String, Vec<Session>>);

impl Baselines {
    pub fn note_end(&mut self, account: &str, session: &Session) {
        if counts(session) {
            self.0.remove(account);
        }
    }

    pub async fn judge(
        &mut self,
        engine: &Engine,
        Watch { account, name, .. }: &Watch,
        session: &Session,
        rules: &Rules,
    ) -> Result<Option<Finding>> {
        let cost = session.usage.total_cost();
        let Some(multiplier) = rules.number(&MULTIPLIER).filter(|_| cost >= CENT) else {
            return Ok(None);
        };
        if !self.0.contains_key(account) {
            let mut recent = engine.as_owner(account, "").sessions(0, SEARCHED).await?;
            recent.retain(counts);
            self.0.insert(account.clone(), recent);
        }
        let earlier = self.0[account].iter().filter(|it| it.started_at < session.started_at);
        let mut costs: Vec<_> = earlier.take(MOST).map(|it| it.usage.total_cost()).collect();
        if costs.len() < LEAST {
            return Ok(None);
        }
        costs.sort_unstable();
        let (usual, count) = (costs[costs.len() / 2], costs.len());
        let times = cost.as_dollars() / usual.as_dollars();
        let [cost_dollars, usual_dollars] = [cost, usual].map(|it| it.as_dollars().to_string());
        Ok((times > multiplier).then(|| Finding {
            kind: Kind::Anomaly,
            cause: session.id.clone(),
            severity: Severity::Warning,
            title: format!("{name} costs {times:.1} times the usual"),
            message: format!(
                "Its session has cost {cost:.4}. The median of the {count} before it is {usual:.4}."
            ),
            meta: vec![("cost", cost_dollars), ("usual_cost", usual_dollars)],
            is_about_account: false,
        }))
    }
}

fn counts(session: &Session) -> bool {
    session.ended_at.is_some() && session.usage.total_cost() >= CENT
}
