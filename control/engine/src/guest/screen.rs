//! Records what a command's terminal shows, and when.

use std::sync::Arc;

use caged_protocol::TerminalSize;

use crate::record::entry::{Command, Entry, Shown};
use crate::record::{BlobKind, Log, Stamp};

/// Output is one event once there is this much of it, and at each flush.
const FULL: usize = 256 << 10;

/// Output within this many milliseconds counts as one piece.
const GRAIN_MS: u128 = 10;

pub struct Screen {
    log: Arc<Log>,
    start: Stamp,
    size: TerminalSize,
    output: Vec<u8>,
    timing: Vec<(u128, usize)>,
}

impl Screen {
    pub fn new(log: Arc<Log>, start: Stamp, size: TerminalSize) -> Self {
        Self { log, start, size, output: Vec::new(), timing: Vec::new() }
    }

    pub fn show(&mut self, data: &[u8]) {
        let now = self.start.at.elapsed().as_millis();
        match self.timing.last_mut() {
            Some((at, len)) if now < *at + GRAIN_MS => *len += data.len(),
            _ => self.timing.push((now, data.len())),
        }
        self.output.extend(data);
        if self.output.len() >= FULL {
            self.flush();
        }
    }

    pub fn resize(&mut self, size: TerminalSize) {
        self.flush();
        self.size = size;
    }

    pub fn flush(&mut self) {
        let (output, timing) = (std::mem::take(&mut self.output), std::mem::take(&mut self.timing));
        let (TerminalSize { rows, cols }, size) = (self.size, output.len());
        if size > 0 {
            self.log.push_blob((BlobKind::Terminal, &output), Some(self.start), |command, blob| {
                Entry::Command(Command::Output(Shown { command, rows, cols, blob, size, timing }))
            });
        }
    }
}
