//! `caged approvals`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use caged_api::{Approval, Decide};
use clap::{Args, Subcommand};
use serde_json::Value;

use crate::client::Client;
use crate::{pipeline, text};

const MAX_LISTED_CHARS: usize = 80;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct ApprovalsArgs {
    #[command(subcommand)]
    command: Option<ApprovalsCommand>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Subcommand)]
enum ApprovalsCommand {
    /// List the calls that wait, the oldest first
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Show all of a call's arguments
    Show {
        /// Its id, as the list shows it
        id: String,
    },
    /// Let a call run, once
    Approve(Answer),
    /// Refuse a call. The agent is told the reason
    Deny(Answer),
}

#[derive(Args)]
struct ListArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Answer {
    /// Its id, as the list shows it
    id: String,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

pub async fn approvals(client: &Client, args: ApprovalsArgs, out: &mut impl Write) -> Result<()> {
    let waiting = || client.get(&["approvals"]).fetch::<Vec<Approval>>();
    let (verb, Answer { id, reason }) =
        match args.command.unwrap_or(ApprovalsCommand::List(args.list)) {
            ApprovalsCommand::List(ListArgs { json: true }) => {
                return Ok(text::write_json(out, &waiting().await?)?);
            }
            ApprovalsCommand::List(_) => {
                pipeline::waiting(client).await?.iter().for_each(|stage| text::say(stage));
                let header = ["APPROVAL", "SANDBOX", "TOOL", "EXPIRES", "ARGUMENTS"];
                return Ok(text::write_list(
                    out,
                    header,
                    waiting().await?.into_iter().map(row),
                    "no call waits",
                )?);
            }
            ApprovalsCommand::Show { id } => {
                let found = waiting().await?.into_iter().find(|approval| approval.id == id);
                let missing =
                    || format!("no call waits as {id:?}; `caged approvals` lists those that do");
                return Ok(show(&found.with_context(missing)?, out)?);
            }
            ApprovalsCommand::Approve(answer) => ("approve", answer),
            ApprovalsCommand::Deny(answer) => ("deny", answer),
        };
    let decided: Approval =
        client.post(&["approvals", &id, verb]).json(&Decide { reason }).fetch().await?;
    text::say(&format!("{} in {} is {}", decided.tool, decided.sandbox_id, decided.status));
    Ok(())
}

fn row(approval: Approval) -> [String; 5] {
    let mut arguments = approval.arguments.to_string();
    if let Some((end, _)) = arguments.char_indices().nth(MAX_LISTED_CHARS) {
        arguments.replace_range(end.., " ... (cut: `caged approvals show` has all)");
    }
    [
        approval.id,
        approval.sandbox_id,
        approval.tool,
        text::local_time(&approval.expires_at),
        arguments,
    ]
}

/// Each line of an argument is marked, so that none can pass for one of ours.
fn show(approval: &Approval, out: &mut impl Write) -> io::Result<()> {
    let Approval { tool, sandbox_id, rule, expires_at, arguments, .. } = approval;
    let expiry = text::local_time(expires_at);
    text::write_line(out, &format!("{tool} in {sandbox_id}, held by {rule} until {expiry}"))?;
    for (name, value) in arguments.as_object().into_iter().flatten() {
        text::write_line(out, &format!("{name}:"))?;
        let value = if let Value::String(text) = value { text.clone() } else { value.to_string() };
        value.split('\n').try_for_each(|line| text::write_line(out, &format!("  | {line}")))?;
    }
    Ok(())
}
