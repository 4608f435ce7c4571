//! `caged sleep`, `wake`, `stop` and `destroy`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::{label, last_snapshot};
use crate::args::Target;
use crate::client::{Client, problem_code};
use crate::{project, text};

#[derive(Args)]
pub struct DestroyArgs {
    /// Sandboxes' ids or names
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Ask nothing, and pass over those that are gone already
    #[arg(long, short)]
    force: bool,
}

pub async fn sleep(client: &Client, target: &Target) -> Result<()> {
    let which = target.name(client).await?;
    change(client, &which, "pause", "paused", "is asleep until `caged wake`").await
}

pub async fn wake(client: &Client, target: &Target) -> Result<()> {
    let which = target.name(client).await?;
    change(client, &which, "resume", "running", "is running").await
}

pub async fn stop(client: &Client, which: &str) -> Result<()> {
    change(client, which, "stop", "stopped", "has stopped; `caged wake` starts it again").await
}

/// One that has the `goal` for its status already is left alone.
async fn change(
    client: &Client,
    which: &str,
    action: &str,
    goal: &str,
    outcome: &str,
) -> Result<()> {
    let sandbox = client.sandbox(which).await?;
    if sandbox.status != goal || sandbox.wakes_on_use {
        client.post(&["sandboxes", &sandbox.id, action]).send().await?;
    }
    text::say(&format!("{} {outcome}", label(&sandbox)));
    Ok(())
}

/// One that fails does not spare the others.
pub async fn destroy(client: &Client, args: &DestroyArgs) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for which in &args.ids {
        match destroy_one(client, which, args.force).await {
            Err(error) if args.force && problem_code(&error) == Some("not_found") => {}
            Err(error) => {
                text::report(&error);
                code = ExitCode::FAILURE;
            }
            Ok(()) => {}
        }
    }
    code
}

async fn destroy_one(client: &Client, which: &str, force: bool) -> Result<()> {
    let sandbox = client.sandbox(which).await?;
    if sandbox.status == "destroyed" && !sandbox.has_last_snapshot {
        text::say(&format!("{} was destroyed already", label(&sandbox)));
        return Ok(());
    }
    project::check_before_destroy(client, &sandbox, force).await?;
    last_snapshot::delete_files(client, &sandbox).await?;
    let name = label(&sandbox);
    if client.sandbox(&sandbox.id).await.is_ok_and(|left| left.has_last_snapshot) {
        text::say(&format!(
            "{name} is destroyed. It could not run for want of budget, so its disk is kept: \
             `caged pull {name}` reads that, and `caged destroy {name}` deletes it"
        ));
        return Ok(());
    }
    project::forget(&sandbox);
    text::say(&match sandbox.has_last_snapshot {
        true => format!("the last snapshot of {name} is deleted; its record is kept"),
        false => format!("{name} is destroyed; its record is kept"),
    });
    Ok(())
}
