//! Decides what a run does next. It does no I/O, and is handed the time.

use caged::Money;
use caged_api::{AttemptStatus, OnFailure, StageStatus};
use caged_common::clock::millis;
use serde_json::{Value, json};

use super::progress::{Attempt, Figures, Origin, Progress, StageProgress};
use crate::plan::{Field, Gate, Name, Plan, Step, When, Work};

/// For less than a cent, a stage rather waits for what the others leave.
const LEAST_SHARE: Money = Money::from_picos(10_000_000_000);

/// Reads the run's state. What is unset is null.
pub type State<'a> = &'a dyn Fn(&str) -> Result<Value, String>;

pub struct Schedule {
    pub origin: Origin,
    pub plan: Plan,
    pub progress: Progress,
    pub now: i64,
}

/// The stages that have just become someone else's turn.
#[derive(Debug, Default, PartialEq)]
pub struct Turns {
    pub attempts: Vec<usize>,
    pub approvals: Vec<usize>,
}

impl Schedule {
    /// Takes every step that needs no attempt and no person.
    pub fn advance(&mut self, state: State<'_>) -> Turns {
        let mut turns = Turns::default();
        loop {
            // One stage's failure bears on those that were looked at before it.
            let failure = self.progress.failure.is_some();
            let order = self.plan.order.clone().into_iter();
            let ready: Vec<_> = order.filter(|&it| self.visit(it, state, &mut turns)).collect();
            if self.progress.failure.is_some() == failure && self.fund(&ready, &mut turns) {
                break;
            }
        }
        turns.attempts.retain(|&it| self.progress.stages[it].status == StageStatus::Queued);
        turns.approvals.retain(|&it| self.progress.stages[it].status == StageStatus::Waiting);
        if self.progress.stages.iter().all(|stage| stage.status.is_over()) {
            self.progress.ended.get_or_insert(self.now);
        }
        turns
    }

    /// Whether an attempt at this stage should go on.
    pub fn wants(&self, index: usize) -> bool {
        let is_cut = self.progress.fails_fast && !self.plan.steps[index].handles_failure();
        matches!(self.progress.stages[index].status, StageStatus::Queued | StageStatus::Running)
            && self.progress.canceled_by.is_none()
            && !is_cut
    }

    /// Returns the attempt's number, unless its turn has been taken back.
    pub fn begin(&mut self, index: usize, sandbox_id: Option<String>) -> Option<usize> {
        let stage = &mut self.progress.stages[index];
        if stage.status != StageStatus::Queued || stage.due.is_some() {
            return None;
        }
        self.progress.started.get_or_insert(self.now);
        (stage.status, stage.detail) = (StageStatus::Running, None);
        stage.attempts.push(Attempt { sandbox_id, started: self.now, ..Attempt::default() });
        Some(stage.attempts.len())
    }

    /// Forgets an attempt that found no room after all, and so did nothing.
    pub fn take_back(&mut self, index: usize) {
        let stage = &mut self.progress.stages[index];
        stage.attempts.pop();
        stage.status = StageStatus::Queued;
    }

    /// The attempt under way.
    pub fn attempt(&mut self, index: usize) -> Option<&mut Attempt> {
        let stage = &mut self.progress.stages[index];
        stage.attempts.last_mut().filter(|_| stage.status == StageStatus::Running)
    }

    /// Acts on the verdict of an attempt whose sandbox is gone.
    pub fn finish(&mut self, index: usize, figures: Figures) {
        let (now, is_wanted) = (self.now, self.wants(index));
        let Some(attempt) = self.attempt(index) else { return };
        (attempt.figures, attempt.ended) = (figures, Some(now));
        let verdict = attempt.verdict.clone();
        let (step, stage) = (&self.plan.steps[index], &mut self.progress.stages[index]);
        // Trying until an eval passes would be no test.
        let is_final = stage.attempts.len() >= step.attempts as usize
            || verdict.is_final
            || verdict.score.is_some() && step.on_failure != OnFailure::Retry;
        let is_given_up = self.progress.failure.is_some() && !step.handles_failure();
        match verdict.status {
            AttemptStatus::Succeeded => self.settle(index, StageStatus::Succeeded, None),
            _ if !is_wanted => self.settle(index, StageStatus::Canceled, verdict.error),
            _ if is_final || is_given_up => self.settle(index, StageStatus::Failed, verdict.error),
            _ => {
                let due = now + millis(step.backoff(stage.attempts.len()));
                (stage.status, stage.detail) = (StageStatus::Queued, verdict.error);
                (stage.due, stage.grant) = (Some(due), None);
            }
        }
    }

