//! Runs one step of set-up, and says how it went.

use std::collections::VecDeque;
use std::sync::Arc;

use caged_trust::Exemption;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::Report;
use crate::error::{Error, Result};
use crate::record::entry::{Entry, Fault};
use crate::sandbox::run::Run;
use crate::{Command, Process, Progress, Source};

/// How much of a failed step's output is kept.
const TAIL_LINES: usize = 50;

/// A longer line is split.
const MAX_LINE: u64 = 2048;

pub struct Step<'a> {
    /// What failed, if it does.
    pub name: &'static str,
    /// What is going on, while it runs.
    pub title: String,
    pub command: Command<'a>,
}

impl Step<'_> {
    pub async fn run(self, run: &Arc<Run>, report: Report<'_>) -> Result<()> {
        report(Progress::Step(&self.title));
        let command = self.command.exempt(Exemption::Setup).merge_stderr();
        let mut process = command.spawn_in(run).await?.kill_on_drop();
        process.stdin = None;
        let output = last_lines(&mut process, report).await;
        let status = process.wait().await?;
        if status.success() {
            return Ok(());
        }
        if run.is_ending() {
            run.ended().await;
            return Err(run.link.gone());
        }
        let hint = if status.signal() == Some(libc::SIGKILL) { "; try more --memory" } else { "" };
        let message = format!("{} failed with exit code {}{hint}", self.name, status.code());
        let (code, console) = (Fault::SetupFailed, Some(output.clone()));
        run.log.push(Source::Host, &Entry::Error { code, message: message.clone(), console });
        run.log.store().await?;
        Err(Error::Setup { message, output })
    }
}

/// Reads a process's output to its end. If that fails, waiting for the process says why.
pub async fn last_lines(process: &mut Process, report: Report<'_>) -> String {
    let Some(output) = process.stdout.take() else { return String::new() };
    let (mut output, mut tail) = (BufReader::new(output), VecDeque::new());
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut output).take(MAX_LINE).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&std::mem::take(&mut bytes)).into_owned();
        // Of a progress bar, only the last drawing.
        let line = line.trim_end().rsplit('\r').next().unwrap_or_default().to_owned();
        report(Progress::Output(&line));
        tail.drain(..tail.len().saturating_sub(TAIL_LINES - 1));
        tail.push_back(line);
    }
    Vec::from(tail).join("\n")
}
