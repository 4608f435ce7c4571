//! The commands. Each one's own flags are beside its code.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::alerts::AlertsArgs;
use crate::client::Client;
use crate::connect::ConnectArgs;
use crate::copy::CopyArgs;
use crate::cost::budget::BudgetArgs;
use crate::cost::estimate::EstimateArgs;
use crate::cost::usage::UsageArgs;
use crate::dashboard::DashboardArgs;
use crate::forward::ForwardArgs;
use crate::gate::{ApprovalsArgs, AutonomyArgs, McpArgs, PolicyCommand};
use crate::images::{ImageCommand, PruneArgs};
use crate::keys::KeysCommand;
use crate::login::LoginArgs;
use crate::pipeline::{A2aCommand, PipelineCommand};
use crate::ports::PortsArgs;
use crate::project::{self, ProjectCommand};
use crate::record::export::ExportArgs;
use crate::record::logs::LogsArgs;
use crate::record::receipt::{ReceiptArgs, VerifyArgs};
use crate::record::replay::ReplayArgs;
use crate::record::sessions::SessionsArgs;
use crate::run::RunArgs;
use crate::run::exec::ExecArgs;
use crate::sandbox::allow::AllowArgs;
use crate::sandbox::lifecycle::DestroyArgs;
use crate::sandbox::list::{ListArgs, StatusArgs};
use crate::secrets::SecretsCommand;
use crate::snapshot::SnapshotCommand;
use crate::snapshot::fork::ForkArgs;
use crate::workforce::{PersonaCommand, RoleCommand, ShiftCommand};

/// Runs commands in a sandbox, and keeps a signed record of what they did.
#[derive(Parser)]
#[command(name = "caged", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Client(ClientCommand),
    #[cfg(feature = "host")]
    #[command(flatten)]
    Host(crate::host::HostCommand),
}

#[derive(Subcommand)]
pub enum ClientCommand {
    #[command(flatten)]
    Project(ProjectCommand),
    #[command(flatten)]
    Sandbox(SandboxCommand),
    /// The commands for sandboxes, as Caged's other clients spell them
    #[command(subcommand, hide = true)]
    Sandboxes(SandboxCommand),
    /// Save sandboxes, and bring their files back
    #[command(subcommand, alias = "snapshots")]
    Snapshot(SnapshotCommand),
    /// Copy a sandbox as it runs, or as it was at an event, and print the copies' ids
    Fork(ForkArgs),
    /// Copy a file or a folder into a sandbox, or out of one
    Cp(CopyArgs),
    /// List the ports that a sandbox listens on, with their previews
    Ports(PortsArgs),
    /// Reach a sandbox's ports from this machine
    Forward(ForwardArgs),
    /// Change which hosts a sandbox may reach
    Allow(AllowArgs),
    /// Serve a sandbox's tools to an MCP client, on standard input and output
    Mcp(Box<McpArgs>),
    /// List the calls to tools that wait for a person, and answer them
    Approvals(ApprovalsArgs),
    /// Show or change how much a sandbox's tools do without asking
    Autonomy(AutonomyArgs),
    /// Show or change the account's rules for tools
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Run graphs of stages that outlast a terminal, and can wait for a person
    #[command(subcommand, alias = "pipelines")]
    Pipeline(Box<PipelineCommand>),
    /// Let other agents call pipelines
    #[command(subcommand)]
    A2a(A2aCommand),
    /// Hire agents that keep an identity across sandboxes
    #[command(subcommand, alias = "personas")]
    Persona(Box<PersonaCommand>),
    /// Have a persona work
    #[command(subcommand, alias = "shifts")]
    Shift(ShiftCommand),
    /// Find and publish the role templates that personas are hired from
    #[command(subcommand, alias = "roles")]
    Role(Box<RoleCommand>),
    /// Store keys that sandboxes can use, and cannot read
    #[command(subcommand)]
    Secrets(SecretsCommand),
    /// Show what a sandbox has spent, or change its budget
    Budget(BudgetArgs),
    /// Show what was spent this month, or on other days
    Usage(UsageArgs),
    /// Work out what some sessions would cost
    Estimate(EstimateArgs),
    /// Open the dashboard in your browser, signed in
    Dashboard(DashboardArgs),
    /// List sessions, the newest first
    Sessions(SessionsArgs),
    /// List what happened in a session or a sandbox
    Replay(ReplayArgs),
    /// Show a session's signed summary
    Receipt(ReceiptArgs),
    /// Write a session as one file: an offline replay, an asciinema cast or JSON Lines
    Export(ExportArgs),
    /// Check a session's events, or an export, against its receipt
    Verify(VerifyArgs),
    /// List alerts, and set their rules and where they go
    Alerts(AlertsArgs),
    /// Manage root images
    #[command(subcommand)]
    Image(ImageCommand),
    /// Remove unused images and, if asked, old history
    Prune(PruneArgs),
    /// Use another server from now on
    Login(LoginArgs),
    /// Forget that server, and go back to this machine
    Logout,
    /// Manage your keys to the server
    #[command(subcommand)]
    Keys(KeysCommand),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Manual {
        /// Where to, such as /usr/local/share/man/man1
        folder: PathBuf,
    },
    /// Print this command's version, and that of the server if it runs
    Version,
}

#[derive(Subcommand)]
pub enum SandboxCommand {
    /// Create a sandbox and print its id; or run a command in one, destroy it and print its receipt
    #[command(alias = "create")]
    Run(Box<RunArgs>),
    /// List sandboxes, the newest first
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Describe a sandbox
    Status(StatusArgs),
    /// Run a command in a sandbox
    Exec(ExecArgs),
    /// Open a shell in a sandbox, or return to one
    Connect(ConnectArgs),
    /// Show a sandbox's latest events
    Logs(LogsArgs),
    /// Take a snapshot of a sandbox, and freeze it with all that runs in it
    Sleep(Target),
    /// Resume a sandbox that sleeps, or start one that has stopped
    Wake(Target),
    /// Shut a sandbox down, and keep its files
    Stop {
        /// A sandbox's id or name
        id: String,
    },
    /// Delete sandboxes with their files, and keep their records
    #[command(visible_alias = "rm")]
    Destroy(DestroyArgs),
}

#[derive(Args)]
pub struct Target {
    /// A sandbox's id or name [default: this project's latest, else last]
    pub id: Option<String>,
}

impl Target {
    /// What to call it on the server.
    pub async fn name(&self, client: &Client) -> Result<String> {
        match &self.id {
            Some(id) => Ok(id.clone()),
            None => project::default_sandbox(client).await,
        }
    }
}
