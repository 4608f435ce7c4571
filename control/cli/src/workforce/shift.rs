//! `caged shift`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use caged_api::narration::dollars;
use caged_api::{Approval, Shift, ShiftStatus, StartShift, StartedShift};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::cost::DECIMALS;
use crate::progress::ProgressLine;
use crate::sandbox::{self, SandboxFlags};
use crate::text::{self, Format};

const POLL: Duration = Duration::from_millis(250);

#[derive(Subcommand)]
pub enum ShiftCommand {
    /// Have a persona work in a new sandbox, and print the shift's id
    Start(Box<StartArgs>),
    /// List shifts, the newest first
    #[command(visible_alias = "ls")]
    List {
        /// Only this persona's
        persona: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Describe a shift, with what its harness has printed
    Show {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        format: Format,
    },
    /// Follow a shift to its end, and print its harness's answer. Exit with 1 unless it completes
    Wait(Which),
    /// Revoke a shift's credential, and stop its sandbox
    End {
        /// A shift's id, its sandbox's, or last
        shift: String,
    },
}

#[derive(Args)]
pub struct StartArgs {
    /// A persona's id or name
    persona: String,
    /// What its harness is to do. Without it, the credential is printed for an agent outside
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    task: Option<String>,
    /// How long it lasts at most, as in 30m [default: 8h]
    #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
    expires: Option<Duration>,
    /// Follow it, as `caged shift wait` does
    #[arg(long, conflicts_with = "json")]
    wait: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "Its sandbox, over the harness's settings")]
    sandbox: SandboxFlags,
}

#[derive(Args)]
pub struct Which {
    /// A shift's id, or its sandbox's
    #[arg(default_value = "last")]
    shift: String,
}

pub async fn shift(
    client: &Client,
    command: ShiftCommand,
    out: &mut impl Write,
) -> Result<ExitCode> {
    match command {
        ShiftCommand::Start(args) => return start(client, *args, out).await,
        ShiftCommand::Wait(Which { shift }) => {
            return follow(client, find(client, &shift).await?, out).await;
        }
        ShiftCommand::List { persona, format } => {
            let all: Vec<Shift> = client.get(&["shifts"]).query("persona", persona).fetch().await?;
            let row = |it: &Shift| {
                let task = it.task.as_ref().and_then(|task| task.lines().next());
                [
                    it.id.clone(),
                    it.sandbox_id.clone(),
                    it.status.to_string(),
                    text::or_dash(it.cost.map(|cost| dollars(cost, 4))),
                    text::local_time(&it.started_at),
                    text::or_dash(task.map(|task| format!("{task:.50}"))),
                ]
            };
            let header = ["SHIFT", "SANDBOX", "STATUS", "COST", "STARTED", "TASK"];
            format.list(
                out,
                &all,
                header,
                row,
                "there are no shifts; start one with `caged shift start`",
            )?;
        }
        ShiftCommand::Show { which, format } => {
            format.write(out, &find(client, &which.shift).await?, show)?
        }
        ShiftCommand::End { shift } => {
            text::say(&farewell(&client.post(&["shifts", &shift, "end"]).fetch().await?));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn find(client: &Client, which: &str) -> Result<Shift> {
    client.get(&["shifts", which]).fetch().await
}

async fn start(client: &Client, args: StartArgs, out: &mut impl Write) -> Result<ExitCode> {
    let expires_in = args.expires.map(|time| time.as_secs());
    let mut request = StartShift { task: args.task, expires_in, ..StartShift::default() };
    args.sandbox.lay_over(&mut request.sandbox)?;
    sandbox::check_paths(client, &request.sandbox)?;
    let start = client.post(&["personas", &args.persona, "shifts"]).json(&request);
    let started: StartedShift = start.watch(&ProgressLine::default()).await?;
    started.shift.notices.iter().for_each(|notice| text::say(notice));
    args.format.write(out, &started, |out, StartedShift { shift, credential }| {
        if shift.task.is_some() {
            return text::write_line(out, &shift.id);
        }
        let own = [("shift", &shift.id), ("key", &credential.key), ("mcp", &credential.mcp_url)];
        let models = credential.llm_base_urls.iter().map(|(name, url)| (&**name, url));
        text::write_fields(
            out,
            own.into_iter().chain(models).map(|(name, it)| (name, Some(it.clone()))),
        )
    })?;
    out.flush()?;
    if args.wait { follow(client, started.shift, out).await } else { Ok(ExitCode::SUCCESS) }
}

/// Leaving does not end the shift.
async fn follow(client: &Client, mut shift: Shift, out: &mut impl Write) -> Result<ExitCode> {
    let mut told = HashSet::new();
    while shift.status == ShiftStatus::Active {
        for Approval { id, sandbox_id, tool, .. } in
            client.get(&["approvals"]).fetch::<Vec<_>>().await?
        {
            if sandbox_id == shift.sandbox_id && told.insert(id.clone()) {
                text::say(&format!("{tool} waits for a person: `caged approvals show {id}`"));
            }
        }
        tokio::time::sleep(POLL).await;
        shift = find(client, &shift.id).await?;
    }
    shift
        .output
        .iter()
        .flat_map(|it| it.lines())
        .try_for_each(|line| text::write_line(out, line))?;
    out.flush()?;
    text::say(&farewell(&shift));
    Ok(u8::from(shift.status != ShiftStatus::Completed).into())
}

fn describe_status(shift: &Shift) -> String {
    let reason = shift.reason.as_ref().map(|reason| format!(" ({reason})"));
    format!("{}{}", shift.status, reason.unwrap_or_default())
}

fn farewell(shift: &Shift) -> String {
    let cost =
        shift.cost.map(|cost| format!(", at {}", dollars(cost, DECIMALS))).unwrap_or_default();
    format!(
        "shift {}{cost}; `caged status {}` shows its sandbox",
        describe_status(shift),
        shift.sandbox_id
    )
}

fn show(out: &mut impl Write, shift: &Shift) -> io::Result<()> {
    let fields = [
        ("shift", Some(shift.id.clone())),
        ("persona", Some(shift.persona_id.clone())),
        ("status", Some(describe_status(shift))),
        ("sandbox", Some(shift.sandbox_id.clone())),
        ("session", shift.session_id.clone()),
        ("tier", Some(shift.autonomy.clone())),
        ("task", shift.task.clone()),
        ("cost", shift.cost.map(|cost| dollars(cost, DECIMALS))),
        ("trust", shift.trust_score.map(|score| score.to_string())),
        ("started", Some(text::local_time(&shift.started_at))),
        match &shift.ended_at {
            Some(time) => ("ended", Some(text::local_time(time))),
            None => ("expires", Some(text::local_time(&shift.expires_at))),
        },
    ];
    let notices = shift.notices.iter().map(|notice| ("notice", Some(notice.clone())));
    text::write_fields(out, fields.into_iter().chain(notices))?;
    text::write_quoted(out, shift.output.as_deref().unwrap_or_default())
}
