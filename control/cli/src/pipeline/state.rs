//! `caged pipeline state`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use caged_api::{SetState, StateEntry};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::text::{self, Format};

#[derive(Subcommand)]
pub enum StateCommand {
    /// List a run's keys
    #[command(visible_alias = "ls")]
    List {
        /// A pipeline's id or name
        pipeline: String,
        /// A run's id, or last
        run: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a value
    Get {
        #[command(flatten)]
        key: Key,
        #[command(flatten)]
        format: Format,
    },
    /// Set a value, for the stages that start from now on
    Set {
        #[command(flatten)]
        key: Key,
        /// Text or, with --type json, JSON
        #[arg(
            required_unless_present = "file",
            conflicts_with = "file",
            allow_hyphen_values = true
        )]
        value: Option<String>,
        /// A file that holds it
        #[arg(long, short)]
        file: Option<PathBuf>,
        /// What it is [default: string]
        #[arg(long = "type", value_parser = ["string", "json", "file", "patch", "artifact"])]
        kind: Option<String>,
        /// A label for it
        #[arg(long)]
        mime_type: Option<String>,
        /// How long it lasts, as in 90 or 2h [default: as long as the run]
        #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
        ttl: Option<Duration>,
        /// Who to name as its author [default: you]
        #[arg(long, value_name = "NAME")]
        created_by: Option<String>,
    },
    /// Remove a value
    #[command(visible_alias = "rm")]
    Delete {
        #[command(flatten)]
        key: Key,
        /// Other clients ask first without this
        #[arg(long, hide = true)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Key {
    /// A pipeline's id or name
    pipeline: String,
    /// A run's id, or last
    run: String,
    /// The value's key
    key: String,
}

impl Key {
    fn path(&self) -> [&str; 6] {
        ["pipelines", &self.pipeline, "runs", &self.run, "state", &self.key]
    }
}

pub async fn state(client: &Client, command: StateCommand, out: &mut impl Write) -> Result<()> {
    match command {
        StateCommand::List { pipeline, run, format } => {
            let all: Vec<StateEntry> =
                client.get(&["pipelines", &pipeline, "runs", &run, "state"]).fetch().await?;
            let row = |it: &StateEntry| {
                [
                    it.key.clone(),
                    it.kind.clone(),
                    it.created_by.clone(),
                    format!("{:.60}", it.value.to_string()),
                ]
            };
            format.list(
                out,
                &all,
                ["KEY", "TYPE", "BY", "VALUE"],
                row,
                "the run's state is empty",
            )?;
        }
        StateCommand::Get { key, format } => {
            let entry: StateEntry = client.get(&key.path()).fetch().await?;
            format.write(out, &entry, |out, entry| match entry.value.as_str() {
                Some(value) => value.lines().try_for_each(|line| text::write_line(out, line)),
                None => text::write_json(out, &entry.value),
            })?;
        }
        StateCommand::Set { key, value, file, kind, mime_type, ttl, created_by } => {
            let read = |file: PathBuf| {
                fs::read_to_string(&file)
                    .with_context(|| format!("cannot read {} as text", file.display()))
            };
            let text = value.or(file.map(read).transpose()?).unwrap_or_default();
            let value = match kind.as_deref() {
                Some("json") => {
                    text.trim_start_matches('\u{feff}').parse().context("the value is not JSON")?
                }
                _ => text.into(),
            };
            let ttl_seconds = ttl.map(|ttl| ttl.as_secs().max(1));
            client
                .put(&key.path())
                .json(&SetState { value, kind, mime_type, created_by, ttl_seconds })
                .send()
                .await?;
        }
        StateCommand::Delete { key, force: _ } => client.delete(&key.path()).send().await?,
    }
    Ok(())
}
