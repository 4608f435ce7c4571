//! The agent's end of the connection to the host.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use caged_protocol::{Decoder, JobId, MAX_CHUNK, Observation, Report, Request, encode};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio, read, write};

/// With this much unsent, the recorder rests: the workload waits for the host.
const CONGESTED: usize = 4 << 20;

/// The jobs from here up were started over an earlier connection, and this host does not know them.
pub const FIRST_ORPHAN: JobId = 1 << 63;

/// The connection has ended. In a microVM, that is how a restore shows.
#[derive(Debug)]
pub struct HungUp;

impl std::fmt::Display for HungUp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the host closed the connection")
    }
}

impl std::error::Error for HungUp {}

/// Buffers whole messages in both directions over a non-blocking socket.
pub struct Channel {
    socket: OwnedFd,
    inbox: Decoder<Request>,
    outbox: VecDeque<u8>,
    scratch: Vec<u8>,
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Result<Self> {
        ioctl_fionbio(&socket, true)?;
        let scratch = vec![0; MAX_CHUNK];
        Ok(Self { socket, inbox: Decoder::default(), outbox: VecDeque::new(), scratch })
    }

    /// Goes on over `socket`, without what was on its way over the old one.
    pub fn switch_to(&mut self, socket: OwnedFd) -> Result<()> {
        ioctl_fionbio(&socket, true)?;
        (self.socket, self.inbox) = (socket, Decoder::default());
        self.outbox.clear();
        Ok(())
    }

    /// Queues a report for the next [`Self::flush`].
    pub fn send(&mut self, report: &Report) {
        if report.job().is_some_and(|job| job >= FIRST_ORPHAN) {
            return;
        }
        match encode(report) {
            Ok(frame) => self.outbox.extend(&frame),
            Err(error) => {
                self.send(&Report::Observed(Observation::Lost { reason: error.to_string() }));
            }
        }
    }

    pub fn is_congested(&self) -> bool {
        self.outbox.len() >= CONGESTED
    }

    /// What to wait for before [`Self::fill`] or [`Self::flush`] can make progress.
    pub fn interest(&self) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, !self.outbox.is_empty());
        PollFd::new(&self.socket, flags)
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> Result<()> {
        while !self.outbox.is_empty() {
            match write(&self.socket, self.outbox.as_slices().0) {
                Ok(sent) => drop(self.outbox.drain(..sent)),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(error).context(HungUp),
            }
        }
        Ok(())
    }

    /// Reads what the host has sent, for [`Self::next_request`].
    pub fn fill(&mut self) -> Result<()> {
        match read(&self.socket, &mut self.scratch) {
            Ok(0) => return Err(HungUp.into()),
            Ok(received) => self.inbox.push(&self.scratch[..received]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(error) => return Err(error).context(HungUp),
        }
        Ok(())
    }

    pub fn next_request(&mut self) -> Result<Option<Request>> {
        Ok(self.inbox.pop()?)
    }

    pub fn flush_blocking(&mut self) -> Result<()> {
        self.flush()?;
        while !self.outbox.is_empty() {
            poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], None)?;
            self.flush()?;
        }
        Ok(())
    }

    pub fn receive_blocking(&mut self) -> Result<Request> {
        loop {
            if let Some(request) = self.next_request()? {
                return Ok(request);
            }
            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], None)?;
            self.fill()?;
        }
    }
}
