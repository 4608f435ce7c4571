//! Which job and which program each live process belongs to.

use std::collections::HashMap;

use caged_protocol::{JobId, ProgramId};

use crate::sys::process::{Pid, kill};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    #[default]
    Workload,
    /// A job's first process, before it has executed the program that the host asked for.
    Requested,
    /// Work for the host, such as a file transfer. It is not the workload's.
    Transfer,
}

#[derive(Default)]
pub struct Process {
    pub origin: Origin,
    pub job: Option<JobId>,
    /// The program whose code it runs: its own last `execve`, or else its parent's.
    pub program: Option<ProgramId>,
    /// The programs that started in this process, and so end with it.
    pub started: Vec<ProgramId>,
    /// Its job was killed, so any child that it manages to fork is too.
    doomed: bool,
}

/// Follows descent rather than process groups or sessions, which a daemon leaves.
#[derive(Default)]
pub struct Processes(HashMap<Pid, Process>);

impl Processes {
    pub fn spawned(&mut self, pid: Pid, job: JobId, origin: Origin) {
        self.0.insert(pid, Process { origin, job: Some(job), ..Process::default() });
    }

    pub fn forked(&mut self, parent: Pid, child: Pid) {
        let inherited = self.0.get(&parent).map(|parent| Process {
            job: parent.job,
            program: parent.program,
            doomed: parent.doomed,
            ..Process::default()
        });
        // The agent's own children are known before their fork is reported.
        if self.0.entry(child).or_insert(inherited.unwrap_or_default()).doomed {
            kill(child, libc::SIGKILL);
        }
    }

    pub fn get(&self, pid: Pid) -> Option<&Process> {
        self.0.get(&pid)
    }

    pub fn get_or_add(&mut self, pid: Pid) -> &mut Process {
        self.0.entry(pid).or_default()
    }

    pub fn remove(&mut self, pid: Pid) -> Option<Process> {
        self.0.remove(&pid)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Pid, &mut Process)> {
        self.0.iter_mut().map(|(&pid, process)| (pid, process))
    }

    /// Signals every process of a job.
    pub fn signal(&mut self, job: JobId, signal: i32) {
        let mut members: Vec<_> =
            self.0.iter_mut().filter(|(_, process)| process.job == Some(job)).collect();
        // Parents first, as far as ids tell: a shell that saw its child die would run on.
        members.sort_unstable_by_key(|(pid, _)| **pid);
        for (&pid, process) in members {
            process.doomed |= signal == libc::SIGKILL;
            kill(pid, signal);
        }
    }
}
