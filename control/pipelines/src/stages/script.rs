//! An attempt at a command or an eval, in a sandbox of its own.

use std::time::Duration;

use caged::{Error, PendingSandbox, Sandbox, SandboxBuilder};
use caged_api::StageStatus;
use caged_common::{Result, Tail, set};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{Job, Outcome, clear};
use crate::Host;
use crate::plan::Script;
use crate::run::{Verdict, repo};

/// How often a stage that waits for room asks again, should something else than a stage make some.
const ROOM_ROUND: Duration = Duration::from_secs(2);

/// For its image, its packages and its clone, which its own timeout does not count.
const SETUP_PATIENCE: Duration = Duration::from_hours(1);

/// Linux takes no longer variable.
const MAX_VARIABLE: usize = 120 << 10;

impl Job {
    pub(super) async fn run_script(&self, script: &Script, host: &impl Host) -> Option<()> {
        let (engine, give_up) = (&self.pipelines.engine, Instant::now() + SETUP_PATIENCE);
        // It outlasts the work, so that the sandbox is destroyed and not just dropped.
        let mut sandbox = None;
        let (id, outcome) = loop {
            let declare = async { host.declare(engine, self.describe(script)?).await };
            let declared = tokio::select! {
                biased;
                _ = self.cut() => return None,
                declared = declare => declared,
            };
            let (id, may_wait) =
                (declared.as_ref().ok().map(|it| it.info().id), Instant::now() < give_up);
            let why = match declared {
                Err(Error::Capacity(why)) if may_wait => why,
                declared => match self.attempt(declared, &mut sandbox, script, id.clone()).await? {
                    // To install its packages takes room of its own.
                    Err(Error::Capacity(why)) if may_wait && sandbox.is_none() => {
                        self.checkpoint(|_, run, index| {
                            run.take_back(index);
                            Ok(())
                        })
                        .await?;
                        why
                    }
                    outcome => {
                        break (id, outcome.unwrap_or_else(|error| self.explain(&error).into()));
                    }
                },
            };
            tokio::select! {
                _ = self.cut() => return None,
                () = self.wait_for_room(why) => {}
            }
        };
        let (concluded, figures) =
            tokio::join!(self.conclude(outcome), clear(engine, id.as_deref()));
        self.pipelines.shared.signals.room.notify_one();
        concluded?;
        self.finish(figures).await
    }

    /// Returns nothing if the run no longer wants it.
    async fn attempt(
        &self,
        declared: Result<PendingSandbox>,
        sandbox: &mut Option<Sandbox>,
        script: &Script,
        id: Option<String>,
    ) -> Option<Result<Outcome>> {
        let number = self.begin(id).await?;
        let work = async {
            let late = |_| Error::Ended("its set-up took over an hour".into());
            let started = timeout(SETUP_PATIENCE, declared?.start()).await.map_err(late)??;
            let work = self.work(sandbox.insert(started), script, number);
            timeout(self.step().timeout, work).await.unwrap_or_else(|_| Ok(self.timed_out().into()))
        };
        Some(tokio::select! {
            biased;
            outcome = work => outcome,
            verdict = self.cut() => Ok(verdict.into()),
        })
    }

    async fn wait_for_room(&self, why: String) {
        if self.changes.borrow().progress.stages[self.index].detail.is_none() {
            self.checkpoint(move |_, run, index| {
                let stage = &mut run.progress.stages[index];
                if stage.status == StageStatus::Queued {
                    stage.detail = Some(format!("it waits, as {why}"));
                }
                Ok(())
            })
            .await;
        }
        let _ = timeout(ROOM_ROUND, self.pipelines.shared.signals.room.notified()).await;
    }

    fn describe(&self, script: &Script) -> Result<SandboxBuilder> {
        let (input, step) = (&self.run.origin.input, self.step());
        let clones = script.clone.unwrap_or(step.inputs.artifacts.is_empty());
        let new = set(
            self.pipelines.engine.sandbox(),
            repo(input)?.filter(|_| clones),
            SandboxBuilder::repo,
        );
        let new =
            script.describe(set(new, &input.env, |new, (name, value)| new.env(name, value)))?;
        Ok(set(new, self.run.progress.stages[self.index].grant, SandboxBuilder::budget_at_most))
    }

