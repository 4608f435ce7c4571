//! `caged run`: one command in a new sandbox, as if it ran here.

mod relay;
mod signals;
mod terminal;

use std::io;
use std::process::ExitCode;

use anyhow::{Context, Result};
use caged::{Engine, Error, Events, ExitStatus, Sandbox, SandboxBuilder, SessionStatus};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::signals::Signals;
use self::terminal::RawMode;
use crate::args::RunArgs;
use crate::progress::ProgressLine;
use crate::{record, text};

// The codes that `timeout(1)` and shells use.
const TIMED_OUT: u8 = 124;
pub const CAGED_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub async fn run(engine: &Engine, args: RunArgs, progress: &ProgressLine) -> Result<ExitCode> {
    // Each connection takes a descriptor, and a sandbox gets only a share of those allowed.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .context("cannot raise the limit on open files")?;
    let sandbox = progress.during(describe(engine, &args)?.create()).await?;
    if !sandbox.notices().is_empty() {
        text::say(&sandbox.notices().join("; "));
    }
    // Until here a signal may kill us as usual. From here on it is for the command.
    let mut signals = Signals::new().context("cannot handle signals")?;
    let run = async {
        let outcome = execute(&sandbox, &args, &mut signals).await;
        (outcome, sandbox.destroy().await)
    };
    let ((outcome, receipt), refusals) = tokio::join!(run, refusals(sandbox.events()));
    let receipt = receipt?;

    let code = match &outcome {
        Ok(status) if status.timed_out() => {
            text::say("the command reached its --time-limit and was killed");
            TIMED_OUT
        }
        Ok(status) => status.code().try_into().unwrap_or(CAGED_FAILED),
        Err(error) => {
            text::say(&format!("{error:#}"));
            failure_code(error)
        }
    };
    if outcome.is_ok() && receipt.status() == SessionStatus::Failed {
        text::say("the sandbox failed after its command; `caged replay` says why");
    }
    if let Some(refusals) = refusals {
        text::say(&refusals);
    }
    // The command's exit code matters more than a closed standard error.
    let _ = record::write_receipt(&mut io::stderr(), &receipt);
    if let Some(signal) = outcome.ok().and_then(ExitStatus::signal) {
        signals.die_if_received(signal);
    }
    Ok(ExitCode::from(code))
}

fn describe(engine: &Engine, args: &RunArgs) -> Result<SandboxBuilder> {
    fn set<T>(
        builder: SandboxBuilder,
        values: impl IntoIterator<Item = T>,
        setter: impl Fn(SandboxBuilder, T) -> SandboxBuilder,
    ) -> SandboxBuilder {
        values.into_iter().fold(builder, setter)
    }
    let builder = engine.sandbox().isolation(args.isolation);
    let builder = set(builder, &args.name, SandboxBuilder::name);
    let builder = set(builder, &args.template, SandboxBuilder::template);
    let builder = set(builder, &args.kernel, SandboxBuilder::kernel);
    let builder = set(builder, args.cpus, SandboxBuilder::cpus);
    let builder = set(builder, args.memory, SandboxBuilder::memory_mib);
    let builder = set(builder, args.disk, SandboxBuilder::disk_gib);
    let builder = set(builder, &args.workdir, SandboxBuilder::workdir);
    let builder = set(builder, &args.sensitive, SandboxBuilder::sensitive_path);
    let builder = set(builder, args.network()?, SandboxBuilder::network);
    let builder = set(builder, &args.pcap, SandboxBuilder::pcap);
    let variables = args.env.iter().flat_map(|list| &list.0);
    Ok(set(builder, variables, |builder, (name, value)| builder.env(name, value)))
}

async fn execute(sandbox: &Sandbox, args: &RunArgs, signals: &mut Signals) -> Result<ExitStatus> {
    let (program, arguments) = args.command.split_first().context("no command was given")?;
    let mut command = sandbox.command(program).args(arguments);
    if let Some(limit) = args.time_limit {
        command = command.timeout(limit);
    }
    let size = terminal::size();
    if let Some((rows, cols)) = size {
        command = command.terminal(rows, cols);
    }
    let mut process = command.spawn().await?;
    let raw_mode = size.map(|_| RawMode::enter()).transpose().context("cannot set the terminal")?;

    let outputs = relay::start(&mut process)?;
    let finished = async {
        let status = process.wait().await;
        // Even when the sandbox has failed, what it printed comes before the reason.
        let relayed = outputs.finish().await;
        let status = status?;
        relayed.map(|()| status)
    };
    tokio::select! {
        finished = finished => finished,
        error = signals.forward(sandbox, &process, raw_mode.as_ref()) => Err(error),
    }
}

/// Sums up what the network refused. Most tools say only that a connection failed.
async fn refusals(mut events: Events) -> Option<String> {
    let (mut first, mut count) = (None, 0u64);
    while let Ok(Some(event)) = events.next().await {
        // A refused lookup is followed by a refused connection, which says more.
        if event.data["allowed"] == false && event.data["protocol"] != "dns" {
            first = first.or_else(|| event.data["reason"].as_str().map(str::to_owned));
            count += 1;
        }
    }
    let others = if count > 1 {
        format!(" ({count} refusals; `caged replay` lists them)")
    } else {
        String::new()
    };
    Some(format!("the network refused: {}{others}", first?))
}

fn failure_code(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Error::Program { error, .. }) if error.kind() == io::ErrorKind::NotFound => NOT_FOUND,
        Some(Error::Program { .. }) => NOT_EXECUTABLE,
        _ => CAGED_FAILED,
    }
}
