//! The commands for a project: its file, and its work on the way in and out.

mod consent;
mod diff;
mod files;
mod guest;
mod mounts;
mod origin;
mod pull;
mod up;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use caged_api::narration::printable;
use clap::{Args, Subcommand};

pub use self::origin::{default_sandbox, forget, inherit};
pub use self::pull::check_before_destroy;
use self::up::UpArgs;
use crate::client::Client;
use crate::sandbox::label;
use crate::text;

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Create this project's sandbox and print its id; or run a command in one and pull its work
    Up(Box<UpArgs>),
    /// Write a .caged.yaml that suits this folder
    Init {
        /// Print the file's JSON Schema instead
        #[arg(long)]
        schema: bool,
    },
    /// Show what has changed in a sandbox since the project was copied in
    Diff {
        #[command(flatten)]
        sandbox: Latest,
        /// List only the files, and how much each has changed
        #[arg(long)]
        stat: bool,
    },
    /// Bring a sandbox's commits and uncommitted edits back as a branch
    Pull {
        #[command(flatten)]
        sandbox: Latest,
        /// The branch to make or move forward [default: caged/NAME]
        #[arg(long, short)]
        branch: Option<String>,
    },
    /// Merge your later commits into a sandbox
    Push(Latest),
}

#[derive(Args)]
pub struct Latest {
    /// A sandbox's id or name [default: this project's latest]
    id: Option<String>,
}

impl ProjectCommand {
    pub fn runs_a_command(&self) -> bool {
        matches!(self, Self::Up(args) if !args.command.is_empty())
    }
}

pub async fn dispatch(command: ProjectCommand, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        ProjectCommand::Up(args) => return up::up(&args, out).await,
        ProjectCommand::Init { schema: true } => write!(out, "{}", caged_project::SCHEMA)?,
        ProjectCommand::Init { schema: false } => init()?,
        ProjectCommand::Diff { sandbox, stat } => {
            sandbox.find().await?.reading(async |guest| diff::diff(guest, stat).await).await?;
        }
        ProjectCommand::Pull { sandbox, branch } => {
            if let Some(branch) = pull::pull(&sandbox.find().await?, branch).await?.branch {
                writeln!(out, "{}", printable(&branch))?;
            }
        }
        ProjectCommand::Push(sandbox) => push(&sandbox.find().await?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Latest {
    async fn find(&self) -> Result<guest::Guest> {
        let client = Client::connect().await?;
        let sandbox = match &self.id {
            Some(which) => client.sandbox(which).await?,
            None => origin::latest_sandbox(&client).await?,
        };
        if let Some(mount) = mounts::of_workspace(&sandbox.mounts) {
            bail!("{} works in the folder {} itself; use git there", label(&sandbox), mount.host);
        }
        Ok(guest::Guest::new(&client, sandbox))
    }
}

fn init() -> Result<()> {
    let file = caged_project::write_starter(&origin::current_folder()?)?;
    text::say(&format!("wrote {}; look it over, then run `caged up`", file.display()));
    Ok(())
}

async fn push(guest: &guest::Guest) -> Result<()> {
    let tree = origin::tree_of(guest).await?;
    let commits = guest.with_workspace(move |workspace| workspace.push(&tree)).await?;
    let name = label(&guest.sandbox);
    text::say(&match commits {
        0 => format!("{name} has all of your commits; uncommitted edits are not pushed"),
        1 => format!("merged 1 commit into {name}"),
        _ => format!("merged {commits} commits into {name}"),
    });
    Ok(())
}
