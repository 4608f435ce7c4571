//! `caged pipeline`.

mod a2a;
mod runs;
mod state;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use caged_api::narration::counted;
use caged_api::{Pipeline, PipelineDefinition};
use clap::Subcommand;

pub use self::a2a::{A2aCommand, a2a};
use self::runs::RunCommand;
pub use self::runs::waiting;
use self::state::StateCommand;
use crate::client::{Client, problem_code};
use crate::text::{self, Format};

#[derive(Subcommand)]
pub enum PipelineCommand {
    /// Check a pipeline's file, save it and print its id
    Create {
        /// YAML or JSON, or - for standard input
        #[arg(long, short)]
        file: PathBuf,
        /// If the name is taken, give that pipeline its next version
        #[arg(long)]
        replace: bool,
    },
    /// List the account's pipelines
    #[command(visible_alias = "ls")]
    List(Format),
    /// Describe a pipeline
    #[command(visible_alias = "show")]
    Get {
        /// Its id or name
        pipeline: String,
        #[command(flatten)]
        format: Format,
    },
    /// Archive a pipeline. Its runs go on, and stay under its id
    #[command(visible_alias = "rm")]
    Delete {
        /// Its id or name
        pipeline: String,
        /// Other clients ask first without this
        #[arg(long, hide = true)]
        force: bool,
    },
    #[command(flatten)]
    Run(RunCommand),
    /// Read and write the values that a run's stages share
    #[command(subcommand)]
    State(StateCommand),
}

pub async fn pipeline(
    client: &Client,
    command: PipelineCommand,
    out: &mut impl Write,
) -> Result<ExitCode> {
    match command {
        PipelineCommand::Run(command) => return runs::dispatch(client, command, out).await,
        PipelineCommand::State(command) => state::state(client, command, out).await?,
        PipelineCommand::Create { file, replace } => {
            text::write_line(out, &save(client, &file, replace).await?.id)?;
        }
        PipelineCommand::List(format) => {
            let all: Vec<Pipeline> = client.get(&["pipelines"]).fetch().await?;
            let row = |it: &Pipeline| {
                let (version, stages) = (it.version.to_string(), it.stages.len().to_string());
                [it.id.clone(), it.name.clone(), version, stages, text::local_time(&it.updated_at)]
            };
            let header = ["PIPELINE", "NAME", "VERSION", "STAGES", "CHANGED"];
            let when_empty =
                "there are no pipelines; save one with `caged pipeline create -f FILE`";
            format.list(out, &all, header, row, when_empty)?;
        }
        PipelineCommand::Get { pipeline, format } => {
            format.write(out, &client.get(&["pipelines", &pipeline]).fetch().await?, show)?;
        }
        PipelineCommand::Delete { pipeline, force: _ } => {
            client.delete(&["pipelines", &pipeline]).send().await?;
            text::say(&format!("{pipeline} is archived"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn save(client: &Client, file: &Path, replace: bool) -> Result<Pipeline> {
    let definition: PipelineDefinition = caged_project::read_document(file)?;
    let saved = match client.post(&["pipelines"]).json(&definition).fetch::<Pipeline>().await {
        Err(error) if replace && problem_code(&error) == Some("wrong_state") => {
            client.put(&["pipelines", &definition.name]).json(&definition).fetch().await
        }
        saved => saved,
    };
    let saved = saved.with_context(|| format!("{} is refused", file.display()))?;
    let stages = counted(saved.stages.len() as u64, "stage");
    text::say(&format!("{} is at version {}, with {stages}", saved.name, saved.version));
    Ok(saved)
}

fn show(out: &mut impl Write, pipeline: &Pipeline) -> std::io::Result<()> {
    let Pipeline { id, name, version, status, description, stages, .. } = pipeline;
    text::write_line(out, &format!("{name} ({id}), version {version}, {status}"))?;
    description.iter().try_for_each(|description| text::write_line(out, description))?;
    let rows = stages.iter().map(|stage| {
        let after = Some(stage.depends_on.join(", ")).filter(|after| !after.is_empty());
        let does = stage.description.as_ref().or(stage.command.as_ref());
        let does = does.and_then(|text| text.lines().next()).map(|line| format!("{line:.60}"));
        [stage.name.clone(), stage.kind.to_string(), text::or_dash(after), text::or_dash(does)]
    });
    text::write_list(out, ["STAGE", "TYPE", "AFTER", "DOES"], rows, "it has no stages")
}
