//! The `caged` command. It holds no rules of its own: those are the library's.

mod args;
mod doctor;
mod progress;
mod record;
mod replay;
mod run;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use caged::Engine;
use clap::Parser;
use clap::error::ErrorKind;

use crate::args::{Cli, Command, ImageCommand, KernelCommand};
use crate::progress::ProgressLine;

const USAGE_ERROR: u8 = 2;

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return usage_error(&error),
    };
    // A one-shot run keeps the low codes for its command.
    let failure = if matches!(command, Command::Run(_)) { run::CAGED_FAILED } else { 1 };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(dispatch(command))) {
        Ok(code) => code,
        // The reader has seen enough, as with `| head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            text::say(&format!("{error:#}"));
            ExitCode::from(failure)
        }
    }
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    ensure!(
        std::env::var_os("CAGED_API_URL").is_none_or(|url| url.is_empty()),
        "servers are not supported yet; unset CAGED_API_URL to work on this machine"
    );
    let progress = ProgressLine::default();
    let open = || Engine::builder().on_progress(progress.reporter()).open();
    let out = &mut io::BufWriter::new(io::stdout());
    let mut code = ExitCode::SUCCESS;
    match command {
        Command::Run(args) => {
            args.check_supported()?;
            code = run::run(&open()?, *args, &progress).await?;
        }
        Command::Sessions(args) => record::sessions(&open()?, &args, out).await?,
        Command::Replay(args) => replay::replay(&open()?, &args, out).await?,
        Command::Receipt(args) => record::receipt(&open()?, &args, out).await?,
        Command::Verify(args) => record::verify(&open()?, &args, out).await?,
        Command::Doctor { json } => code = doctor::doctor(&open()?, json, out).await?,
        Command::Kernel(KernelCommand::Build { source }) => {
            let kernel = progress.during(open()?.build_kernel(source.as_deref())).await?;
            writeln!(out, "{}", kernel.display())?;
        }
        Command::Image(ImageCommand::Pull { template }) => {
            writeln!(out, "{}", progress.during(open()?.pull_template(&template)).await?)?;
        }
    }
    out.flush()?;
    Ok(code)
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
