//! Moves a job's bytes to and from the host, within each stream's credit.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use caged_protocol::{JobId, MAX_CHUNK, Report, Stream, WINDOW};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionread, read, write};

use crate::channel::Channel;

/// More than a terminal can hold. Unlike a pipe, it cannot say how much it does.
const TERMINAL_BACKLOG: usize = 256 << 10;

const CONTROL_D: u8 = 4;

/// A job's standard input.
pub struct Input {
    job: JobId,
    sink: Option<OwnedFd>,
    pending: VecDeque<u8>,
    /// How much of `pending` the host sent, and so is owed credit for.
    owed: usize,
    ended: bool,
}

impl Input {
    pub fn new(job: JobId, sink: OwnedFd) -> Self {
        Self { job, sink: Some(sink), pending: VecDeque::new(), owed: 0, ended: false }
    }

    pub fn push(&mut self, data: &[u8]) {
        self.pending.extend(data);
        self.owed += data.len();
    }

    /// A terminal has no half close, so it gets the key that a person would press.
    pub fn push_end_of_file_key(&mut self) {
        self.pending.push_back(CONTROL_D);
    }

    /// Closes the input once all that is pending has been written.
    pub fn end(&mut self) {
        self.ended = true;
    }

    /// The host's credit was for another connection.
    pub fn forget_debt(&mut self) {
        self.owed = 0;
    }

    pub fn close(&mut self) {
        self.sink = None;
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        let sink = self.sink.as_ref().filter(|_| !self.pending.is_empty())?;
        Some(PollFd::new(sink, PollFlags::OUT))
    }

    pub fn pump(&mut self, channel: &mut Channel) {
        let before = self.pending.len();
        while let Some(sink) = self.sink.as_ref().filter(|_| !self.pending.is_empty()) {
            match write(sink, self.pending.as_slices().0) {
                Ok(written) => drop(self.pending.drain(..written)),
                Err(Errno::AGAIN) => break,
                Err(_) => self.close(),
            }
        }
        // What nobody reads is dropped, so that the host's writer is not left waiting.
        if self.sink.is_none() {
            self.pending.clear();
        }
        if self.ended && self.pending.is_empty() {
            self.close();
        }
        let bytes = self.owed.min(before - self.pending.len());
        if bytes > 0 {
            self.owed -= bytes;
            channel.send(&Report::Credit { job: self.job, bytes });
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Open,
    /// The job has ended, with at most this many bytes unread.
    Draining(usize),
    /// The host has seen the end. What background processes write is dropped, since closing the
    /// pipe would kill them.
    Ended,
}

/// A job's standard output or error.
pub struct Output {
    job: JobId,
    stream: Stream,
    source: Option<OwnedFd>,
    credit: usize,
    flow: Flow,
}

impl Output {
    pub fn new(job: JobId, stream: Stream, source: Option<OwnedFd>) -> Self {
        Self { job, stream, source, credit: WINDOW, flow: Flow::Open }
    }

    pub fn source(&self) -> Option<&OwnedFd> {
        self.source.as_ref()
    }

    pub fn is_finished(&self) -> bool {
        self.source.is_none() && self.flow == Flow::Ended
    }

    pub fn credit(&mut self, bytes: usize) {
        self.credit += bytes;
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        let source = self.source().filter(|_| self.credit > 0 || self.flow == Flow::Ended)?;
        Some(PollFd::new(source, PollFlags::IN))
    }

    /// Limits the stream to what has been written so far.
    pub fn cut_off(&mut self, terminal: bool) {
        if let (Flow::Open, Some(source)) = (self.flow, &self.source) {
            let unread = || usize::try_from(ioctl_fionread(source).unwrap_or(0)).unwrap_or(0);
            self.flow = Flow::Draining(if terminal { TERMINAL_BACKLOG } else { unread() });
        }
    }

    /// Has all that is written from now on dropped.
    pub fn discard(&mut self) {
        self.flow = Flow::Ended;
    }

    pub fn close(&mut self, channel: &mut Channel) {
        self.source = None;
        self.end(channel);
    }

    fn end(&mut self, channel: &mut Channel) {
        if std::mem::replace(&mut self.flow, Flow::Ended) != Flow::Ended {
            channel.send(&Report::Closed { job: self.job, stream: self.stream });
        }
    }

    /// Reads once; or, when draining, for as long as there is credit.
    pub fn pump(&mut self, channel: &mut Channel) {
        loop {
            let Some(source) = &self.source else { return self.end(channel) };
            let wanted = match self.flow {
                Flow::Draining(0) => return self.end(channel),
                Flow::Draining(left) => self.credit.min(left),
                Flow::Open => self.credit,
                Flow::Ended => MAX_CHUNK,
            };
            if wanted == 0 {
                return;
            }
            let mut data = Vec::with_capacity(wanted.min(MAX_CHUNK));
            let len = match (read(source, spare_capacity(&mut data)), self.flow) {
                (Err(Errno::AGAIN), Flow::Draining(_)) => return self.end(channel),
                (Err(Errno::AGAIN), _) | (Ok(1..), Flow::Ended) => return,
                // A terminal that nobody has open reads as an error.
                (Ok(0) | Err(_), _) => return self.close(channel),
                (Ok(len), _) => len,
            };
            self.credit -= len;
            channel.send(&Report::Output { job: self.job, stream: self.stream, data });
            match &mut self.flow {
                Flow::Draining(left) => *left -= len,
                _ => return,
            }
        }
    }
}
