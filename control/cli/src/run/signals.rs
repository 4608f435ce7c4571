//! Passes our signals on to the command.

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use caged::{Process, Sandbox};
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{self, SignalKind};

use super::terminal::{self, RawMode};

const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
const OTHERS: [Signal; 4] = [Signal::TSTP, Signal::USR1, Signal::USR2, Signal::WINCH];

/// How long the guest gets to show that it has heard a signal that should end the run.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);

pub struct Signals {
    listeners: Vec<(Signal, unix::Signal)>,
    last_received: Option<Signal>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        // What our caller ignores, as `nohup` does, the command would have ignored too.
        let ignored = ignored_signals();
        let handled = ENDING
            .into_iter()
            .chain(OTHERS)
            .filter(|signal| ignored >> (signal.as_raw() - 1) & 1 == 0);
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        handled
            .map(listen)
            .collect::<io::Result<_>>()
            .map(|listeners| Self { listeners, last_received: None })
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.listeners.iter_mut();
            let arrived = listeners.find_map(|(signal, listener)| {
                listener.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Dies of `signal` if it came through us. A shell stops its script only for a child that did.
    pub fn die_if_received(&self, signal: i32) {
        if self.last_received.is_some_and(|received| received.as_raw() == signal) {
            // If this fails, the exit code says the same.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    }

    /// Returns only to give up on the run.
    pub async fn forward(
        &mut self,
        sandbox: &Sandbox,
        process: &Process,
        raw: Option<&RawMode>,
    ) -> anyhow::Error {
        loop {
            let signal = self.next().await;
            self.last_received = Some(signal);
            if let Err(error) = pass_on(signal, sandbox, process, raw).await {
                return error;
            }
        }
    }
}

async fn pass_on(
    signal: Signal,
    sandbox: &Sandbox,
    process: &Process,
    raw: Option<&RawMode>,
) -> Result<()> {
    match signal {
        Signal::WINCH => {
            if let Some((rows, cols)) = terminal::size() {
                process.resize(rows, cols).await?;
            }
        }
        Signal::TSTP => {
            // While we are stopped nothing is recorded, so nothing may run.
            sandbox.pause().await?;
            let stop = || kill_process(getpid(), Signal::STOP);
            raw.map_or_else(stop, |raw| raw.suspended(stop))?;
            sandbox.resume().await?;
        }
        signal if ENDING.contains(&signal) && process.try_wait().is_some() => {
            bail!("a signal came before all of the command's output was read");
        }
        signal if ENDING.contains(&signal) => {
            process.signal(signal.as_raw()).await?;
            // The command may ignore it, but must not be kept from it by a frozen agent.
            let answered = tokio::time::timeout(AGENT_PATIENCE, sandbox.metadata("/")).await;
            ensure!(
                answered.is_ok(),
                "the sandbox's agent does not answer, so the signal ends the sandbox"
            );
        }
        signal => process.signal(signal.as_raw()).await?,
    }
    Ok(())
}

/// A bit for each ignored signal, from 1.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
