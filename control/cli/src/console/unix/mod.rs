//! Streams, a terminal and signals, as Unix has them.

mod signals;
mod terminal;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

pub use self::signals::Signals;
pub use self::terminal::{RawMode, size as terminal_size};
use super::Output;

const FOREGROUND_CHECK: Duration = Duration::from_millis(100);

pub fn read_input(buffer: &mut [u8]) -> io::Result<usize> {
    let from = io::stdin();
    loop {
        // The command may never want input, so a read must not stop us in the background.
        let _ = poll(&mut [PollFd::new(&from, PollFlags::IN)], None);
        if !terminal::is_in_background() {
            return when_ready(from.as_fd(), PollFlags::IN, || {
                rustix::io::read(&from, &mut *buffer)
            });
        }
        thread::sleep(FOREGROUND_CHECK);
    }
}

pub fn write_all(to: Output, mut data: &[u8]) -> io::Result<()> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let to = match to {
        Output::Standard => stdout.as_fd(),
        Output::Error => stderr.as_fd(),
    };
    while !data.is_empty() {
        data = &data[when_ready(to, PollFlags::OUT, || rustix::io::write(to, data))?..];
    }
    Ok(())
}

/// Blocks, also on a descriptor that our caller left non-blocking.
fn when_ready(
    fd: BorrowedFd<'_>,
    event: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, event)], None)),
            Err(Errno::INTR) => {}
            result => return Ok(result?),
        }
    }
}
