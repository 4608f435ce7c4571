//! `caged fork`.

use std::io::Write;

use anyhow::{Result, bail};
use caged_api::{CreateSandbox, Fork, Rewind, Sandbox, Snapshot};
use clap::Args;

use crate::args::Target;
use crate::client::{Client, problem_code};
use crate::cost::budget;
use crate::progress::ProgressLine;
use crate::{project, text};

#[derive(Args)]
pub struct ForkArgs {
    /// A sandbox's id or name; with --at, a session will do [default: this project's latest, else last]
    id: Option<String>,
    /// How many copies, from 1 to 64
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1, value_parser = count)]
    count: u32,
    /// Start from the checkpoint at or before this event, as `caged replay` numbers them
    #[arg(long, value_name = "SEQUENCE", value_parser = sequence)]
    at: Option<u64>,
    /// With --at, a name for the new sandbox
    #[arg(long, requires = "at", conflicts_with = "count")]
    name: Option<String>,
    /// With --at, a budget of its own [default: a share of what is left of the old one's]
    #[arg(long, value_name = "DOLLARS", requires = "at", value_parser = budget::parse)]
    budget: Option<f64>,
    /// With --at, leave out the checkpoint's memory
    #[arg(long, requires = "at")]
    files_only: bool,
}

fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|count| (1..=64).contains(count)).ok_or("give a number from 1 to 64")
}

/// Replays write `#12` for an event.
fn sequence(text: &str) -> Result<u64, &'static str> {
    text.trim_start_matches('#').parse().map_err(|_| "give an event's number, from `caged replay`")
}

pub async fn fork(client: &Client, args: ForkArgs, out: &mut impl Write) -> Result<()> {
    let ForkArgs { id, count, at, name, budget, files_only } = args;
    let which = Target { id }.name(client).await?;
    let Some(sequence) = at else { return copy(client, &which, count, out).await };
    let settings = CreateSandbox { name, budget, files_only, ..CreateSandbox::default() };
    rewind(client, &which, &Rewind { sequence, settings }, count, out).await
}

async fn copy(client: &Client, which: &str, count: u32, out: &mut impl Write) -> Result<()> {
    let parent = match client.sandbox(which).await {
        Err(error)
            if problem_code(&error) == Some("not_found") && is_session(client, which).await =>
        {
            bail!("{which} is a session; choose one of its events with --at")
        }
        parent => parent?,
    };
    let request =
        client.post(&["sandboxes", &parent.id, "fork"]).json(&Fork { count: Some(count) });
    let forks: Vec<Sandbox> = request.watch(&ProgressLine::default()).await?;
    // They all have the same.
    forks.first().inspect(|fork| text::notify(&fork.notices));
    for fork in &forks {
        project::inherit(&parent.id, fork);
        text::write_line(out, &fork.id)?;
    }
    Ok(())
}

async fn is_session(client: &Client, which: &str) -> bool {
    client.get(&["sessions", which]).send().await.is_ok()
}

async fn rewind(
    client: &Client,
    which: &str,
    request: &Rewind,
    count: u32,
    out: &mut impl Write,
) -> Result<()> {
    // `last` would come to mean the first copy.
    let session: caged_api::Session = client.get(&["sessions", which]).fetch().await?;
    for made in 0..count {
        let post = client.post(&["sessions", &session.id, "fork"]).json(request);
        let fork: Sandbox = post.watch(&ProgressLine::default()).await?;
        project::inherit(&session.sandbox_id, &fork);
        text::write_line(out, &fork.id)?;
        out.flush()?;
        if let (0, Some(checkpoint)) = (made, &fork.forked_from) {
            let checkpoint = super::find(client, checkpoint).await?;
            text::say(&describe(&checkpoint, request.settings.files_only));
            text::notify(&fork.notices);
        }
    }
    Ok(())
}

fn describe(checkpoint: &Snapshot, files_only: bool) -> String {
    let Snapshot { id, trigger, session_id, sequence, has_memory, .. } = checkpoint;
    let kind = if trigger == "checkpoint" { "checkpoint" } else { "snapshot" };
    let holds = if *has_memory && !files_only { "files and processes" } else { "files" };
    let when = sequence.zip(session_id.as_ref());
    let when =
        when.map(|(sequence, session)| format!(", taken after event {sequence} of {session}"));
    format!("it has the {holds} of the {kind} {id}{}", when.unwrap_or_default())
}
