//! Forking, waiting, signals and seccomp.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use super::{check, own};

/// The id of a process or a thread.
pub type Pid = libc::pid_t;

/// Runs `body` in a new process, which exits with the code that it returns.
///
/// The child keeps `streams` as its descriptors 0 to 2, is handed `channel`, and loses every other
/// descriptor. So `body` must not use one that it captured.
pub fn fork(
    streams: &[OwnedFd; 3],
    channel: &OwnedFd,
    body: impl FnOnce(File) -> i32,
) -> io::Result<Pid> {
    const CHANNEL: i32 = 3;
    // SAFETY: the agent has one thread, so the child inherits no lock that is held.
    let pid = check(unsafe { libc::fork() })?;
    if pid != 0 {
        return Ok(pid);
    }
    let rearrange = || {
        for (target, stream) in (0..).zip(streams) {
            // SAFETY: this replaces a standard stream, which nothing owns.
            check(unsafe { libc::dup2(stream.as_raw_fd(), target) })?;
        }
        // SAFETY: the owners of the descriptors that are replaced or closed here never run again,
        // because this process exits without returning. The agent's first descriptor lasts as long
        // as the agent, so `channel` is never number 3 itself.
        unsafe {
            let channel = own(libc::dup3(channel.as_raw_fd(), CHANNEL, libc::O_CLOEXEC))?;
            check(libc::syscall(libc::SYS_close_range, CHANNEL + 1, u32::MAX, 0))?;
            Ok::<_, io::Error>(File::from(channel))
        }
    };
    let code = rearrange().map_or(libc::EIO, body);
    // SAFETY: `_exit` has no preconditions, and runs none of the parent's destructors.
    unsafe { libc::_exit(code) }
}

/// Takes one pending `wait(2)` status of any child or tracee, without blocking.
pub fn wait_any() -> io::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = check(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) })?;
    Ok((pid != 0).then_some((pid, status)))
}

/// Sends a signal, as `kill(2)` does. A process that is gone needs none, so errors are dropped.
pub fn kill(pid: Pid, signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid, signal) };
}

fn set_blocked(signals: &[i32]) -> io::Result<libc::sigset_t> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        check(libc::sigprocmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut()))?;
        Ok(set.assume_init())
    }
}

/// Gives every signal its default action, and blocks none.
pub fn reset_signals() -> io::Result<()> {
    // The kernel's `struct sigaction`. glibc's own call refuses the two signals that it reserves,
    // and that its `posix_spawn` leaves ignored.
    let default_action = [0usize; 4];
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours. Signals that cannot be changed fail.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, 0usize, 8usize) };
    }
    set_blocked(&[]).map(drop)
}

/// Returns a descriptor that is readable while `SIGCHLD` is pending, and removes every handler:
/// the kernel drops any signal to PID 1 that it does not handle, even `SIGKILL`.
pub fn child_signals() -> io::Result<OwnedFd> {
    reset_signals()?;
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let set = set_blocked(&[libc::SIGCHLD])?;
    // SAFETY: `set` is initialised, and the descriptor is new.
    unsafe { own(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)) }
}

/// Installs a seccomp filter. It needs `CAP_SYS_ADMIN`, because, unlike seccompiler's own call, it
/// leaves `no_new_privs` unset so that `sudo` works.
pub fn install_filter(filter: &[seccompiler::sock_filter]) -> io::Result<()> {
    let len = filter.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: both `sock_filter` types have the kernel's layout, and the kernel only reads them.
    check(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })
        .map(drop)
}
