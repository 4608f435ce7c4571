//! Starts runs, finds them, and takes people's decisions on them.

mod checkpoint;
mod progress;
mod schedule;
#[cfg(test)]
mod tests;
mod view;

use std::time::{Duration, SystemTime};

use caged::{Error, Repo, SandboxBuilder};
use caged_api::{
    AttemptOutput, Pipeline, PipelineDefinition, Run, RunInput, RunStatus, StageStatus,
};
use caged_common::clock::{now_millis, to_millis};
use caged_common::ids::new_uuid;
use caged_common::{Json, Result, Rows, VISIBLE, check, given, set, viewer};

pub use self::checkpoint::load;
pub use self::progress::{Figures, Origin, RemoteTask, Verdict};
use self::progress::{Progress, StageProgress};
pub use self::schedule::{Schedule, Turns};
use crate::agents::Errand;
use crate::plan::{Plan, Script, Work};
use crate::{Pipelines, state};

const MAX_UNFINISHED: i64 = 1000;
const MAX_INPUT_KIB: usize = 1024;
const MAX_REASON_CHARS: usize = 1000;
const PAGE: u32 = 100;

/// How long a cancellation waits for the run's sandboxes to go.
const CANCEL_PATIENCE: Duration = Duration::from_secs(25);

impl Pipelines {
    /// Starts a run, whose sandboxes are this member's. It returns once the run is stored.
    pub async fn start(&self, pipeline: &str, input: RunInput) -> Result<Run> {
        let which = pipeline.to_owned();
        self.transact(move |this, rows| this.begin(rows, this.active(rows, &which)?, input, None))
            .await
    }

    /// Up to 100 runs, the newest first, after skipping `offset`.
    pub async fn runs(
        &self,
        pipeline: Option<&str>,
        status: Option<RunStatus>,
        offset: u32,
    ) -> Result<Vec<Run>> {
        let which = pipeline.map(str::to_owned);
        self.transact(move |this, rows| {
            let pipeline = which.map(|it| this.pipeline(rows, &it)).transpose()?.map(|it| it.id);
            let sql = format!(
                "SELECT id FROM runs WHERE {VISIBLE} AND (?3 ISNULL OR pipeline = ?3)
                AND (?4 ISNULL OR status = ?4) ORDER BY rowid DESC LIMIT {PAGE} OFFSET ?5"
            );
            let (account, member) = viewer(&this.engine);
            let values = (account, member, pipeline, status.map(RunStatus::as_str), offset);
            let ids = rows.column::<String>(&sql, values)?;
            ids.iter().map(|id| Ok(load(rows, id)?.view())).collect()
        })
        .await
    }

    /// Finds a run.
    pub async fn run(&self, pipeline: &str, run: &str) -> Result<Run> {
        self.with_run(pipeline, run, |_, rows, id| Ok(load(rows, id)?.view())).await
    }

    /// Returns once a run is over, or waits for a person.
    pub async fn wait(&self, pipeline: &str, run: &str) -> Result<Run> {
        self.wait_until(pipeline, run, |it| it.is_over() || it == RunStatus::Paused).await
    }

    /// Ends a run, and returns once its sandboxes are destroyed.
    pub async fn cancel(&self, pipeline: &str, run: &str, who: &str) -> Result<Run> {
        let who = who.to_owned();
        let cancel = move |run: &mut Schedule| match run.progress.status() {
            status @ (RunStatus::Succeeded | RunStatus::Failed) => Err(Error::State(format!(
                "the run has {status} already; there is nothing to cancel"
            ))),
            _ => Ok(run.progress.canceled_by.get_or_insert(who).clone()),
        };
        let work =
            |this: &Self, rows: &Rows<'_>, id: &str| Ok(this.change(rows, id, cancel)?.1.view());
        let run = self.with_run(pipeline, run, work).await?;
        let ended = self.wait_until(&run.pipeline_id, &run.id, RunStatus::is_over);
        tokio::time::timeout(CANCEL_PATIENCE, ended).await.unwrap_or_else(|_| Ok(run.clone()))
    }

    /// Lets a stage that waits succeed. The run keeps `who` decided, and the `reason`.
    pub async fn approve(
        &self,
        (pipeline, run, stage): (&str, &str, &str),
        who: &str,
        reason: Option<&str>,
    ) -> Result<Run> {
        self.decide((pipeline, run, stage), StageStatus::Succeeded, who, reason).await
    }

