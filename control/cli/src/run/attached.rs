//! Runs a command in a sandbox as if it ran here: with our streams, terminal and signals.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caged_api::{ProcessStart, Word};
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::{Client, Control, Exit, Process, problem_code};
use crate::console::{self, Output, RawMode, Signal, Signals};
use crate::text;

// The codes that `timeout(1)` and shells use.
const TIMED_OUT: u8 = 124;
pub const CAGED_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

// As Linux numbers them.
const SIGCONT: i32 = 18;
const SIGSTOP: i32 = 19;

/// How long the guest gets to show that it has heard a signal that should end the run.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);

/// How long what follows the command may go on after such a signal.
const GRACE: Duration = Duration::from_secs(5);

/// How a command ended. Anything worth saying about that was said.
#[must_use]
pub struct Outcome {
    code: u8,
    /// The signal that killed it, if that came through us.
    passed_on: Option<Signal>,
}

impl Outcome {
    /// Whether the command reached its own end, and Caged did not fail it.
    pub fn has_run(&self) -> bool {
        self.code != CAGED_FAILED
    }

    /// Ends as the command did. A shell stops its script only for a child that died of the signal.
    pub fn finish(self) -> ExitCode {
        if let Some(signal) = self.passed_on {
            signal.die();
        }
        ExitCode::from(self.code)
    }
}

/// A command line, exactly as it was given.
pub fn command(argv: &[OsString], time_limit: Option<Duration>) -> ProcessStart {
    let word = |word: &OsString| match word.to_str() {
        Some(text) => Word::Text(text.to_owned()),
        None => Word::Bytes(word.as_encoded_bytes().to_vec()),
    };
    let millis = |limit: Duration| limit.as_millis().max(1).try_into().unwrap_or(u64::MAX);
    ProcessStart {
        argv: argv.iter().map(word).collect(),
        timeout_ms: time_limit.map(millis),
        ..ProcessStart::default()
    }
}

/// Runs it to its end. Call this once: it keeps reading our input, and our signals. A caller
/// that handles those already hands them over, so that none is lost in between.
pub async fn attached(
    client: &Client,
    sandbox: &str,
    start: ProcessStart,
    signals: Option<Signals>,
) -> Outcome {
    let mut received = None;
    match execute(client, sandbox, start, signals, &mut received).await {
        Ok(exit) if exit.timed_out => {
            text::say("the command reached its --time-limit and was killed");
            Outcome { code: TIMED_OUT, passed_on: None }
        }
        Ok(exit) => Outcome {
            code: exit.code.try_into().unwrap_or(CAGED_FAILED),
            passed_on: received.filter(|&signal| exit.signal == Some(signal as i32)),
        },
        Err(error) => {
            text::report(&error);
            let code = match problem_code(&error) {
                Some("program_not_found") => NOT_FOUND,
                Some("program_not_executable") => NOT_EXECUTABLE,
                _ => CAGED_FAILED,
            };
            Outcome { code, passed_on: None }
        }
    }
}

async fn execute(
    client: &Client,
    sandbox: &str,
    start: ProcessStart,
    signals: Option<Signals>,
    received: &mut Option<Signal>,
) -> Result<Exit> {
    let terminal = console::terminal_size();
    let Process { stdin, stdout, stderr, control, exit } =
        client.spawn(sandbox, ProcessStart { terminal, ..start }).await?;
    // Until here a signal may kill us as usual. From here on it is for the command.
    let mut signals = signals.map_or_else(Signals::new, Ok).context("cannot handle signals")?;
    let raw_mode = terminal.map(|_| RawMode::enter()).transpose();
    let raw_mode = raw_mode.context("cannot set the terminal")?;

    console::relay_input(stdin)?;
    let stdout = console::relay_output(stdout, Output::Standard)?;
    let stderr = console::relay_output(stderr, Output::Error)?;
    let finished = async {
        // Even when the sandbox has failed, what it printed comes before the reason.
        let (exit, stdout, stderr) = tokio::join!(exit, stdout, stderr);
        let exit = exit??;
        stdout.and(stderr).map(|()| exit)
    };
    let forward = forward(&mut signals, &control, raw_mode.as_ref(), received);
    let result = tokio::select! {
        finished = finished => finished,
        Err(error) = forward => Err(error),
    };
    tokio::spawn(die_after_grace(signals));
    result
}

/// Passes our signals on. It returns only to give up on the run.
async fn forward(
    signals: &mut Signals,
    control: &Control,
    raw_mode: Option<&RawMode>,
    received: &mut Option<Signal>,
) -> Result<()> {
    let mut deadline = None;
    loop {
        let signal = tokio::select! {
            signal = signals.next() => signal,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                // The command may ignore a signal, but must not be kept from it by a frozen agent.
                let is_unheard = control.has_unheard_signal() && !control.has_ended();
                ensure!(
                    !is_unheard || control.is_held_up(),
                    "the sandbox is asleep or its agent does not answer, so the signal ends the run"
                );
                deadline = is_unheard.then(|| Instant::now() + AGENT_PATIENCE);
                continue;
            }
        };
        if signal.is_ending() {
            let is_stuck = control.is_held_up() && control.has_unheard_signal();
            ensure!(
                !is_stuck && !control.has_ended(),
                "a signal came before all of the command's output was read"
            );
            deadline.get_or_insert(Instant::now() + AGENT_PATIENCE);
        }
        match signal {
            Signal::Resize => follow_size(control, raw_mode).await,
            Signal::Suspend => {
                control.signal(SIGSTOP).await;
                signals.suspend(raw_mode)?;
                control.signal(SIGCONT).await;
                // While we were stopped, a change of size was told to the shell and not to us.
                follow_size(control, raw_mode).await;
            }
            _ => {
                *received = Some(signal);
                control.signal(signal as i32).await;
            }
        }
    }
}

async fn follow_size(control: &Control, raw_mode: Option<&RawMode>) {
    if let Some(size) = raw_mode.and_then(|_| console::terminal_size()) {
        control.resize(size).await;
    }
}

/// A late signal must not cost the receipt, and a server that hangs must not make us deaf.
async fn die_after_grace(mut signals: Signals) {
    loop {
        let signal = signals.next().await;
        if signal.is_ending() {
            sleep(GRACE).await;
            signal.die();
        }
    }
}