    /// Ends a stage.
    pub fn settle(&mut self, index: usize, status: StageStatus, detail: Option<String>) {
        let (step, stage) = (&self.plan.steps[index], &mut self.progress.stages[index]);
        let why = detail.as_deref().unwrap_or_default();
        let failure = match status {
            StageStatus::Failed if step.on_failure != OnFailure::Continue => {
                self.progress.fails_fast |=
                    matches!(step.work, Work::Gate(Gate { fail_fast: true, .. }));
                Some(format!("{} failed: {why}", step.name))
            }
            StageStatus::Blocked => Some(format!("{} can never start", step.name)),
            _ => None,
        };
        self.progress.failure = self.progress.failure.take().or(failure);
        (stage.status, stage.detail, stage.due, stage.grant) = (status, detail, None, None);
    }

    /// Returns whether the stage is ready for an attempt.
    fn visit(&mut self, index: usize, state: State<'_>, turns: &mut Turns) -> bool {
        let (step, stages) = (&self.plan.steps[index], &self.progress.stages);
        let StageProgress { status, due, ref attempts, .. } = stages[index];
        let (is_new, is_due) = (attempts.is_empty(), due.is_some_and(|due| due <= self.now));
        let is_given_up = self.progress.failure.is_some() && !step.handles_failure();
        let is_early = step.needs.iter().any(|&need| !stages[need].status.is_over());

        let (end, detail) = match status {
            _ if status.is_over() || status == StageStatus::Running => return false,
            _ if self.progress.canceled_by.is_some() => (StageStatus::Canceled, None),
            _ if is_early => return false,
            StageStatus::Pending if let Some((end, edges)) = self.unmet(step) => {
                let detail = format!("never met: {}", edges.join(", "));
                self.progress.stages[index].unmet = edges;
                (end, Some(detail))
            }
            _ if is_given_up => (StageStatus::Canceled, Some("the run had failed".into())),
            StageStatus::Waiting if is_due => {
                (StageStatus::Failed, Some("nobody decided within its timeout".into()))
            }
            StageStatus::Queued if is_due => {
                let stage = &mut self.progress.stages[index];
                (stage.status, stage.due) = (StageStatus::Pending, None);
                return true;
            }
            StageStatus::Queued | StageStatus::Waiting => return false,
            _ if is_new && let Some((end, why)) = self.excuse(step, state) => (end, Some(why)),
            _ => match &step.work {
                Work::Script(_) | Work::Delegation(_) => return true,
                Work::Gate(gate) => match self.judge(step, gate) {
                    Ok(figures) => (StageStatus::Succeeded, Some(figures)),
                    Err(why) => (StageStatus::Failed, Some(why)),
                },
                Work::Approval { message, expires } => {
                    let stage = &mut self.progress.stages[index];
                    (stage.status, stage.detail) = (StageStatus::Waiting, message.clone());
                    stage.due = expires.then(|| self.now + millis(step.timeout));
                    self.progress.started.get_or_insert(self.now);
                    turns.approvals.push(index);
                    return false;
                }
            },
        };
        self.settle(index, end, detail);
        false
    }

    fn has_failed(&self, index: usize) -> bool {
        use StageStatus::{Blocked, Canceled, Failed};
        matches!(self.progress.stages[index].status, Failed | Blocked | Canceled)
    }

    /// How the stage ends, and by which edges, if it lacks what it needs.
    fn unmet(&self, step: &Step) -> Option<(StageStatus, Vec<String>)> {
        let status = |index: usize| self.progress.stages[index].status;
        let is_tolerated = |index: usize| {
            status(index) == StageStatus::Failed
                && self.plan.steps[index].on_failure == OnFailure::Continue
        };
        let is_needed = |&need: &usize| match step.when {
            When::Usual => !is_tolerated(need),
            When::Success => true,
            When::Failure | When::Always => false,
        };
        let mut lacking = step.suppliers.clone();
        lacking.extend(step.needs.iter().copied().filter(is_needed));
        lacking.retain(|&index| status(index) != StageStatus::Succeeded);
        // One that asked for success has said what is to happen without.
        let is_foreseen = |index| step.when == When::Success && is_tolerated(index);
        let is_blocked = lacking.iter().any(|&it| self.has_failed(it) && !is_foreseen(it));
        let edge =
            |&to: &usize| format!("{} -> {} ({})", step.name, self.plan.steps[to].name, status(to));
        let end = if is_blocked { StageStatus::Blocked } else { StageStatus::Skipped };
        (!lacking.is_empty()).then(|| (end, lacking.iter().map(edge).collect()))
    }

