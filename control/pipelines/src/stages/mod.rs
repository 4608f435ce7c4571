//! One attempt at a stage, from its turn to its last checkpoint.

mod delegation;
mod exchange;
mod script;

use std::sync::Arc;
use std::time::Duration;

use caged::{Engine, Error, SandboxState};
use caged_api::AttemptStatus;
use caged_common::{Result, Rows, Tail};
use serde_json::Value;
use tokio::sync::watch;

use crate::artifacts::Packed;
use crate::driver::Changes;
use crate::plan::{Step, Work};
use crate::run::{Figures, Schedule, Verdict};
use crate::{Host, Pipelines, state};

/// How long to wait before a checkpoint that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);

pub struct Job {
    /// It acts as the run's member.
    pipelines: Pipelines,
    /// The run as it was at this stage's turn.
    run: Arc<Schedule>,
    index: usize,
    changes: Changes,
    stopping: watch::Receiver<bool>,
    output: Tail,
}

/// How an attempt ended, and what it hands on if it succeeded.
struct Outcome {
    verdict: Verdict,
    values: Vec<(String, Value)>,
    artifacts: Vec<Packed>,
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, values: Vec::new(), artifacts: Vec::new() }
    }
}

impl Job {
    pub fn new(
        pipelines: &Pipelines,
        changes: Changes,
        index: usize,
        stopping: watch::Receiver<bool>,
    ) -> Self {
        let run = Arc::clone(&changes.borrow());
        let engine = pipelines.engine.as_member(&run.origin.account, &run.origin.member);
        let pipelines = pipelines.acting_as(&engine);
        Self { pipelines, run, index, changes, stopping, output: Tail::default() }
    }

    pub async fn run(self, host: Arc<impl Host>) {
        match &self.step().work {
            Work::Script(script) => self.run_script(script, &*host).await,
            Work::Delegation(delegation) => self.delegate(delegation, &*host).await,
            Work::Approval { .. } | Work::Gate(_) => None,
        };
    }

    fn step(&self) -> &Step {
        &self.run.plan.steps[self.index]
    }

    /// Returns once the attempt must end early, with what is to be said of it.
    async fn cut(&self) -> Verdict {
        let (mut changes, mut stopping) = (self.changes.clone(), self.stopping.clone());
        tokio::select! {
            biased;
            _ = changes.wait_for(|run| !run.wants(self.index)) => {
                Verdict::of(AttemptStatus::Canceled, "the run was stopped")
            }
            _ = stopping.wait_for(|stopping| *stopping) => Verdict::interrupted(),
        }
    }

    fn timed_out(&self) -> Verdict {
        let limit = caged_api::narration::duration(self.step().timeout);
        Verdict::of(AttemptStatus::TimedOut, format!("it reached its timeout of {limit}"))
    }

    /// Stores a step. Without that the run would be stuck, so it tries until the driver stops.
    async fn checkpoint<T: Send + 'static>(
        &self,
        change: impl Fn(&Rows<'_>, &mut Schedule, usize) -> Result<T> + Send + Sync + 'static,
    ) -> Option<T> {
        let (change, index, id) = (Arc::new(change), self.index, &self.run.origin.id);
        loop {
            let change = Arc::clone(&change);
            match self.pipelines.step(id, move |rows, run| change(rows, run, index)).await {
                Ok(result) => return Some(result),
                Err(Error::NotFound(_)) => return None,
                Err(error) => tracing::error!(run = id, %error, "cannot store a run's step"),
            }
            if *self.stopping.borrow() {
                return None;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns the attempt's number, unless the run no longer wants it.
    async fn begin(&self, sandbox_id: Option<String>) -> Option<usize> {
        self.checkpoint(move |_, run, index| Ok(run.begin(index, sandbox_id.clone()))).await?
    }

    /// Stores the verdict with all that the attempt hands on, or a failure with none of it.
    async fn conclude(&self, outcome: Outcome) -> Option<()> {
        let (pipelines, output) = (self.pipelines.clone(), self.output.text());
        self.checkpoint(move |rows, run, index| {
            let (id, name) = (&run.origin.id, &run.plan.steps[index].name);
            let handed_on = rows.all_or_none(|| {
                for (key, value) in &outcome.values {
                    state::put(rows, id, key, state::plain(value.clone(), name))?;
                }
                outcome.artifacts.iter().try_for_each(|it| pipelines.keep_artifact(rows, id, it))
            })?;
            if !output.is_empty() {
                let number = run.progress.stages[index].attempts.len().cast_signed();
                let sql = "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?)";
                rows.execute(sql, (id, name, number, &output))?;
            }
            let lost =
                |error| Verdict { is_final: outcome.verdict.is_final, ..Verdict::failed(error) };
            let verdict = handed_on.map_or_else(lost, |()| outcome.verdict.clone());
            run.attempt(index).into_iter().for_each(|attempt| attempt.verdict = verdict.clone());
            Ok(())
        })
        .await
    }

    async fn finish(&self, figures: Figures) -> Option<()> {
        self.checkpoint(move |_, run, index| {
            run.finish(index, figures.clone());
            Ok(())
        })
        .await
    }

    /// The stage's input values, each with the name that it has there.
    async fn input_values(&self) -> Result<Vec<(String, Value)>> {
        let (id, wanted) = (self.run.origin.id.clone(), self.step().inputs.state.clone());
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        self.pipelines
            .transact(move |_, rows| {
                let read =
                    |(key, name): (String, _)| Ok((name, state::require(rows, &id, &key)?.value));
                wanted.into_iter().map(read).collect()
            })
            .await
    }
}

/// Leaves nothing of an attempt's sandbox but its record, and returns what that says.
pub async fn clear(engine: &Engine, sandbox_id: Option<&str>) -> Figures {
    let Some(id) = sandbox_id else { return Figures::default() };
    let clear = async {
        if let Ok(sandbox) = engine.attach(id).await {
            // Its state says whether this worked. One that never booted has no receipt.
            let _ = sandbox.destroy().await;
        }
        let (info, sessions) = (engine.sandbox_info(id).await?, engine.sessions_of(id).await?);
        if info.state != SandboxState::Destroyed {
            return Err(Error::State(format!("it is still {}", info.state)));
        }
        if info.has_last_snapshot {
            engine.delete_last_snapshot(id).await?;
        }
        Ok(Figures {
            session_id: sessions.first().map(|session| session.id.clone()),
            cost: Some(info.usage.total_cost()),
            trust: Some(info.trust_lowest),
            is_unmetered: sessions.iter().any(|session| !session.unmetered_hosts.is_empty()),
        })
    };
    match clear.await {
        Ok(figures) => figures,
        // The record forgets one that never booted, and so did nothing.
        Err(Error::NotFound(_)) => {
            Figures { cost: Some(caged::Money::ZERO), trust: Some(100), ..Figures::default() }
        }
        Err(error) => {
            tracing::error!(sandbox = id, %error, "cannot clear an attempt's sandbox");
            Figures::default()
        }
    }
}