    /// Has it fail.
    pub async fn reject(
        &self,
        (pipeline, run, stage): (&str, &str, &str),
        who: &str,
        reason: Option<&str>,
    ) -> Result<Run> {
        self.decide((pipeline, run, stage), StageStatus::Failed, who, reason).await
    }

    /// The end of what each ended attempt at a stage printed.
    pub async fn output(
        &self,
        pipeline: &str,
        run: &str,
        stage: &str,
    ) -> Result<Vec<AttemptOutput>> {
        let stage = stage.to_owned();
        self.with_run(pipeline, run, move |_, rows, id| {
            load(rows, id)?.plan.index_of(&stage)?;
            let sql =
                "SELECT attempt, text FROM outputs WHERE run = ? AND stage = ? ORDER BY attempt";
            let found = rows.all(sql, (id, stage))?.into_iter();
            Ok(found.map(|(attempt, output)| AttemptOutput { attempt, output }).collect())
        })
        .await
    }

    /// Deletes the runs that ended before `time`, with all that they hold. Returns how many.
    pub async fn delete_runs_before(&self, time: SystemTime) -> Result<usize> {
        let time = to_millis(time);
        self.transact(move |this, rows| {
            let (account, member) = viewer(&this.engine);
            let sql = format!("DELETE FROM runs WHERE {VISIBLE} AND ended < ?3");
            let count = rows.execute(&sql, (account, member, time))?;
            this.sweep_artifacts(rows).map(|()| count)
        })
        .await
    }

    pub(crate) fn begin(
        &self,
        rows: &Rows<'_>,
        pipeline: Pipeline,
        input: RunInput,
        errand: Option<Errand>,
    ) -> Result<Run> {
        let Pipeline { id: pipeline_id, version, name, description, stages, defaults, .. } =
            pipeline;
        let definition = PipelineDefinition { name, description, stages, defaults };
        let trigger = given(input.trigger.clone()).or(Some("api".into()));
        let input = RunInput { trigger, ..input };
        self.check_start(rows, &Plan::new(&definition)?, &input)?;
        let origin = Origin {
            id: new_uuid(),
            pipeline_id,
            version,
            account: self.engine.account().into(),
            member: self.engine.member().into(),
            budget: check::money("budget", input.budget)?,
            context: errand.as_ref().map(|errand| errand.context.clone()),
            created: now_millis(),
            definition,
            input,
        };
        let stages = vec![StageProgress::default(); origin.definition.stages.len()];
        let (agent, caller) = errand.map(|errand| (errand.agent, errand.caller)).unzip();
        let Origin { id, pipeline_id, account, member, created, input, .. } = &origin;
        let progress = Json(Progress { stages, ..Progress::default() });
        let sql = "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, 'pending', NULL, NULL, ?)";
        rows.execute(sql, (id, pipeline_id, account, member, agent, caller, created, progress))?;
        rows.execute("INSERT INTO run_origins VALUES (?, ?)", (id, Json(&origin)))?;
        for (key, value) in &input.variables {
            state::put(rows, id, key, state::plain(value.clone(), "input"))?;
        }
        Ok(self.change(rows, id, |_| Ok(()))?.1.view())
    }

    fn check_start(&self, rows: &Rows<'_>, plan: &Plan, input: &RunInput) -> Result<()> {
        check::size("the run's input", input, MAX_INPUT_KIB)?;
        check::line("the trigger", input.trigger.as_deref().unwrap_or_default())?;
        let repo = repo(input)?;
        let clones = |work: &Work| matches!(work, Work::Script(Script { clone: Some(true), .. }));
        if let Some(step) = plan.steps.iter().find(|step| repo.is_none() && clones(&step.work)) {
            return Err(Error::Invalid(step.blame("it clones the run's repository; give --repo")));
        }
        let new = set(self.engine.sandbox(), repo, SandboxBuilder::repo);
        set(new, &input.env, |new, (name, value)| new.env(name, value)).check()?;
        let sql = "SELECT count(*) FROM runs WHERE account = ? AND ended ISNULL";
        if rows.number(sql, [self.engine.account()])? >= MAX_UNFINISHED {
            return Err(Error::Capacity(format!(
                "{MAX_UNFINISHED} runs are unfinished; cancel some"
            )));
        }
        Ok(())
    }

