//! A running command, and its streams.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::{fmt, io};

use caged_protocol::{JobId, Status, TerminalSize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::watch;

use super::Output;
use crate::error::{Error, Result};
use crate::guest::{Exit, Job, Link, Reader};

const MAX_SIGNAL: i32 = 64;

/// A command that was started.
///
/// Its streams behave as pipes do. It blocks while its output is not read, and gets `SIGPIPE` if it
/// writes to a stream that was dropped. Dropping this does not kill it.
#[non_exhaustive]
pub struct Process {
    /// Its standard input, which ends when this is dropped or shut down.
    pub stdin: Option<Stdin>,
    /// Its standard output.
    pub stdout: Option<OutputStream>,
    /// Its standard error, which is empty on a terminal.
    pub stderr: Option<OutputStream>,
    job: JobId,
    exit: watch::Receiver<Option<Exit>>,
    link: Arc<Link>,
    killer: Option<Killer>,
}

/// Kills a job that still runs when this is dropped.
struct Killer(Arc<Link>, JobId, watch::Receiver<Option<Exit>>);

impl Drop for Killer {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (*self.2.borrow(), tokio::runtime::Handle::try_current()) {
            let (link, job) = (Arc::clone(&self.0), self.1);
            runtime.spawn(async move { link.signal(job, libc::SIGKILL).await });
        }
    }
}

impl Process {
    pub(super) fn new(job: Job, link: &Arc<Link>) -> Self {
        Self {
            stdin: Some(Stdin(job.stdin)),
            stdout: Some(OutputStream(job.stdout)),
            stderr: Some(OutputStream(job.stderr)),
            job: job.id,
            exit: job.exit,
            link: Arc::clone(link),
            killer: None,
        }
    }

    /// Has it killed, as by [`Self::kill`], if it is dropped before its end.
    #[must_use]
    pub fn kill_on_drop(mut self) -> Self {
        self.killer
            .get_or_insert_with(|| Killer(Arc::clone(&self.link), self.job, self.exit.clone()));
        self
    }

    /// Waits for its first process to end. By then the record holds all that it did, and its output
    /// ends with what was written so far. What it left in the background runs on.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let exit = self.exit.clone().wait_for(Option::is_some).await.map(|exit| *exit);
        exit.ok().flatten().map(ExitStatus::new).ok_or_else(|| self.link.gone())
    }

    /// How it ended, if [`Self::wait`] would return that at once.
    pub fn try_wait(&self) -> Option<ExitStatus> {
        self.exit.borrow().map(ExitStatus::new)
    }

    /// Sends a signal to every process that descends from it, also after its own end.
    pub async fn signal(&self, signal: i32) -> Result<()> {
        if !(1..=MAX_SIGNAL).contains(&signal) {
            return Err(Error::Invalid(format!("signals go from 1 to {MAX_SIGNAL}, not {signal}")));
        }
        self.link.signal(self.job, signal).await
    }

    /// Kills every process that descends from it. If the guest does not comply within the
    /// heartbeat timeout, the whole sandbox is ended.
    pub async fn kill(&self) -> Result<()> {
        self.signal(libc::SIGKILL).await
    }

    /// Resizes its terminal, if it has one.
    pub async fn resize(&self, rows: u16, cols: u16) -> Result<()> {
        self.link.resize(self.job, TerminalSize { rows, cols }).await
    }

    /// Runs it to its end with no input. If a stream passes `limit`, kills it and returns `None`.
    pub(super) async fn collect(mut self, limit: usize) -> Result<Option<Output>> {
        self.stdin = None;
        // The error is `None` for a stream that is too long.
        let read = async |stream: Option<OutputStream>| -> Result<_, Option<io::Error>> {
            let mut bytes = Vec::new();
            if let Some(stream) = stream {
                let mut stream = stream.take((limit as u64).saturating_add(1));
                stream.read_to_end(&mut bytes).await.map_err(Some)?;
            }
            if bytes.len() > limit { Err(None) } else { Ok(bytes) }
        };
        match tokio::try_join!(read(self.stdout.take()), read(self.stderr.take())) {
            Ok((stdout, stderr)) => Ok(Some(Output { status: self.wait().await?, stdout, stderr })),
            Err(None) => self.kill().await.map(|()| None),
            Err(Some(_)) => Err(self.link.gone()),
        }
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("exit", &*self.exit.borrow()).finish_non_exhaustive()
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExitStatus(Exit);

impl ExitStatus {
    pub(crate) fn new(exit: Exit) -> Self {
        Self(exit)
    }

    /// Whether it exited with code 0.
    pub fn success(self) -> bool {
        self.code() == 0
    }

    /// Its exit code or, as in a shell, 128 plus the signal that killed it.
    pub fn code(self) -> i32 {
        match self.0.status {
            Status::Code(code) => code.into(),
            Status::Signal(signal) => 128 + i32::from(signal),
        }
    }

    /// The signal that killed it.
    pub fn signal(self) -> Option<i32> {
        match self.0.status {
            Status::Code(_) => None,
            Status::Signal(signal) => Some(signal.into()),
        }
    }

    /// Whether it was killed for reaching its timeout.
    pub fn timed_out(self) -> bool {
        self.0.timed_out
    }
}

/// The standard input of a [`Process`].
#[derive(Debug)]
pub struct Stdin(DuplexStream);

impl AsyncWrite for Stdin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// The standard output or error of a [`Process`]. If the sandbox ends before the stream does,
/// reading fails after what had arrived.
#[derive(Debug)]
pub struct OutputStream(Reader);

impl AsyncRead for OutputStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.remaining();
        std::task::ready!(Pin::new(&mut self.0.pipe).poll_read(cx, buffer))?;
        let at_end = before > 0 && buffer.remaining() == before;
        if at_end && !self.0.complete.load(Ordering::Acquire) {
            let cut = "the sandbox ended before the output did";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, cut)));
        }
        Poll::Ready(Ok(()))
    }
}
