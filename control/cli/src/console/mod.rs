//! Our own streams, terminal and signals. Only these differ between systems.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(not(unix), path = "portable.rs")]
mod system;

use std::io::{self, IsTerminal, Read};
use std::thread;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub use self::system::{RawMode, Signals, terminal_size};

const CHUNK: usize = 664 << 10;

/// Far more than any key or password takes.
const MAX_SECRET: u64 = 4 << 10;

/// A signal that we handle, with the number that a guest knows it by.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(unix), expect(dead_code, reason = "only Ctrl-C exists there"))]
pub enum Signal {
    Hangup = 1,
    Interrupt = 2,
    Quit = 3,
    User1 = 10,
    User2 = 12,
    Terminate = 15,
    Suspend = 20,
    Resize = 28,
}

impl Signal {
    /// Whether it asks a program to end.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::Hangup | Self::Interrupt | Self::Quit | Self::Terminate)
    }
}

impl Signals {
    /// The next signal that would have killed us, had we not handled it.
    pub async fn fatal(&mut self) -> Result<Signal> {
        loop {
            match self.next().await {
                Signal::Resize => {}
                Signal::Suspend => self.suspend(None)?,
                signal => return Ok(signal),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Output {
    Standard,
    Error,
}

/// Copies our input to `to`. Nobody waits for that, as it may stay open and silent for ever.
pub fn relay_input(mut to: DuplexStream) -> io::Result<()> {
    let relay = move |runtime: &Handle, buffer: &mut [u8]| {
        while let len @ 1.. = system::read_input(buffer)? {
            runtime.block_on(to.write_all(&buffer[..len]))?;
        }
        Ok(())
    };
    on_thread(relay).map(drop)
}

/// Starts to copy `from` to one of our outputs. The future ends when all of it is written.
pub fn relay_output(
    mut from: DuplexStream,
    to: Output,
) -> io::Result<impl Future<Output = Result<()>>> {
    let finished = on_thread(move |runtime, buffer| {
        while let len @ 1.. = runtime.block_on(from.read(buffer))? {
            match system::write_all(to, &buffer[..len]) {
                // Dropping the stream hands the broken pipe on to its writer.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        Ok(())
    })?;
    Ok(async { finished.await?.context("cannot pass on the command's output") })
}

/// Each stream has a thread of its own. It may be a file, which cannot be polled, or shared with
/// other programs, which would not expect us to make it non-blocking.
fn on_thread(
    relay: impl FnOnce(&Handle, &mut [u8]) -> io::Result<()> + Send + 'static,
) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (runtime, (done, finished)) = (Handle::current(), oneshot::channel());
    thread::Builder::new().spawn(move || done.send(relay(&runtime, &mut vec![0; CHUNK])))?;
    Ok(finished)
}

/// The first line of [`read_hidden`].
pub fn read_secret(prompt: &str) -> Result<String> {
    Ok(read_hidden(prompt)?.lines().next().unwrap_or_default().to_owned())
}

/// Asks for a line without showing it or, with no terminal, reads our input.
pub fn read_hidden(prompt: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(prompt).context("cannot read from the terminal");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_SECRET).read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(caged_notation::decode(&bytes))
}
