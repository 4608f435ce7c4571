//! Passes our signals on to the command.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use anyhow::{Result, bail};
use caged::{Process, Sandbox};
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{self, SignalKind};

use super::terminal::{self, RawMode};

const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
const OTHERS: [Signal; 4] = [Signal::TSTP, Signal::USR1, Signal::USR2, Signal::WINCH];

pub struct Signals(Vec<(Signal, unix::Signal)>);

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
        handled.map(listen).collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut listeners = self.0.iter_mut();
            let arrived = listeners.find_map(|(signal, listener)| {
                listener.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Returns only to give up on the run.
    pub async fn forward(
        &mut self,
        sandbox: &Sandbox,
        process: &Process,
        raw: Option<&RawMode>,
    ) -> anyhow::Error {
        loop {
            if let Err(error) = pass_on(self.next().await, sandbox, process, raw).await {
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