    /// How the stage ends, and why, if its condition does not hold.
    fn excuse(&self, step: &Step, state: State<'_>) -> Option<(StageStatus, String)> {
        let went_wrong = |&need: &usize| {
            matches!(self.progress.stages[need].status, StageStatus::Failed | StageStatus::Blocked)
        };
        if step.when == When::Failure && !step.needs.iter().any(went_wrong) {
            return Some((StageStatus::Skipped, "nothing that it depends on failed".into()));
        }
        let look_up = |name: &Name| match name {
            Name::Input(field) => Ok(json!(self.origin.input)[field].take()),
            Name::Env(name) => Ok(json!(self.origin.input.env.get(name))),
            Name::State(key) => state(key),
            &Name::Stage(index, field) => {
                let stage = &self.progress.stages[index];
                let verdict = stage.attempts.last().map(|attempt| &attempt.verdict);
                Ok(match field {
                    Field::Status => json!(stage.status),
                    Field::ExitCode => json!(verdict.map(|it| it.exit_code)),
                    Field::Score => json!(verdict.map(|it| it.score)),
                })
            }
        };
        match step.test.as_ref()?.holds(&look_up) {
            Ok(true) => None,
            Ok(false) => Some((StageStatus::Skipped, "its `if` does not hold".into())),
            Err(why) => Some((StageStatus::Failed, format!("its `if` has no answer: {why}"))),
        }
    }

    /// A gate looks at every sandbox of the stages before it, those of failed attempts too.
    fn judge(&self, step: &Step, gate: &Gate) -> Result<String, String> {
        let attempts = step.ancestors.iter().flat_map(|&it| &self.progress.stages[it].attempts);
        let all: Vec<_> =
            attempts.filter(|it| it.sandbox_id.is_some()).map(|it| &it.figures).collect();
        if all.iter().all(|it| it.session_id.is_none()) {
            return Err("no stage before it has run a sandbox, so there is nothing to judge".into());
        }
        let mut findings = Vec::new();
        if let Some(limit) = gate.trust_above {
            let lowest = all.iter().map(|it| it.trust).min().flatten();
            let lowest = lowest.ok_or("the trust score of a sandbox before it is unknown")?;
            findings.push((
                f64::from(lowest) > limit,
                format!("trust {lowest}"),
                format!("above {limit}"),
            ));
        }
        if let Some(limit) = gate.cost_below {
            let cost: Option<Money> =
                all.iter().map(|it| it.cost.filter(|_| !it.is_unmetered)).sum();
            let cost =
                cost.ok_or("the cost of a sandbox before it is unknown, or not all metered")?;
            findings.push((cost < limit, format!("cost {cost:.6}"), format!("below {limit}")));
        }
        let say = |(holds, figure, limit): &(bool, String, String)| {
            format!("{figure} is {}{limit}", if *holds { "" } else { "not " })
        };
        let said = findings.iter().map(say).collect::<Vec<_>>().join(", ");
        if findings.iter().all(|(holds, ..)| *holds) { Ok(said) } else { Err(said) }
    }

    /// Queues the ready stages, with even shares of what no attempt has spent or holds. So together
    /// they cannot pass the run's budget. Returns false if one has failed for want of any.
    fn fund(&mut self, ready: &[usize], turns: &mut Turns) -> bool {
        let spends = |&&index: &&usize| matches!(self.plan.steps[index].work, Work::Script(_));
        let spenders: Vec<_> = ready.iter().filter(spends).copied().collect();
        let held: Money = self.progress.stages.iter().filter_map(|stage| stage.grant).sum();
        let share = self.origin.budget.map(|budget| {
            let free = budget.saturating_sub(self.progress.cost() + held);
            Money::from_picos(free.picos() / spenders.len().max(1) as u64)
        });
        for &index in ready {
            let grant = share.filter(|_| spenders.contains(&index));
            let least = if held == Money::ZERO { Money::from_picos(1) } else { LEAST_SHARE };
            if grant.is_none_or(|grant| grant >= least) {
                let stage = &mut self.progress.stages[index];
                (stage.status, stage.grant) = (StageStatus::Queued, grant);
                turns.attempts.push(index);
            } else if held == Money::ZERO {
                self.settle(
                    index,
                    StageStatus::Failed,
                    Some("the run has spent its budget".into()),
                );
                return false;
            }
        }
        true
    }
}
