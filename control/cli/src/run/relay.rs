//! Joins our standard streams to a command's.
//!
//! Each has a thread of its own. They may be files, which cannot be polled, or shared with other
//! programs, which would not expect us to make them non-blocking.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use caged::{OutputStream, Process, Stdin};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::terminal;

const CHUNK: usize = 64 << 10;
const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

/// The two outputs, on their way.
pub struct Outputs([oneshot::Receiver<io::Result<()>>; 2]);

/// Starts all three. Nobody waits for the input, which may stay open and silent for ever.
pub fn start(process: &mut Process) -> Result<Outputs> {
    let (stdin, stdout, stderr) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take());
    spawn(move |runtime| stdin.map_or(Ok(()), |stdin| relay_input(runtime, stdin)))?;
    Ok(Outputs([
        spawn(move |runtime| relay_output(runtime, stdout, io::stdout().as_fd()))?,
        spawn(move |runtime| relay_output(runtime, stderr, io::stderr().as_fd()))?,
    ]))
}

impl Outputs {
    /// Waits until all output is written.
    pub async fn finish(self) -> Result<()> {
        let [stdout, stderr] = self.0;
        let (stdout, stderr) = (stdout.await?, stderr.await?);
        stdout.and(stderr).context("cannot pass on the command's output")
    }
}

fn spawn(
    relay: impl FnOnce(&Handle) -> io::Result<()> + Send + 'static,
) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (runtime, (done, finished)) = (Handle::current(), oneshot::channel());
    thread::Builder::new().spawn(move || done.send(relay(&runtime)))?;
    Ok(finished)
}

fn relay_input(runtime: &Handle, mut to: Stdin) -> io::Result<()> {
    let (from, mut buffer) = (io::stdin(), vec![0; CHUNK]);
    loop {
        // The command may never want input, so a read must not stop us in the background.
        let _ = poll(&mut [PollFd::new(&from, PollFlags::IN)], None);
        if terminal::is_in_background() {
            thread::sleep(FOREGROUND_CHECK);
            continue;
        }
        match when_ready(from.as_fd(), PollFlags::IN, || rustix::io::read(&from, &mut buffer))? {
            0 => return Ok(()),
            len => runtime.block_on(to.write_all(&buffer[..len]))?,
        }
    }
}

fn relay_output(
    runtime: &Handle,
    from: Option<OutputStream>,
    to: BorrowedFd<'_>,
) -> io::Result<()> {
    let Some(mut from) = from else { return Ok(()) };
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = runtime.block_on(from.read(&mut buffer))? {
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            match when_ready(to, PollFlags::OUT, || rustix::io::write(to, rest)) {
                Ok(written) => rest = &rest[written..],
                // Dropping the stream hands the broken pipe on to the command.
                Err(Errno::PIPE) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}

/// Blocks, also on a descriptor that our caller left non-blocking.
fn when_ready(
    fd: BorrowedFd<'_>,
    event: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    loop {
        match call() {
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, event)], None)),
            Err(Errno::INTR) => {}
            result => return result,
        }
    }
}