    async fn work(&self, sandbox: &Sandbox, script: &Script, number: usize) -> Result<Outcome> {
        let mut command = sandbox.command("sh").args(["-ec", &script.command]);
        for (name, value) in self.variables(number).await? {
            command = command.env(name, value);
        }
        self.bring_artifacts(sandbox).await?;

        // A score is read from standard output alone, so an eval's streams stay apart.
        let command = if script.threshold.is_some() { command } else { command.merge_stderr() };
        let (mut process, scores) = (command.spawn().await?, Tail::default());
        process.stdin = None;
        let stdout = if script.threshold.is_some() { &scores } else { &self.output };
        tokio::join!(stdout.fill(process.stdout.take()), self.output.fill(process.stderr.take()));
        let (scores, code) = (scores.text(), process.wait().await?.code());
        self.output.push(scores.as_bytes());

        let verdict = Verdict { exit_code: Some(code), ..judge(code, script.threshold, &scores) };
        if verdict.error.is_some() {
            return Ok(verdict.into());
        }
        let (values, artifacts) =
            (self.read_values(sandbox).await?, self.pack_artifacts(sandbox).await?);
        Ok(Outcome { verdict, values, artifacts })
    }

    async fn variables(&self, number: usize) -> Result<Vec<(String, String)>> {
        let own = [
            ("CAGED_PIPELINE", self.run.origin.definition.name.clone()),
            ("CAGED_RUN", self.run.origin.id.clone()),
            ("CAGED_STAGE", self.step().name.clone()),
            ("CAGED_ATTEMPT", number.to_string()),
        ];
        let mut variables = Vec::from(own.map(|(name, value)| (name.to_owned(), value)));
        for (name, value) in self.input_values().await? {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if text.len() > MAX_VARIABLE {
                return Err(Error::TooLarge(format!(
                    "the value for {name} is over {} KiB; hand it on as an artifact",
                    MAX_VARIABLE >> 10
                )));
            }
            variables.push((name, text));
        }
        Ok(variables)
    }

    fn explain(&self, error: &Error) -> Verdict {
        if let Error::Setup { output, .. } | Error::Boot { console: output, .. } = error {
            self.output.push(output.as_bytes());
        }
        Verdict::failed(error)
    }
}

fn judge(code: i32, threshold: Option<f64>, stdout: &str) -> Verdict {
    if code != 0 {
        return Verdict::failed(format!("its command exited with {code}"));
    }
    let Some(threshold) = threshold else { return Verdict::succeeded() };
    let line = stdout.trim().lines().next_back().unwrap_or_default();
    let in_json = || line.parse::<Value>().ok()?["score"].as_f64();
    match line.trim().parse().ok().or_else(in_json).filter(|score: &f64| score.is_finite()) {
        None => {
            Verdict::failed("it gave no score; end its output with a number, or {\"score\": N}")
        }
        score if score >= Some(threshold) => Verdict { score, ..Verdict::succeeded() },
        Some(low) => Verdict {
            score: Some(low),
            ..Verdict::failed(format!("its score {low} is below {threshold}"))
        },
    }
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn a_score_is_the_last_line_and_nonsense_never_passes() {
        let outputs = ["1\n0.8\r\n\n", "{\"score\": 0.9}", "0.79", "1\ndone", "NaN", "inf", ""];
        let verdicts = outputs.map(|output| judge(0, Some(0.8), output));
        assert_eq!(
            verdicts.each_ref().map(|it| it.score)[..4],
            [Some(0.8), Some(0.9), Some(0.79), None]
        );
        assert_eq!(
            verdicts.map(|it| it.error.is_none()),
            [true, true, false, false, false, false, false]
        );
        assert!(judge(1, Some(0.8), "1").error.is_some());
    }
}