    async fn decide(
        &self,
        (pipeline, run, stage): (&str, &str, &str),
        end: StageStatus,
        who: &str,
        reason: Option<&str>,
    ) -> Result<Run> {
        if reason.is_some_and(|reason| reason.chars().count() > MAX_REASON_CHARS) {
            return Err(Error::Invalid(format!(
                "give a reason of up to {MAX_REASON_CHARS} characters"
            )));
        }
        let verb = if end == StageStatus::Succeeded { "approved" } else { "rejected" };
        let reason = given(reason).map(|reason| format!(": {reason}")).unwrap_or_default();
        let (name, detail, who) =
            (stage.to_owned(), format!("{verb} by {who}{reason}"), who.to_owned());
        let decide = move |run: &mut Schedule| {
            let index = run.plan.index_of(&name)?;
            let stage = &mut run.progress.stages[index];
            if stage.status != StageStatus::Waiting {
                let why = stage.detail.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
                return Err(Error::State(format!(
                    "{name} is not waiting, but {}{why}",
                    stage.status
                )));
            }
            stage.decided_by = Some(who);
            run.settle(index, end, Some(detail));
            Ok(())
        };
        // A wait may have run out while no driver ran.
        let catch_up = |this: &Self, rows: &Rows<'_>, id: &str| this.change(rows, id, |_| Ok(()));
        let ((), run) = self.with_run(pipeline, run, catch_up).await?;
        self.transact(move |this, rows| Ok(this.change(rows, &run.origin.id, decide)?.1.view()))
            .await
    }

    pub(crate) async fn wait_until(
        &self,
        pipeline: &str,
        run: &str,
        is_reached: impl Fn(RunStatus) -> bool,
    ) -> Result<Run> {
        let watch = |this: &Self, rows: &Rows<'_>, id: &str| {
            Ok(this.shared.signals.watch(&load(rows, id)?.into()))
        };
        let mut changes = self.with_run(pipeline, run, watch).await?;
        let reached = changes.wait_for(|run| is_reached(run.progress.status())).await;
        Ok(reached.expect("a sender lasts as long as its receivers").view())
    }

    /// Does `work` with the id of a run that the caller may see.
    pub(crate) async fn with_run<T: Send + 'static>(
        &self,
        pipeline: &str,
        run: &str,
        work: impl FnOnce(&Self, &Rows<'_>, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (pipeline, run) = (pipeline.to_owned(), run.to_owned());
        self.transact(move |this, rows| {
            let Pipeline { id, name, .. } = this.pipeline(rows, &pipeline)?;
            let which = if run == "last" { "?4 NOTNULL ORDER BY rowid DESC" } else { "id = ?4" };
            let sql = format!(
                "SELECT id FROM runs WHERE {VISIBLE} AND pipeline = ?3 AND {which} LIMIT 1"
            );
            let (account, member) = viewer(&this.engine);
            let id = rows.column::<String>(&sql, (account, member, id, &run))?.pop().ok_or_else(
                || {
                    Error::NotFound(format!(
                        "{name} has no run {run:?}; see `caged pipeline runs {name}`"
                    ))
                },
            )?;
            work(this, rows, &id)
        })
        .await
    }
}

/// The repository that a run's stages clone.
pub fn repo(input: &RunInput) -> Result<Option<Repo>> {
    let [url, secret, branch, commit] =
        [&input.repo, &input.repo_secret, &input.branch, &input.commit]
            .map(|it| given(it.as_deref()));
    let Some(url) = url else {
        let needless = Error::Invalid("repo_secret needs a repo; give its address".into());
        return secret.map_or(Ok(None), |_| Err(needless));
    };
    if url::Url::parse(url.trim())
        .is_ok_and(|url| url.scheme() != "ssh" && url.authority().contains('@'))
    {
        let mend = "a run keeps its input, so give the address with no user or password, and a stored \
                    token with --repo-secret";
        return Err(Error::Invalid(mend.into()));
    }
    let repo = set(Repo::new(url), secret, Repo::secret);
    Ok(Some(set(set(repo, branch, Repo::branch), commit, Repo::commit)))
}
