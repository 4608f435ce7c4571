//! The `caged` command: a client of the server, which holds the rules.

mod alerts;
mod args;
mod client;
mod connect;
mod console;
mod copy;
mod cost;
mod dashboard;
mod download;
mod forward;
mod gate;
mod home;
#[cfg(feature = "host")]
mod host;
mod images;
mod keys;
mod login;
mod pipeline;
mod ports;
mod progress;
mod project;
mod record;
mod run;
mod sandbox;
mod secrets;
mod snapshot;
mod text;
mod workforce;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use caged_api::Health;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use crate::args::{Cli, ClientCommand, Command, SandboxCommand};
use crate::client::Client;
use crate::sandbox::lifecycle;

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return usage_error(&error),
    };
    let failure = if runs_a_command(&command) { run::CAGED_FAILED } else { 1 };
    let out = &mut io::BufWriter::new(io::stdout());
    let result = match command {
        Command::Client(command) => block_on(dispatch(command, out)),
        #[cfg(feature = "host")]
        Command::Host(command) => host::dispatch(command, out),
    };
    let flushed = out.flush();
    match result.and_then(|code| Ok(flushed.map(|()| code)?)) {
        Ok(code) => code,
        // The reader has seen enough, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            text::report(&error);
            ExitCode::from(failure)
        }
    }
}

/// If so, the low exit codes are that command's.
fn runs_a_command(command: &Command) -> bool {
    use ClientCommand::{Project, Sandbox, Sandboxes};
    match command {
        Command::Client(Project(command)) => command.runs_a_command(),
        Command::Client(Sandbox(command) | Sandboxes(command)) => match command {
            SandboxCommand::Run(args) => !args.command.is_empty(),
            command => matches!(command, SandboxCommand::Exec(_)),
        },
        _ => false,
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that still waits for our input must not keep us.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: ClientCommand, out: &mut impl Write) -> Result<ExitCode> {
    use ClientCommand::*;
    let client = Client::connect;
    match command {
        Project(command) => return project::dispatch(command, out).await,
        Sandbox(command) | Sandboxes(command) => return dispatch_sandbox(command, out).await,
        Snapshot(command) => return snapshot::snapshot(&client().await?, command, out).await,
        Pipeline(command) => return pipeline::pipeline(&client().await?, *command, out).await,
        Shift(command) => return workforce::shift(&client().await?, command, out).await,
        Persona(command) => workforce::persona(&client().await?, *command, out).await?,
        Role(command) => workforce::role(&client().await?, *command, out).await?,
        A2a(command) => pipeline::a2a(&client().await?, command, out).await?,
        Fork(args) => snapshot::fork::fork(&client().await?, args, out).await?,
        Cp(args) => copy::copy(args).await?,
        Ports(args) => ports::ports(&client().await?, &args, out).await?,
        Forward(args) => forward::forward(&client().await?, &args, out).await?,
        Allow(args) => sandbox::allow::allow(&client().await?, &args, out).await?,
        Mcp(args) => gate::mcp(&client().await?, &args, out).await?,
        Approvals(args) => gate::approvals(&client().await?, args, out).await?,
        Autonomy(args) => gate::autonomy(&client().await?, args, out).await?,
        Policy(command) => gate::policy(&client().await?, command, out).await?,
        Secrets(command) => secrets::secrets(command, out).await?,
        Budget(args) => cost::budget::budget(&client().await?, &args, out).await?,
        Usage(args) => cost::usage::usage(&client().await?, &args, out).await?,
        Estimate(args) => cost::estimate::estimate(&client().await?, &args, out).await?,
        Dashboard(args) => dashboard::dashboard(&client().await?, &args, out).await?,
        Sessions(args) => record::sessions::sessions(&client().await?, &args, out).await?,
        Replay(args) => record::replay::replay(&client().await?, &args, out).await?,
        Receipt(args) => record::receipt::receipt(&client().await?, &args, out).await?,
        Export(args) => record::export::export(&client().await?, args, out).await?,
        Verify(args) => record::receipt::verify(&client().await?, &args, out).await?,
        Alerts(args) => alerts::alerts(&client().await?, args, out).await?,
        Image(command) => images::image(&client().await?, command, out).await?,
        Prune(args) => images::prune(&client().await?, &args, out).await?,
        Login(args) => login::login(args).await?,
        Logout => login::logout()?,
        Keys(command) => keys::keys(&client().await?, command, out).await?,
        Completions { shell } => completions(shell, out)?,
        Manual { folder } => manual(&folder)?,
        Version => version(out).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn dispatch_sandbox(command: SandboxCommand, out: &mut impl Write) -> Result<ExitCode> {
    use SandboxCommand::*;
    let client = Client::connect;
    match command {
        Run(args) => return run::run(&args, out).await,
        Exec(args) => return run::exec::exec(args).await,
        Connect(args) => return connect::connect(&args).await,
        Destroy(args) => return Ok(lifecycle::destroy(&client().await?, &args).await),
        List(args) => sandbox::list::list(&client().await?, &args, out).await?,
        Status(args) => sandbox::list::status(&client().await?, &args, out).await?,
        Logs(args) => record::logs::logs(&client().await?, &args, out).await?,
        Sleep(target) => lifecycle::sleep(&client().await?, &target).await?,
        Wake(target) => lifecycle::wake(&client().await?, &target).await?,
        Stop { id } => lifecycle::stop(&client().await?, &id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell, out: &mut impl Write) -> io::Result<()> {
    // The generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "caged", &mut script);
    out.write_all(&script)
}

fn manual(folder: &Path) -> Result<()> {
    let write = |()| clap_mangen::generate_to(Cli::command(), folder);
    let written = std::fs::create_dir_all(folder).and_then(write);
    written.with_context(|| format!("cannot write man pages in {}", folder.display()))
}

async fn version(out: &mut impl Write) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(5);
    writeln!(out, "caged {}", env!("CARGO_PKG_VERSION"))?;
    out.flush()?;
    if let Some(client) = Client::find().await? {
        let health: Health = client.health().timeout(PATIENCE).fetch().await?;
        text::write_line(out, &format!("server {} at {}", health.version, client.server()))?;
    }
    Ok(())
}

/// Puts clap's complaint, and its suggestion if it has one, in one sentence.
fn usage_error(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let rendered = error.to_string();
    let paragraph = |prefix| {
        let found = rendered.split("\n\n").find_map(|text| text.trim().strip_prefix(prefix))?;
        Some(found.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let complaint = paragraph("error: ").unwrap_or_else(|| error.kind().to_string());
    let tip = paragraph("tip: ").filter(|tip| tip.contains("similar"));
    text::say(&format!("{complaint}; {}", tip.as_deref().unwrap_or("see `--help`")));
    ExitCode::from(USAGE_ERROR)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
