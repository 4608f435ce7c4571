//! `caged run`: a new sandbox, to keep or for one command.

mod attached;
pub mod exec;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use caged_api::CreateSandbox;
use clap::Args;

pub use self::attached::{CAGED_FAILED, Outcome, attached, command};
use crate::client::{Client, problem_code};
use crate::cost::budget;
use crate::progress::ProgressLine;
use crate::record::{self, Pages, Receipt};
use crate::sandbox::{self, SandboxFlags, last_snapshot};
use crate::text;

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    sandbox: SandboxFlags,
    /// Kill the command after this long, as in 90 or 5m, and exit with 124
    #[arg(long, value_name = "TIME", value_parser = caged_notation::duration, requires = "command")]
    time_limit: Option<Duration>,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

pub async fn run(args: &RunArgs, out: &mut impl Write) -> Result<ExitCode> {
    let mut request = CreateSandbox { ephemeral: !args.command.is_empty(), ..Default::default() };
    args.sandbox.lay_over(&mut request)?;
    let client = Client::connect().await?;
    let (sandbox, _lease) = sandbox::create(&client, &request, &ProgressLine::default()).await?;
    if request.ephemeral {
        let command = command(&args.command, args.time_limit);
        let outcome = attached(&client, &sandbox.id, command, None).await;
        return conclude(&client, &sandbox.id, outcome, LastSnapshot::Keep).await;
    }
    text::write_line(out, &sandbox.id)?;
    Ok(ExitCode::SUCCESS)
}

/// What becomes of a one-shot run's files, if its budget has destroyed it.
#[derive(Clone, Copy, PartialEq)]
pub enum LastSnapshot {
    Keep,
    Delete,
}

/// Destroys the sandbox of a one-shot run, prints its receipt, and ends as the command did.
pub async fn conclude(
    client: &Client,
    sandbox: &str,
    outcome: Outcome,
    last_snapshot: LastSnapshot,
) -> Result<ExitCode> {
    match close(client, sandbox, last_snapshot).await {
        Ok((receipt, refusals)) => {
            if outcome.has_run() && receipt.status == "failed" {
                text::say("the sandbox failed after its command; `caged replay` says why");
            }
            refusals.inspect(|refusals| text::say(refusals));
            // The command's exit code matters more than a closed standard error.
            let _ = receipt.write(&mut io::stderr());
        }
        // The cause was told already.
        Err(_) if !outcome.has_run() => {}
        Err(error) => return Err(error),
    }
    Ok(outcome.finish())
}

async fn close(
    client: &Client,
    sandbox: &str,
    last_snapshot: LastSnapshot,
) -> Result<(Receipt, Option<String>)> {
    let end = async {
        let ended = budget::settled(client, sandbox).await?;
        if ended.has_last_snapshot || ended.over_budget {
            let why = ended.status_reason.as_deref().unwrap_or_default();
            text::say(&format!("the run is over: {why}"));
        }
        if ended.has_last_snapshot && last_snapshot == LastSnapshot::Keep {
            text::say(&format!(
                "its files are kept for `caged pull {sandbox}` or `caged cp`, until `caged destroy`"
            ));
            return Ok(());
        }
        last_snapshot::delete_files(client, &ended).await
    };
    match end.await {
        // Someone else has destroyed it.
        Err(error) if matches!(problem_code(&error), Some("wrong_state" | "not_found")) => {}
        destroyed => destroyed?,
    }
    let receipt = client.get(&["sessions", sandbox, "receipt"]).fetch().await?;
    Ok((receipt, refusals(client, sandbox).await?))
}

/// Sums up what the network refused. Most tools say only that a connection failed.
async fn refusals(client: &Client, sandbox: &str) -> Result<Option<String>> {
    let (mut first, mut count) = (None, 0u64);
    for session in record::sessions_of(client, sandbox).await? {
        let mut pages = Pages::new(client, &session.id).only("network");
        while let Some(events) = pages.next().await? {
            // A refused lookup is followed by a refused connection, which says more.
            for data in events.iter().map(|event| &event.data) {
                if data["allowed"] == false && data["protocol"] != "dns" {
                    first = first.or_else(|| data["reason"].as_str().map(str::to_owned));
                    count += 1;
                }
            }
        }
    }
    let others = if count > 1 {
        format!(" ({count} refusals; `caged replay` lists them)")
    } else {
        String::new()
    };
    Ok(first.map(|first| format!("the network refused: {first}{others}")))
}
