//! The signals that we are sent.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::{Signal as Native, getpid, kill_process};
use tokio::signal::unix::{self, SignalKind};

use super::RawMode;
use crate::console::Signal;

/// Not every Unix gives them the numbers that Linux does.
const HANDLED: [(Signal, Native); 8] = [
    (Signal::Hangup, Native::HUP),
    (Signal::Interrupt, Native::INT),
    (Signal::Quit, Native::QUIT),
    (Signal::Terminate, Native::TERM),
    (Signal::Suspend, Native::TSTP),
    (Signal::User1, Native::USR1),
    (Signal::User2, Native::USR2),
    (Signal::Resize, Native::WINCH),
];

/// From its making until we exit, these signals no longer have their usual effect.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn new() -> io::Result<Self> {
        // What our caller ignores, as `nohup` does, the command would have ignored too.
        let ignored = ignored_signals();
        HANDLED
            .into_iter()
            .map(|(signal, native)| (signal, native.as_raw()))
            .filter(|(_, number)| ignored >> (number - 1) & 1 == 0)
            .map(|(signal, number)| Ok((signal, unix::signal(SignalKind::from_raw(number))?)))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(signal, listener)| {
                listener.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Stops this process until it is continued, and gives the terminal back meanwhile.
    pub fn suspend(&self, raw_mode: Option<&RawMode>) -> io::Result<()> {
        let stop = || kill_process(getpid(), Native::STOP);
        Ok(raw_mode.map_or_else(stop, |raw_mode| raw_mode.suspended(stop))?)
    }
}

impl Signal {
    /// Lets it have its usual effect on us.
    pub fn die(self) {
        if let Some((_, native)) = HANDLED.iter().find(|(signal, _)| *signal == self) {
            // If this fails, the exit code says the same.
            let _ = signal_hook::low_level::emulate_default_handler(native.as_raw());
        }
    }
}

/// A bit for each ignored signal, from 1. Only Linux tells.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
