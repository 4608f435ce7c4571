//! The microVM's recorder, made of the guest kernel's own reports.
//!
//! - A fanotify permission event holds each `execve` while its arguments are read.
//! - The process connector says which of those succeeded, and reports forks and exits.
//! - A second fanotify group reports file changes and reads, without holding anyone. A third
//!   does what it can of that for the host's folders.
//!
//! The queues have no common order, so [`KernelRecorder::catch_up`] restores the one that
//! matters: a process is forked, acts, and only then executes or ends.

mod connector;
mod events;
mod files;
mod folders;
mod freezer;
mod mounts;
mod shared;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use caged_protocol::{Launch, Mount, Status, text};
use rustix::event::{PollFd, PollFlags};

use self::connector::{Connector, ProcessEvent};
use self::files::FileWatch;
use self::freezer::Freezer;
use self::mounts::Mounts;
use self::shared::SharedWatch;
use super::procfs::{self, Call};
use super::{Journal, Recorder, launch};
use crate::boot::Disks;
use crate::docker::Stores;
use crate::sys::fanotify::Opened;
use crate::sys::process::Pid;
use crate::sys::{fanotify, ptrace};

/// After file events, the next ones wait this long, so that the kernel merges repeats and a busy
/// writer does not wake the agent for each call.
const FILE_BATCHING: Duration = Duration::from_millis(10);

/// The most held threads that one turn lets go.
const HOLDS_PER_TURN: usize = 32;

/// More than one `execve` opens: a program, its interpreters and the dynamic loader.
const FILES_PER_ATTEMPT: usize = 8;

/// An `execve` that was held. If it fails, nothing says so.
#[derive(Default)]
struct Attempt {
    launch: Option<Launch>,
    /// The files that the process was last held for, the newest first.
    files: VecDeque<String>,
}

impl Attempt {
    /// Its launch, unless `process` now runs a file that it never opened.
    fn confirm(self, process: Pid) -> Option<Launch> {
        let (launch, running) = (self.launch?, procfs::link(process, "exe"));
        let is_known =
            running == launch.executable || running.is_none_or(|file| self.files.contains(&file));
        is_known.then_some(launch)
    }
}

pub struct KernelRecorder {
    holds: OwnedFd,
    connector: Connector,
    files: FileWatch,
    shared: SharedWatch,
    mounts: Mounts,
    docker: Stores,
    freezer: Freezer,
    /// The number of live threads in each process.
    threads: HashMap<Pid, u32>,
    /// The last program that each process tried to execute.
    attempts: HashMap<Pid, Attempt>,
    /// Exits that wait for the file events before them.
    exits: Vec<(Pid, Status)>,
    files_rest_until: Option<Instant>,
}

impl KernelRecorder {
    pub fn new(disks: Disks, shared: &[Mount], journal: &mut Journal) -> Result<Self> {
        for mount in shared.iter().filter(|mount| !mount.read_only) {
            let path = text(mount.path.as_encoded_bytes());
            journal.lost(&format!(
                "in the host's folder at {path}, reads and writes are recorded, but not creations, \
                 renames or deletions"
            ));
        }
        let holds = watch_executions(shared)
            .context("cannot watch programs; the kernel needs FANOTIFY_ACCESS_PERMISSIONS")?;
        Ok(Self {
            holds,
            connector: Connector::open()
                .context("cannot watch processes; the kernel needs CONNECTOR and PROC_EVENTS")?,
            files: FileWatch::open(disks.image.into())
                .context("cannot watch files; the kernel needs FANOTIFY and FHANDLE")?,
            shared: SharedWatch::open(shared).context("cannot watch the host's folders")?,
            docker: Stores::new(disks.writable),
            mounts: Mounts::open().context("cannot watch mounts")?,
            freezer: Freezer::open().context("cannot open the control groups")?,
            threads: HashMap::new(),
            attempts: HashMap::new(),
            exits: Vec::new(),
            files_rest_until: None,
        })
    }

    fn catch_up(&mut self, journal: &mut Journal) -> Result<()> {
        self.read_processes(journal)?;
        // These processes ended before the files are read, so that read has all that they did.
        let exits = std::mem::take(&mut self.exits);
        let batch = self.files.read(journal).context("cannot read file events")?;
        let uses = self.shared.read();
        let is_busy = !batch.is_empty() || !uses.is_empty();
        self.files_rest_until = is_busy.then(|| Instant::now() + FILE_BATCHING);
        if is_busy {
            // Whoever caused these may have been forked since the first read.
            self.read_processes(journal)?;
            self.files.record(&batch, journal);
            shared::record(uses, journal);
        }
        for (pid, status) in exits {
            journal.exited(pid, status);
        }
        Ok(())
    }

