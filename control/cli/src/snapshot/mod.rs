//! `caged snapshot`.

pub mod archive;
pub mod fork;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use caged_api::{CreateSnapshot, Restore, Sandbox, Snapshot};
use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use self::archive::{DownloadArgs, ImportArgs};
use crate::args::Target;
use crate::client::{Client, problem_code};
use crate::{sandbox, text};

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Save a sandbox's files, and print the snapshot's id
    Create(CreateArgs),
    /// List snapshots, the newest first
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Make a running sandbox's files those of a snapshot
    Restore {
        /// A snapshot's id or name
        snapshot: String,
        /// The sandbox whose files it replaces [default: the one that it was taken of]
        sandbox: Option<String>,
    },
    /// Save a snapshot's files as a .tar.gz, and print that file's name
    Download(DownloadArgs),
    /// Make a snapshot of an archive, and print its id
    Import(ImportArgs),
    /// Delete snapshots. Whatever was made of them goes on
    #[command(alias = "delete")]
    Rm {
        /// Their ids or names
        #[arg(required = true, value_name = "SNAPSHOT")]
        snapshots: Vec<String>,
    },
}

#[derive(Args)]
pub struct CreateArgs {
    #[command(flatten)]
    sandbox: Target,
    /// A name that works wherever the snapshot's id does
    #[arg(long)]
    name: Option<String>,
    /// A note for listings
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Also save a microVM's memory, and so its processes
    #[arg(long)]
    memory: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct ListArgs {
    /// Only this sandbox's. With --checkpoints, a session will do
    sandbox: Option<String>,
    /// List the checkpoints of its calls to models instead
    #[arg(long)]
    checkpoints: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn snapshot(
    client: &Client,
    command: SnapshotCommand,
    out: &mut impl Write,
) -> Result<ExitCode> {
    use SnapshotCommand::*;
    match command {
        Create(args) => create(client, args, out).await?,
        List(args) => list(client, args, out).await?,
        Restore { snapshot, sandbox } => restore(client, &snapshot, sandbox).await?,
        Download(args) => archive::download(client, args, out).await?,
        Import(args) => archive::import(client, args, out).await?,
        Rm { snapshots } => return Ok(remove(client, &snapshots).await),
    }
    Ok(ExitCode::SUCCESS)
}

/// Looks a snapshot up by its id, its name or `last`.
pub async fn find(client: &Client, which: &str) -> Result<Snapshot> {
    client.get(&["snapshots", which]).fetch().await
}

/// What a person calls it.
fn label(snapshot: &Snapshot) -> &str {
    if snapshot.name.is_empty() { &snapshot.id } else { &snapshot.name }
}

fn print_new(snapshot: &Snapshot, json: bool, out: &mut impl Write) -> Result<()> {
    Ok(if json { text::write_json(out, snapshot) } else { text::write_line(out, &snapshot.id) }?)
}

/// A last snapshot is a whole disk, and not one of these.
fn about_last_snapshot(sandbox: &Sandbox) -> String {
    let name = sandbox::label(sandbox);
    format!(
        "the budget of {name} destroyed it, and kept its disk as a last snapshot, which only \
         `caged pull {name}` and `caged cp` read"
    )
}

async fn create(client: &Client, args: CreateArgs, out: &mut impl Write) -> Result<()> {
    let CreateArgs { sandbox, name, description, memory, json } = args;
    let sandbox = client.sandbox(&sandbox.name(client).await?).await?;
    ensure!(!sandbox.has_last_snapshot, about_last_snapshot(&sandbox));
    let request = client.post(&["sandboxes", &sandbox.id, "snapshots"]);
    let made = request.json(&CreateSnapshot { name, description, memory }).fetch().await?;
    if !sandbox.mounts.is_empty() {
        text::say("what is in its mounts is not in the snapshot");
    }
    print_new(&made, json, out)
}

async fn list(client: &Client, args: ListArgs, out: &mut impl Write) -> Result<()> {
    let ListArgs { sandbox, checkpoints, json } = args;
    let request = match sandbox {
        id if checkpoints => {
            client.get(&["sessions", &Target { id }.name(client).await?, "checkpoints"])
        }
        Some(which) => {
            let sandbox = client.sandbox(&which).await?;
            if sandbox.has_last_snapshot {
                text::say(&about_last_snapshot(&sandbox));
            }
            client.get(&["sandboxes", &sandbox.id, "snapshots"])
        }
        None => client.get(&["snapshots"]),
    };
    let found: Vec<Snapshot> = request.fetch().await?;
    Ok(match (json, checkpoints) {
        (true, _) => text::write_json(out, &found),
        (_, true) => write_checkpoints(found, out),
        (_, false) => write_snapshots(found, out),
    }?)
}

fn write_snapshots(snapshots: Vec<Snapshot>, out: &mut impl Write) -> std::io::Result<()> {
    let header =
        ["SNAPSHOT", "NAME", "SANDBOX", "TRIGGER", "HOLDS", "SIZE", "CREATED", "DESCRIPTION"];
    let rows = snapshots.into_iter().map(|it| {
        let [holds, size, created] = contents(&it);
        let name = text::or_dash(Some(it.name).filter(|name| !name.is_empty()));
        [
            it.id,
            name,
            text::or_dash(it.sandbox_id),
            it.trigger,
            holds,
            size,
            created,
            it.description,
        ]
    });
    text::write_list(out, header, rows, "there are no snapshots; `caged snapshot create` takes one")
}

fn write_checkpoints(checkpoints: Vec<Snapshot>, out: &mut impl Write) -> std::io::Result<()> {
    let header = ["CHECKPOINT", "SESSION", "AFTER EVENT", "HOLDS", "SIZE", "CREATED"];
    let rows = checkpoints.into_iter().map(|it| {
        let [holds, size, created] = contents(&it);
        let sequence = text::or_dash(it.sequence.map(|sequence| sequence.to_string()));
        [it.id, text::or_dash(it.session_id), sequence, holds, size, created]
    });
    let when_empty = "there are no checkpoints; one is taken before each call to a model";
    text::write_list(out, header, rows, when_empty)
}

fn contents(snapshot: &Snapshot) -> [String; 3] {
    let holds = if snapshot.has_memory { "files, memory" } else { "files" };
    let size = HumanBytes(snapshot.size_bytes).to_string();
    [holds.into(), size, text::local_time(&snapshot.created_at)]
}

async fn restore(client: &Client, which: &str, into: Option<String>) -> Result<()> {
    let snapshot = find(client, which).await?;
    let (id, name) = (&snapshot.id, label(&snapshot));
    let others = format!("name another, or make one with `caged run --from-snapshot {id}`");
    let target = match (into, &snapshot.sandbox_id) {
        (Some(into), _) => client.sandbox(&into).await?,
        (None, None) => anyhow::bail!("{name} was imported, so it has no sandbox; {others}"),
        (None, Some(own)) => match client.sandbox(own).await {
            Ok(own) if own.status != "destroyed" => own,
            Err(error) if problem_code(&error) != Some("not_found") => return Err(error),
            _ => anyhow::bail!("the sandbox of {name} is destroyed; {others}"),
        },
    };
    let request = Restore { target_sandbox_id: Some(target.id.clone()), sandbox_id: None };
    client.post(&["snapshots", id, "restore"]).json(&request).send().await?;
    text::say(&format!("{} has the files of {name}", sandbox::label(&target)));
    if snapshot.has_memory {
        text::say(&format!("for its processes too, use `caged run --from-snapshot {id}`"));
    }
    Ok(())
}

/// One that fails does not spare the others.
async fn remove(client: &Client, snapshots: &[String]) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for which in snapshots {
        if let Err(error) = client.delete(&["snapshots", which]).send().await {
            text::report(&error);
            code = ExitCode::FAILURE;
        }
    }
    code
}
