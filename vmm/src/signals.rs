//! The signal that gets a vCPU out of the guest, and keeping all others away from monitor threads.

#![expect(unsafe_code, reason = "signal masks and tgkill have no safe wrapper")]

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr;

use vmm_sys_util::signal::register_signal_handler;

/// Signals that a thread causes itself. Blocking them would only hide a crash's report.
const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];

pub(crate) fn kick_signal() -> c_int {
    libc::SIGRTMIN() + 4
}

/// The handler does nothing: the signal has done its work by making `KVM_RUN` return.
pub(crate) fn install_kick_handler() -> io::Result<()> {
    extern "C" fn ignore(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    Ok(register_signal_handler(kick_signal(), ignore)?)
}

/// Keeps the embedder's signal handlers off this thread, where its filter would break them.
pub(crate) fn block_foreign_signals() -> io::Result<()> {
    // SAFETY: `sigset_t` is plain data, and each call gets a valid pointer to it or a null one.
    let error = unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for signal in FAULTS.into_iter().chain([kick_signal()]) {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, ptr::null_mut())
    };
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

/// A thread of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadId {
    process: libc::pid_t,
    thread: libc::pid_t,
}

impl ThreadId {
    pub(crate) fn current() -> Self {
        // SAFETY: Neither call takes an argument or can fail.
        unsafe { Self { process: libc::getpid(), thread: libc::gettid() } }
    }

    pub(crate) fn kick(self) -> io::Result<()> {
        // SAFETY: The call takes no pointer, and the signal's handler does nothing.
        match unsafe { libc::syscall(libc::SYS_tgkill, self.process, self.thread, kick_signal()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
