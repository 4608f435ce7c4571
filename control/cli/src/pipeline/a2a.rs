//! `caged a2a`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use caged_api::narration::dollars;
use caged_api::{A2aAgent, A2aAgentSettings, A2aToken};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::cost::{DECIMALS, budget};
use crate::text::{self, Format};

#[derive(Subcommand)]
pub enum A2aCommand {
    /// Publish pipelines as agents that any A2A client can call
    #[command(subcommand)]
    Agents(AgentsCommand),
}

#[derive(Subcommand)]
pub enum AgentsCommand {
    /// Publish a pipeline, and print the agent's address. Its tasks are your runs
    Create {
        /// A pipeline's id or name
        #[arg(required_unless_present = "file")]
        pipeline: Option<String>,
        /// The agent's settings, in YAML or JSON
        #[arg(long, short)]
        file: Option<PathBuf>,
        /// The budget of each task
        #[arg(long, value_name = "DOLLARS", value_parser = budget::parse)]
        max_cost_per_task: Option<f64>,
    },
    /// List the account's agents
    #[command(visible_alias = "ls")]
    List(Format),
    /// Describe an agent
    Get {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Print a new token that reaches only this agent. Its earlier one stops working
    Token(Which),
    /// Have an agent take new tasks
    Enable(Which),
    /// Have it take none
    Disable(Which),
    /// Delete an agent
    #[command(visible_alias = "rm")]
    Delete(Which),
}

#[derive(Args)]
pub struct Which {
    /// An agent's id or name
    agent: String,
}

pub async fn a2a(
    client: &Client,
    A2aCommand::Agents(command): A2aCommand,
    out: &mut impl Write,
) -> Result<()> {
    let enable = async |Which { agent }, enabled| {
        let settings = A2aAgentSettings { enabled: Some(enabled), ..Default::default() };
        client.put(&["a2a", "agents", &agent]).json(&settings).send().await
    };
    match command {
        AgentsCommand::Create { pipeline, file, max_cost_per_task } => {
            let read = file.as_deref().map(caged_project::read_document).transpose()?;
            let mut settings: A2aAgentSettings = read.unwrap_or_default();
            settings.pipeline_id = pipeline.or(settings.pipeline_id);
            settings.max_cost_per_task = max_cost_per_task.or(settings.max_cost_per_task);
            let A2aAgent { name, url, .. } =
                client.post(&["a2a", "agents"]).json(&settings).fetch().await?;
            text::say(&format!(
                "it answers while `caged serve` runs, at the address that `caged a2a agents list` \
                 then gives; `caged a2a agents token {name}` lets a caller in"
            ));
            text::write_line(out, &url)?;
        }
        AgentsCommand::List(format) => {
            let all: Vec<A2aAgent> = client.get(&["a2a", "agents"]).fetch().await?;
            let row = |it: &A2aAgent| [it.name.clone(), standing(it), it.url.clone()];
            let when_empty = "there are no agents; publish one with `caged a2a agents create`";
            format.list(out, &all, ["AGENT", "STATUS", "ADDRESS"], row, when_empty)?;
        }
        AgentsCommand::Get { which, format } => {
            format.write(
                out,
                &client.get(&["a2a", "agents", &which.agent]).fetch().await?,
                show,
            )?;
        }
        AgentsCommand::Token(Which { agent }) => {
            let A2aToken { token } =
                client.post(&["a2a", "agents", &agent, "token"]).fetch().await?;
            text::write_line(out, &token)?;
        }
        AgentsCommand::Enable(which) => enable(which, true).await?,
        AgentsCommand::Disable(which) => enable(which, false).await?,
        AgentsCommand::Delete(Which { agent }) => {
            client.delete(&["a2a", "agents", &agent]).send().await?
        }
    }
    Ok(())
}

fn standing(agent: &A2aAgent) -> String {
    let state = if agent.enabled { "enabled" } else { "disabled" };
    format!("{state}, {}", if agent.public { "public" } else { "private" })
}

fn show(out: &mut impl Write, agent: &A2aAgent) -> io::Result<()> {
    text::write_fields(
        out,
        [
            ("agent", Some(agent.name.clone())),
            ("address", Some(agent.url.clone())),
            ("status", Some(standing(agent))),
            ("pipeline", Some(agent.pipeline_id.clone())),
            ("about", Some(agent.description.clone())),
            (
                "each task",
                agent.max_cost_per_task.map(|most| format!("up to {}", dollars(most, DECIMALS))),
            ),
            ("rate", Some(format!("up to {} tasks a minute", agent.rate_limit_rpm))),
        ],
    )
}
