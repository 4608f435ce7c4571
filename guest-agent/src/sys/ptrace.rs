//! The ptrace requests that the recorders use.

use std::io;
use std::mem::MaybeUninit;

use super::check;
use super::process::Pid;

/// How a stopped tracee goes on.
#[derive(Clone, Copy)]
pub enum Resume {
    /// It runs, and is given this signal unless that is 0.
    Run(i32),
    /// It runs until the current system call returns.
    ToCallExit,
    /// It stays stopped by job control, until `SIGCONT`.
    Listen,
}

/// Makes a request that takes no pointer.
fn request(request: libc::c_uint, tid: Pid, data: i32) -> io::Result<()> {
    // SAFETY: every caller names a request that reads `data` as a number and ignores `addr`.
    check(unsafe { libc::ptrace(request, tid, 0usize, i64::from(data)) }).map(drop)
}

/// Traces `pid` and all that descends from it. They are killed if the tracer dies.
pub fn seize(pid: Pid) -> io::Result<()> {
    let options = libc::PTRACE_O_EXITKILL
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEVFORK;
    request(libc::PTRACE_SEIZE, pid, options)
}

/// Lets a stopped tracee go for good, and gives it `signal`.
pub fn detach(tid: Pid, signal: i32) -> io::Result<()> {
    request(libc::PTRACE_DETACH, tid, signal)
}

/// Makes a tracee stop before it next runs in user space.
pub fn interrupt(tid: Pid) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT, tid, 0)
}

/// Lets a stopped tracee go on.
pub fn resume(tid: Pid, how: Resume) -> io::Result<()> {
    match how {
        Resume::Run(signal) => request(libc::PTRACE_CONT, tid, signal),
        Resume::ToCallExit => request(libc::PTRACE_SYSCALL, tid, 0),
        Resume::Listen => request(libc::PTRACE_LISTEN, tid, 0),
    }
}

/// The thread id that a fork, clone or exec stop is about.
pub fn event_thread(tid: Pid) -> io::Result<Pid> {
    let mut message: libc::c_ulong = 0;
    // SAFETY: the kernel writes one `unsigned long`.
    check(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, tid, 0usize, &raw mut message) })?;
    message.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}

/// A stopped tracee's registers.
pub fn registers(tid: Pid) -> io::Result<libc::user_regs_struct> {
    let mut registers = MaybeUninit::<libc::user_regs_struct>::uninit();
    // SAFETY: on success the kernel has filled the whole structure.
    unsafe {
        check(libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, registers.as_mut_ptr()))?;
        Ok(registers.assume_init())
    }
}
