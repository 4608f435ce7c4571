//! A program in a sandbox, with byte-exact streams.

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use caged_api::{INPUT_WINDOW, ProcessReport, ProcessRequest, ProcessStart, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;
use tokio_util::task::AbortOnDropHandle;

use super::{Client, Frame, Receiver, Sender};
use crate::text;

const CHUNK: usize = 64 << 10;

/// How much of a helper program's complaint is kept.
const MAX_COMPLAINT: u64 = 2 << 10;

/// Its streams behave as pipes do: unread output holds it up, and dropping one closes it.
/// Dropping `exit` and `control` kills it.
pub struct Process {
    pub stdin: DuplexStream,
    pub stdout: DuplexStream,
    pub stderr: DuplexStream,
    pub control: Control,
    /// Ends after the last output was handed over. Only its success shows that this is whole.
    pub exit: AbortOnDropHandle<Result<Exit>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// As in a shell.
    pub code: i32,
    pub signal: Option<i32>,
    pub timed_out: bool,
}

#[derive(Clone)]
pub struct Control {
    sender: Sender,
    shared: Arc<Shared>,
}

struct Shared {
    /// How much more input the server takes.
    credit: Semaphore,
    /// Not a count: one report can answer several signals.
    has_unheard_signal: AtomicBool,
    is_held_up: AtomicBool,
    has_ended: AtomicBool,
}

impl Client {
    /// Returns once the program runs.
    pub async fn spawn(&self, sandbox: &str, start: ProcessStart) -> Result<Process> {
        let (sender, mut receiver) = self.get(&["sandboxes", sandbox, "process"]).socket().await?;
        sender.request(&ProcessRequest::Start(start)).await?;
        loop {
            match receiver.next().await? {
                Frame::Report(ProcessReport::Started) => return Ok(Process::new(sender, receiver)),
                Frame::Report(ProcessReport::Failed { problem }) => bail!(problem),
                _ => {}
            }
        }
    }

    /// Runs a helper program, such as `tar`, between two blocking functions: `feed` writes its
    /// input while `consume` reads its output. Unless it succeeds, the error is what it complained of.
    pub async fn pipe<T: Send + 'static>(
        &self,
        sandbox: &str,
        start: ProcessStart,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
        consume: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Process { stdin, stdout, stderr, exit, .. } = self.spawn(sandbox, start).await?;
        let mut input = BufWriter::with_capacity(CHUNK, SyncIoBridge::new(stdin));
        let mut output = SyncIoBridge::new(stdout);
        let fed = spawn_blocking(move || feed(&mut input).and_then(|()| Ok(input.flush()?)));
        let consumed = spawn_blocking(move || {
            let result = consume(&mut output)?;
            // An archive's padding, for one, must not earn its writer a `SIGPIPE`.
            io::copy(&mut output, &mut io::sink())?;
            anyhow::Ok(result)
        });
        let (fed, consumed, complaint, exit) = tokio::join!(fed, consumed, complaint(stderr), exit);
        let (fed, consumed, exit) = (fed?, consumed?, exit??);
        // A failure on one side fails the other too, so this order finds the first cause.
        if let Err(error) = fed
            && !crate::is_broken_pipe(&error)
        {
            return Err(error);
        }
        let has_failed = exit.code != 0 && (consumed.is_ok() || !complaint.is_empty());
        let detail = if complaint.is_empty() { format!("exit {}", exit.code) } else { complaint };
        ensure!(!has_failed, "in the sandbox: {detail}");
        consumed
    }
}

/// The start of what a program wrote, on one line.
async fn complaint(mut stderr: DuplexStream) -> String {
    let mut kept = Vec::new();
    // A pipe in memory does not fail.
    let _ = (&mut stderr).take(MAX_COMPLAINT).read_to_end(&mut kept).await;
    let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
    String::from_utf8_lossy(&kept).trim().lines().collect::<Vec<_>>().join("; ")
}

