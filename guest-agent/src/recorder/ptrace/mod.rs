//! The container's recorder: ptrace, with a seccomp filter that picks the calls worth a stop.
//!
//! An unprivileged namespace has no process connector, and its fanotify does not name the actor.
//! seccomp's user notification is cheaper than ptrace, but tells neither whether a call succeeded
//! nor how a process ended. The price is that the workload cannot use a debugger.

mod calls;

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use caged_protocol::{Launch, Status};
use seccompiler::BpfProgram;

use self::calls::FileCall;
use super::procfs::{self, Call};
use super::{Journal, Recorder, launch};
use crate::sys::process::{Pid, install_filter};
use crate::sys::ptrace::{self, Resume};

/// The signal that `PTRACE_O_TRACESYSGOOD` gives a stop at the end of a call.
const CALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// How long to wait for threads to leave the kernel and stop. None can run user code meanwhile.
const HOLD_PATIENCE: Duration = Duration::from_secs(1);

struct Thread {
    process: Pid,
    /// The file call that it is in.
    call: Option<FileCall>,
    /// The last program that it tried to execute.
    launch: Option<Launch>,
}

pub struct PtraceRecorder {
    filter: BpfProgram,
    threads: HashMap<Pid, Thread>,
}

impl PtraceRecorder {
    pub fn new() -> Result<Self> {
        Ok(Self { filter: calls::filter()?, threads: HashMap::new() })
    }

    /// Learns of a new thread, from its creator's stop or its own, whichever comes first.
    fn meet(&mut self, tid: Pid, journal: &mut Journal) {
        if self.threads.contains_key(&tid) {
            return;
        }
        let Some((process, parent)) = procfs::process_and_parent(tid) else { return };
        self.threads.insert(tid, Thread { process, call: None, launch: None });
        if process == tid {
            journal.processes().forked(parent, tid);
        }
    }

    fn stopped(&mut self, tid: Pid, status: i32, journal: &mut Journal) -> io::Result<Resume> {
        self.meet(tid, journal);
        let signal = libc::WSTOPSIG(status);
        match status >> 16 {
            libc::PTRACE_EVENT_SECCOMP => return self.entered_call(tid),
            0 if signal == CALL_STOP => self.left_call(tid, journal)?,
            0 => return Ok(Resume::Run(signal)),
            libc::PTRACE_EVENT_EXEC => self.executed(tid, journal)?,
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                self.meet(ptrace::event_thread(tid)?, journal);
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => return Ok(Resume::Listen),
            _ => {}
        }
        Ok(Resume::Run(0))
    }

    fn entered_call(&mut self, tid: Pid) -> io::Result<Resume> {
        let thread = self.threads.get_mut(&tid).ok_or(io::ErrorKind::NotFound)?;
        let r = ptrace::registers(tid)?;
        let call = Call {
            number: r.orig_rax.cast_signed(),
            args: [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9],
        };
        if matches!(call.number, libc::SYS_execve | libc::SYS_execveat) {
            thread.launch = launch::requested(tid, call);
        }
        thread.call = FileCall::enter(tid, call);
        Ok(if thread.call.is_some() { Resume::ToCallExit } else { Resume::Run(0) })
    }

    fn left_call(&mut self, tid: Pid, journal: &mut Journal) -> io::Result<()> {
        let thread = self.threads.get_mut(&tid).ok_or(io::ErrorKind::NotFound)?;
        let result = ptrace::registers(tid)?.rax.cast_signed();
        if let Some(call) = thread.call.take().filter(|_| result >= 0) {
            match call.changes(tid, result) {
                Some(changes) => {
                    for (action, path) in changes {
                        journal.file(thread.process, action, path);
                    }
                }
                None => journal.lost("a file was used whose path could not be read"),
            }
        }
        Ok(())
    }

    fn executed(&mut self, pid: Pid, journal: &mut Journal) -> io::Result<()> {
        // Whichever thread called `execve` has taken over the process's id.
        let caller = self.threads.remove(&ptrace::event_thread(pid)?);
        self.threads.insert(pid, Thread { process: pid, call: None, launch: None });
        let launch = caller.and_then(|caller| caller.launch);
        journal.executed(pid, launch.unwrap_or_else(|| launch::running(pid)));
        Ok(())
    }
}

impl Recorder for PtraceRecorder {
    fn adopt(&mut self, pid: Pid) -> io::Result<()> {
        ptrace::seize(pid)?;
        self.threads.insert(pid, Thread { process: pid, call: None, launch: None });
        Ok(())
    }

    fn enter(&self) -> io::Result<()> {
        install_filter(&self.filter)
    }

    fn waited(&mut self, tid: Pid, status: i32, journal: &mut Journal) -> Result<Option<Status>> {
        if libc::WIFSTOPPED(status) {
            let resume = self.stopped(tid, status, journal);
            return match resume.and_then(|how| ptrace::resume(tid, how)) {
                // A tracee that was killed while stopped answers nothing, and its end comes next.
                Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                    Err(anyhow::Error::new(error).context("cannot follow a process"))
                }
                _ => Ok(None),
            };
        }
        // The kernel reports a process's first thread last, with the status of the whole.
        let status = Status::from_wait(status);
        self.threads.remove(&tid);
        journal.exited(tid, status);
        Ok(Some(status))
    }

    fn hold_all(&mut self, _journal: &mut Journal) -> Result<()> {
        // A thread that cannot be interrupted is dead, and one not met yet starts stopped.
        self.threads.keys().for_each(|&tid| drop(ptrace::interrupt(tid)));
        let give_up = Instant::now() + HOLD_PATIENCE;
        while self.threads.keys().any(|&tid| procfs::is_runnable(tid)) && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}
