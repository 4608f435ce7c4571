//! The tools that run commands: to their end, or in the background.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use super::tape::Tape;
use super::{MAX_TEXT, ToolResult, Toolbox};
use crate::error::{Error, Result};
use crate::util::lock;
use crate::{Command, OutputStream, Process};

const USUAL_SECONDS: f64 = 30.0;
const MAX_SECONDS: f64 = 3600.0;

const MAX_RUNNING: usize = 16;
/// Counting those that have ended, of which the oldest make room.
const MAX_KEPT: usize = 32;

/// How long a process that was signalled gets to end, so that the answer can say that it has.
const DYING: Duration = Duration::from_secs(2);

/// By their ids, which count up.
#[derive(Default)]
pub struct Processes(Mutex<BTreeMap<u32, Arc<Kept>>>);

struct Kept {
    label: String,
    process: Process,
    tape: watch::Sender<Tape>,
    /// Where the last read stopped.
    cursor: AtomicUsize,
}

impl Processes {
    fn keep(&self, kept: Arc<Kept>) -> u32 {
        let mut all = lock(&self.0);
        let id = all.last_key_value().map_or(1, |(id, _)| id.wrapping_add(1));
        all.insert(id, kept);
        if all.len() > MAX_KEPT {
            all.extract_if(..id, |_, kept| !kept.runs()).next();
        }
        id
    }

    fn find(&self, id: u32) -> Result<Arc<Kept>> {
        let missing = || Error::Invalid(format!("there is no process {id}; see process_list"));
        lock(&self.0).get(&id).cloned().ok_or_else(missing)
    }
}

impl Kept {
    fn new(label: &str, process: Process) -> Arc<Self> {
        let (label, tape) = (label.chars().take(200).collect(), watch::Sender::default());
        Arc::new(Self { label, process, tape, cursor: AtomicUsize::new(0) })
    }

    fn runs(&self) -> bool {
        self.tape.borrow().end.is_none()
    }

    /// Fills the tape until the process has ended. If reading fails, waiting says why.
    async fn record(&self, mut output: Option<OutputStream>) {
        let mut chunk = vec![0; 32 << 10];
        while let Some(output) = &mut output
            && let Ok(len @ 1..) = output.read(&mut chunk).await
        {
            self.tape.send_modify(|tape| tape.push(&chunk[..len]));
        }
        let end = self.process.wait().await.map_err(|error| error.to_string());
        self.tape.send_modify(|tape| tape.end = Some(end));
    }

    async fn wait_until(&self, patience: Duration, done: impl FnMut(&Tape) -> bool) {
        let _ = tokio::time::timeout(patience, self.tape.subscribe().wait_for(done)).await;
    }

    fn status(&self) -> String {
        self.tape.borrow().trouble().unwrap_or_else(|| "Exit code 0".into())
    }
}

impl Toolbox {
    pub(super) async fn exec(
        &self,
        line: &str,
        cwd: &str,
        seconds: Option<f64>,
    ) -> Result<ToolResult> {
        self.finish(self.shell(line, cwd)?, None, seconds).await
    }

    /// Runs a command to its end. A long output is cut, and kept for `process_output`.
    pub(super) async fn finish(
        &self,
        command: Command<'_>,
        input: Option<&str>,
        seconds: Option<f64>,
    ) -> Result<ToolResult> {
        let timeout = time(seconds.filter(|&seconds| seconds != 0.0).unwrap_or(USUAL_SECONDS))?;
        let mut process = command.merge_stderr().timeout(timeout).spawn().await?.kill_on_drop();
        let (stdin, stdout) = (process.stdin.take(), process.stdout.take());
        let feed = async move {
            // A program that stops reading says why itself.
            stdin?.write_all(input?.as_bytes()).await.ok()
        };
        let kept = Kept::new("(the output of an earlier call)", process);
        tokio::join!(feed, kept.record(stdout));

        let is_long = kept.tape.borrow().len() > MAX_TEXT;
        let id = is_long.then(|| self.processes().keep(Arc::clone(&kept)));
        let tape = kept.tape.borrow();
        let text = id.map_or_else(|| tape.page(0).0, |id| tape.ends(id));
        Ok(match tape.trouble() {
            None => ToolResult::ok(text),
            Some(trouble) => ToolResult::error(with_note(text, &trouble)),
        })
    }

    pub(super) async fn start_process(&self, line: &str, cwd: &str) -> Result<ToolResult> {
        if lock(&self.processes().0).values().filter(|kept| kept.runs()).count() >= MAX_RUNNING {
            return Ok(ToolResult::error(format!(
                "{MAX_RUNNING} run already; end one with process_kill"
            )));
        }
        let mut process = self.shell(line, cwd)?.merge_stderr().in_background().spawn().await?;
        // Its input stays open, since some servers stop at its end.
        let stdout = process.stdout.take();
        let kept = Kept::new(line, process);
        let id = self.processes().keep(Arc::clone(&kept));
        tokio::spawn(async move { kept.record(stdout).await });
        Ok(ToolResult::ok(format!("Started, with id {id}")))
    }

    pub(super) fn list_processes(&self) -> ToolResult {
        let all = lock(&self.processes().0);
        let describe =
            |(id, kept): (_, &Arc<Kept>)| format!("{id}: {:?} [{}.]\n", kept.label, kept.status());
        let text: String = all.iter().map(describe).collect();
        ToolResult::ok(if text.is_empty() { "None has been started" } else { &text })
    }

    pub(super) async fn process_output(
        &self,
        id: u32,
        offset: Option<usize>,
        wait: Option<f64>,
    ) -> Result<ToolResult> {
        let kept = self.processes().find(id)?;
        let offset = offset.unwrap_or(kept.cursor.load(Ordering::Relaxed));
        let has_news = |tape: &Tape| tape.end.is_some() || tape.len() > offset;
        kept.wait_until(time(wait.unwrap_or(0.0))?, has_news).await;
        let (text, next) = kept.tape.borrow().page(offset);
        kept.cursor.store(next, Ordering::Relaxed);
        let is_cut = next < kept.tape.borrow().len();
        let note = if is_cut { format!("Cut. Go on with offset {next}") } else { kept.status() };
        Ok(ToolResult::ok(with_note(text, &note)))
    }

    pub(super) async fn kill_process(&self, id: u32, signal: Option<i32>) -> Result<ToolResult> {
        let kept = self.processes().find(id)?;
        kept.process.signal(signal.unwrap_or(libc::SIGTERM)).await?;
        kept.wait_until(DYING, |tape| tape.end.is_some()).await;
        Ok(ToolResult::ok(format!("Signalled. {}", kept.status())))
    }

    fn shell(&self, line: &str, cwd: &str) -> Result<Command<'_>> {
        if line.trim().is_empty() {
            return Err(Error::Invalid("the command is empty; give a shell line".into()));
        }
        Ok(self.sandbox.shell(line).cwd(self.locate(cwd)))
    }

    fn processes(&self) -> &Processes {
        &self.sandbox.0.workbench.processes
    }
}

fn time(seconds: f64) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|_| seconds <= MAX_SECONDS);
    time.ok_or_else(|| Error::Invalid(format!("give a time of 0 to {MAX_SECONDS} seconds")))
}

fn with_note(text: String, note: &str) -> String {
    let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    text + &format!("{gap}[{note}.]")
}