impl Process {
    fn new(sender: Sender, receiver: Receiver) -> Self {
        let shared = Shared {
            credit: Semaphore::new(INPUT_WINDOW),
            has_unheard_signal: false.into(),
            is_held_up: false.into(),
            has_ended: false.into(),
        };
        let control = Control { sender, shared: Arc::new(shared) };
        let [(stdin, input), (stdout, output), (stderr, errors)] = [CHUNK; 3].map(duplex);
        let driver = control.clone();
        let exit = tokio::spawn(async move {
            let reports = driver.receive(receiver, [Some(output), Some(errors)]);
            tokio::pin!(reports);
            let exit = tokio::select! {
                exit = &mut reports => exit,
                // If input cannot be sent, the reports say why.
                _ = driver.send_input(input) => reports.await,
            };
            driver.shared.has_ended.store(true, Relaxed);
            exit
        });
        Self { stdin, stdout, stderr, control, exit: AbortOnDropHandle::new(exit) }
    }
}

impl Control {
    /// Signals it, and all that descends from it. `signal` is the number that Linux gives it.
    pub async fn signal(&self, signal: i32) {
        self.shared.has_unheard_signal.store(true, Relaxed);
        self.tell(&ProcessRequest::Signal { signal }).await;
    }

    pub async fn resize(&self, [rows, cols]: [u16; 2]) {
        self.tell(&ProcessRequest::Resize { rows, cols }).await;
    }

    /// Whether the guest's agent has yet to say that it heard a signal.
    pub fn has_unheard_signal(&self) -> bool {
        self.shared.has_unheard_signal.load(Relaxed)
    }

    /// Whether the server's reports wait behind output that nobody reads.
    pub fn is_held_up(&self) -> bool {
        self.shared.is_held_up.load(Relaxed)
    }

    /// Whether all that is left is to read its last output.
    pub fn has_ended(&self) -> bool {
        self.shared.has_ended.load(Relaxed)
    }

    async fn tell(&self, request: &ProcessRequest) {
        // The program may have ended just now. If the socket broke instead, its exit says so.
        let _ = self.sender.request(request).await;
    }

    async fn send_input(&self, mut input: DuplexStream) -> Result<()> {
        let mut frame = vec![stream::STDIN; 1 + CHUNK];
        while let len @ 1.. = input.read(&mut frame[1..]).await? {
            self.shared.credit.acquire_many(len.try_into()?).await?.forget();
            self.sender.data(&frame[..=len]).await?;
        }
        self.sender.request(&ProcessRequest::CloseInput).await
    }

    async fn receive(
        &self,
        mut receiver: Receiver,
        [mut stdout, mut stderr]: [Option<DuplexStream>; 2],
    ) -> Result<Exit> {
        let Shared { credit, has_unheard_signal, .. } = &*self.shared;
        loop {
            match receiver.next().await? {
                Frame::Data(frame) => match &frame[..] {
                    [stream::STDOUT, data @ ..] => self.deliver(frame[0], data, &mut stdout).await,
                    [stream::STDERR, data @ ..] => self.deliver(frame[0], data, &mut stderr).await,
                    _ => {}
                },
                Frame::Report(ProcessReport::Credit { bytes }) => {
                    credit.add_permits(bytes.min(INPUT_WINDOW));
                }
                Frame::Report(ProcessReport::Signalled) => has_unheard_signal.store(false, Relaxed),
                Frame::Report(ProcessReport::Exit { code, signal, timed_out }) => {
                    return Ok(Exit { code, signal, timed_out });
                }
                Frame::Report(ProcessReport::OverBudget { message }) => {
                    text::interject(&format!(
                        "{message}, in another terminal; the command then goes on"
                    ));
                }
                Frame::Report(ProcessReport::Failed { problem }) => bail!(problem),
                Frame::Report(ProcessReport::Started | ProcessReport::Unknown) => {}
            }
        }
    }

    async fn deliver(&self, stream: u8, data: &[u8], to: &mut Option<DuplexStream>) {
        let Some(pipe) = to else { return };
        self.shared.is_held_up.store(true, Relaxed);
        let written = pipe.write_all(data).await;
        self.shared.is_held_up.store(false, Relaxed);
        if written.is_err() {
            *to = None;
            self.tell(&ProcessRequest::CloseOutput { stream }).await;
        }
    }
}
