//! Safe wrappers around the calls that rustix lacks. All of the agent's `unsafe` is here.

#![expect(unsafe_code, reason = "raw system calls")]

pub mod fanotify;
pub mod process;
pub mod ptrace;
pub mod random;
pub mod socket;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Turns a C call's -1 into the error that it stands for.
fn check<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Takes the result of a call that returns a descriptor.
///
/// # Safety
///
/// `result` is -1, or a descriptor that nothing else owns.
unsafe fn own(result: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
