//! The commands for the runs of pipelines.

mod show;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use caged_api::narration::counted;
use caged_api::{AttemptOutput, Decide, Run, RunInput, RunStatus, StageStatus};
use clap::{Args, Subcommand};

use crate::client::{Client, Request};
use crate::cost::budget;
use crate::download::write_whole;
use crate::sandbox::Variables;
use crate::text::{self, Format};

const POLL: Duration = Duration::from_millis(250);

/// The exit code of a wait that ends because a person is needed.
const PAUSED: u8 = 3;

#[derive(Subcommand)]
pub enum RunCommand {
    /// Start a run, and print its id
    Run(Box<StartArgs>),
    /// List runs, the newest first, or describe one
    Runs {
        /// A pipeline's id or name [default: all]
        pipeline: Option<String>,
        /// A run's id, or last
        run: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Follow a run. Exit with 0 if it succeeds, 3 if it waits for a person, and else 1
    Wait(Which),
    /// End a run, and destroy its sandboxes
    Cancel {
        /// A pipeline's id or name
        pipeline: String,
        /// A run's id, or last
        run: String,
    },
    /// Let a run go on that waits for a person
    Approve(Answer),
    /// Have the stage that waits fail
    Reject(Answer),
    /// Print the end of what a run's stages printed
    Logs {
        #[command(flatten)]
        which: Which,
        /// Only this stage
        #[arg(long)]
        stage: Option<String>,
    },
    /// Save one of a run's artifacts, as a tar archive
    Artifact {
        /// A pipeline's id or name
        pipeline: String,
        /// A run's id, or last
        run: String,
        /// The artifact's name
        name: String,
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// Replace it if it exists
        #[arg(long, short)]
        force: bool,
    },
    /// Delete runs that have ended, with their state and artifacts
    Prune {
        /// How long ago they must have, as in 1s or 720h
        #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
        older_than: Duration,
    },
}

#[derive(Args)]
pub struct StartArgs {
    /// A pipeline's id or name
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    pipeline: Option<String>,
    /// Save this file first, over any pipeline of its name
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// A git repository, for the stages to clone
    #[arg(long, value_name = "URL")]
    repo: Option<String>,
    /// A stored secret that holds a token for it
    #[arg(long, value_name = "NAME")]
    repo_secret: Option<String>,
    /// The branch to clone [default: the repository's own]
    #[arg(long)]
    branch: Option<String>,
    /// The commit to check out
    #[arg(long)]
    commit: Option<String>,
    /// Variables for every stage; repeat it, or join them with commas
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<Variables>,
    /// The state that it starts with, likewise
    #[arg(long, value_name = "KEY=VALUE")]
    state: Vec<Variables>,
    /// The most that its sandboxes may spend together
    #[arg(long, value_name = "DOLLARS", value_parser = budget::parse, allow_negative_numbers = true)]
    budget: Option<f64>,
    /// What started it, as free text
    #[arg(long, default_value = "cli")]
    trigger: String,
    /// Follow it, as `caged pipeline wait` does
    #[arg(long)]
    wait: bool,
}

#[derive(Args)]
pub struct Which {
    /// A pipeline's id or name
    pipeline: String,
    /// A run's id
    #[arg(default_value = "last")]
    run: String,
}

#[derive(Args)]
pub struct Answer {
    /// A pipeline's id or name
    pipeline: String,
    /// A run's id, or last
    run: String,
    /// The stage, if several wait
    #[arg(long)]
    stage: Option<String>,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

pub async fn dispatch(
    client: &Client,
    command: RunCommand,
    out: &mut impl Write,
) -> Result<ExitCode> {
    match command {
        RunCommand::Run(args) => return start(client, *args, out).await,
        RunCommand::Wait(Which { pipeline, run }) => {
            return follow(client, find(client, &pipeline, &run).await?).await;
        }
        RunCommand::Runs { pipeline: Some(pipeline), run: Some(run), format } => {
            format.write(out, &find(client, &pipeline, &run).await?, show::run)?;
        }
        RunCommand::Runs { pipeline, format, .. } => {
            let path = pipeline.as_deref().map_or(vec!["runs"], |it| vec!["pipelines", it, "runs"]);
            let runs: Vec<Run> = client.get(&path).fetch().await?;
            format.list(
                out,
                &runs,
                show::HEADER,
                show::row,
                "there are no runs; start one with `caged pipeline run`",
            )?;
        }
        RunCommand::Cancel { pipeline, run } => {
            let run: Run =
                client.post(&["pipelines", &pipeline, "runs", &run, "cancel"]).fetch().await?;
            text::say(&format!("the run is {}", run.status));
        }
        RunCommand::Approve(answer) => decide(client, answer, "approve").await?,
        RunCommand::Reject(answer) => decide(client, answer, "reject").await?,
        RunCommand::Logs { which, stage } => logs(client, &which, stage, out).await?,
        RunCommand::Artifact { pipeline, run, name, output, force } => {
            let content = client.get(&["pipelines", &pipeline, "runs", &run, "artifacts", &name]);
            write_whole(&output, force, async |file| content.save(file).await).await?;
        }
        RunCommand::Prune { older_than } => {
            let count =
                client.delete(&["runs"]).query("older_than", older_than.as_secs()).fetch().await?;
            text::say(&format!("deleted {}", counted(count, "run")));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// How to answer each stage that waits for a person.
pub async fn waiting(client: &Client) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for status in [RunStatus::Paused, RunStatus::Running] {
        let runs: Vec<Run> = client.get(&["runs"]).query("status", status).fetch().await?;
        lines.extend(runs.iter().flat_map(show::questions));
    }
    Ok(lines)
}

async fn find(client: &Client, pipeline: &str, run: &str) -> Result<Run> {
    client.get(&["pipelines", pipeline, "runs", run]).fetch().await
}

async fn start(client: &Client, args: StartArgs, out: &mut impl Write) -> Result<ExitCode> {
    let StartArgs { repo, repo_secret, branch, commit, budget, .. } = args;
    let pipeline = match args.file {
        Some(file) => super::save(client, &file, true).await?.id,
        None => args.pipeline.unwrap_or_default(),
    };
    let (trigger, env) = (Some(args.trigger), args.env.into_iter().flatten().collect());
    let variables =
        args.state.into_iter().flatten().map(|(key, value)| (key, value.into())).collect();
    let input = RunInput { trigger, env, repo, repo_secret, branch, commit, variables, budget };
    let run: Run = client.post(&["pipelines", &pipeline, "runs"]).json(&input).fetch().await?;
    text::write_line(out, &run.id)?;
    out.flush()?;
    if args.wait { follow(client, run).await } else { Ok(ExitCode::SUCCESS) }
}

/// Leaving does not end the run.
async fn follow(client: &Client, mut run: Run) -> Result<ExitCode> {
    let mut told = vec![String::new(); run.stages.len()];
    loop {
        for (stage, told) in run.stages.iter().zip(&mut told) {
            let news = show::news(stage);
            if stage.status != StageStatus::Pending && news != *told {
                text::say(&news);
                *told = news;
            }
        }
        if run.status == RunStatus::Paused {
            show::questions(&run).for_each(|question| text::say(&question));
            return Ok(PAUSED.into());
        } else if run.status.is_over() {
            text::say(&show::verdict(&run));
            return Ok(u8::from(run.status != RunStatus::Succeeded).into());
        }
        tokio::time::sleep(POLL).await;
        run = find(client, &run.pipeline_id, &run.id).await?;
    }
}

async fn decide(client: &Client, answer: Answer, verb: &str) -> Result<()> {
    let run = find(client, &answer.pipeline, &answer.run).await?;
    let waits = run.stages.iter().filter(|stage| stage.status == StageStatus::Waiting);
    let stage = match (&answer.stage, &Vec::from_iter(waits.map(|stage| &*stage.name))[..]) {
        (Some(stage), _) => stage,
        (None, [only]) => *only,
        (None, []) => bail!("no stage waits for a person; {}", show::verdict(&run)),
        (None, several) => bail!("{} wait; name one with --stage", several.join(" and ")),
    };
    let request = in_stage(&run, stage, verb, |path| client.post(path));
    let run: Run = request.json(&Decide { reason: answer.reason }).fetch().await?;
    run.stages.iter().filter(|it| it.name == stage).for_each(|stage| text::say(&show::news(stage)));
    Ok(())
}

async fn logs(
    client: &Client,
    which: &Which,
    only: Option<String>,
    out: &mut impl Write,
) -> Result<()> {
    let run = find(client, &which.pipeline, &which.run).await?;
    let tried = run.stages.iter().filter(|stage| !stage.attempts.is_empty());
    for stage in only.map_or_else(|| tried.map(|it| it.name.clone()).collect(), |only| vec![only]) {
        let outputs: Vec<AttemptOutput> =
            in_stage(&run, &stage, "output", |path| client.get(path)).fetch().await?;
        for AttemptOutput { attempt, output } in outputs {
            text::write_line(out, &format!("{stage}, attempt {attempt}:"))?;
            text::write_quoted(out, &output)?;
        }
    }
    Ok(())
}

fn in_stage<'a>(
    run: &Run,
    stage: &str,
    last: &str,
    method: impl FnOnce(&[&str]) -> Request<'a>,
) -> Request<'a> {
    method(&["pipelines", &run.pipeline_id, "runs", &run.id, "stages", stage, last])
}