    fn read_processes(&mut self, journal: &mut Journal) -> Result<()> {
        for event in self.connector.read().context("cannot read process events")? {
            match event {
                ProcessEvent::Forked { parent, child } => {
                    self.threads.insert(child, 1);
                    journal.processes().forked(parent, child);
                }
                ProcessEvent::ThreadStarted { process } => {
                    *self.threads.entry(process).or_insert(1) += 1;
                }
                ProcessEvent::Executed { process } => {
                    // Only a static program on an unwatched file system gets here without a hold.
                    let launch =
                        self.attempts.remove(&process).and_then(|last| last.confirm(process));
                    journal.executed(process, launch.unwrap_or_else(|| launch::running(process)));
                }
                ProcessEvent::ThreadEnded { process, status } => {
                    let threads = self.threads.entry(process).or_insert(1);
                    *threads -= 1;
                    if *threads == 0 {
                        self.threads.remove(&process);
                        self.attempts.remove(&process);
                        self.exits.push((process, status));
                    }
                }
                ProcessEvent::Overflowed => {
                    journal.lost("processes came faster than they could be recorded");
                }
            }
        }
        Ok(())
    }

    /// Reads the call of a held thread. One `execve` is held once more for each interpreter.
    fn inspect(&mut self, held: &Opened, journal: &mut Journal) {
        let tid = held.tid;
        let known = Some(tid).filter(|tid| self.threads.contains_key(tid));
        let Some(process) = known.or_else(|| Some(procfs::process_and_parent(tid)?.0)) else {
            return;
        };
        if !self.threads.contains_key(&process) {
            // Root can silence the connector, but not these holds.
            journal.lost("the kernel did not report a process, so what it ran is missing");
            return;
        }
        self.mounts.check_namespace_of(tid, journal);
        let attempt = self.attempts.entry(process).or_default();
        attempt.launch = blocked_call(tid).and_then(|call| launch::requested(tid, call));
        let file = procfs::path_of(&held.file).unwrap_or_default();
        self.docker.prepare_for(&file);
        attempt.files.push_front(file);
        attempt.files.truncate(FILES_PER_ATTEMPT);
    }
}

impl Recorder for KernelRecorder {
    fn interests(&self) -> Vec<PollFd<'_>> {
        let mut interests = vec![
            PollFd::new(&self.holds, PollFlags::IN),
            PollFd::new(&self.connector, PollFlags::IN),
            self.mounts.interest(),
        ];
        if self.files_rest_until.is_none() {
            interests.push(PollFd::new(&self.files, PollFlags::IN));
            interests.push(PollFd::new(&self.shared, PollFlags::IN));
        }
        interests
    }

    fn due(&self) -> Option<Instant> {
        if self.exits.is_empty() { self.files_rest_until } else { Some(Instant::now()) }
    }

    fn collect(&mut self, journal: &mut Journal) -> Result<()> {
        // When the agent cannot open a program for its event, the kernel refuses to run it.
        let next_held = || fanotify::next_opened(self.holds.as_fd()).ok()?;
        let held: Vec<_> = std::iter::from_fn(next_held).take(HOLDS_PER_TURN).collect();
        // What the held threads did so far belongs to the programs that they are leaving.
        self.catch_up(journal)?;
        self.mounts.check(self.holds.as_fd(), journal);
        for thread in held {
            self.inspect(&thread, journal);
            // It fails if the thread was killed while it waited.
            let _ = thread.allow(self.holds.as_fd());
        }
        Ok(())
    }

    fn waited(&mut self, pid: Pid, status: i32, journal: &mut Journal) -> Result<Option<Status>> {
        // A process can make PID 1 its tracer, and would then wait for it at every signal.
        if libc::WIFSTOPPED(status) {
            let _ = ptrace::detach(pid, libc::WSTOPSIG(status));
            return Ok(None);
        }
        self.catch_up(journal)?;
        // The connector may report an exit after `wait` has.
        let status = Status::from_wait(status);
        journal.exited(pid, status);
        Ok(Some(status))
    }

    fn hold_all(&mut self, journal: &mut Journal) -> Result<()> {
        self.freezer.freeze();
        self.catch_up(journal)
    }

    fn release_all(&mut self) {
        self.freezer.thaw();
    }
}

fn watch_executions(shared: &[Mount]) -> io::Result<OwnedFd> {
    // Each queued event is a blocked thread, and one that did not fit would be let through unseen.
    let flags = libc::FAN_CLASS_CONTENT | libc::FAN_REPORT_TID | libc::FAN_UNLIMITED_QUEUE;
    let group = fanotify::group(flags)?;
    let own = files::WATCHED.into_iter().map(|(root, _)| OsStr::new(root));
    for root in own.chain(shared.iter().map(|mount| &*mount.path)) {
        fanotify::watch(group.as_fd(), root, libc::FAN_OPEN_EXEC_PERM)?;
    }
    Ok(group)
}

/// The call in which a thread is held. Its event is queued just before it goes to sleep.
fn blocked_call(tid: Pid) -> Option<Call> {
    for _ in 0..1000 {
        let line = fs::read_to_string(format!("{tid}/syscall")).ok()?;
        if !line.starts_with("running") {
            return Call::parse(&line);
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    None
}
