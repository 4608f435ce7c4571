//! Turns an agent's observations into events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use caged_protocol::{FileAction, Launch, Observation, ProgramId, Resource, Status};

use super::{Changes, Failure, Watch};
use crate::Source;
use crate::record::entry::{Command, End, Entry, Fault, FileOp, Operation, Start};
use crate::record::{Log, Stamp};

/// Twice the processes that a guest can have.
const MAX_RUNNING: usize = 65_536;

/// How many programs can still be named as a parent or an actor, after their end.
const MAX_ENDED: usize = 16_384;

pub struct Observer {
    log: Arc<Log>,
    changes: Arc<Changes>,
    watch: Watch,
    /// The start event of each program that the guest must still end.
    running: HashMap<ProgramId, Stamp>,
    /// That of each running program that the host asked for, and so ends itself.
    requested: HashMap<ProgramId, Stamp>,
    /// That of the programs that ended last.
    ended: BTreeMap<ProgramId, Stamp>,
}

impl Observer {
    pub fn new(log: Arc<Log>, changes: Arc<Changes>, watch: Watch) -> Self {
        let (running, requested, ended) = Default::default();
        Self { log, changes, watch, running, requested, ended }
    }

    /// From now on, a program that is reported has just started. Returns whether that is new.
    pub fn finish_introductions(&mut self) -> bool {
        std::mem::take(&mut self.watch.is_restored)
    }

    /// `request` is the host's own event for the start that this observation reports, if any.
    pub fn observe(&mut self, seen: Observation, request: Option<Stamp>) -> Result<(), Failure> {
        match seen {
            Observation::Started { program, parent, pid, launch, .. } => {
                if self.running.len() + self.requested.len() >= MAX_RUNNING {
                    return Err(Failure::Protocol("too many programs at once".into()));
                }
                match request {
                    Some(request) => drop(self.requested.insert(program, request)),
                    None => self.started(program, parent, pid, launch),
                }
            }
            Observation::Ended { program, status } => self.ended(program, status),
            Observation::File { program, pid, action, path } => {
                let by = self.start_of(program);
                match &action {
                    FileAction::Create | FileAction::Write => self.changes.add(&path, by),
                    FileAction::Rename { to } => self.changes.add(to, by),
                    FileAction::Delete | FileAction::Read => {}
                }
                let operation = match action {
                    FileAction::Create => Operation::Create,
                    FileAction::Write => Operation::Write,
                    FileAction::Rename { to } => Operation::Rename { to },
                    FileAction::Delete => Operation::Delete,
                    FileAction::Read => Operation::Read,
                };
                self.file(operation, path, Some(pid), by);
            }
            Observation::Summary { program, folder, changes } => {
                let caged_protocol::Changes { creates, writes, renames, deletes } = changes;
                let operation = Operation::Summary { creates, writes, renames, deletes };
                self.file(operation, folder, None, self.start_of(program));
            }
            Observation::Lost { reason } => {
                self.log.push_fault(Source::Guest, Fault::RecordingLoss, reason);
            }
            Observation::Exhausted(resource) => self.exhausted(Source::Guest, resource),
        }
        Ok(())
    }

    pub fn exhausted(&self, source: Source, resource: Resource) {
        let (code, message) = match (resource, self.watch.disk_gib) {
            (Resource::Memory, _) => (
                Fault::OutOfMemory,
                format!(
                    "a process was killed for want of memory; raise --memory (memory_mb) above {}",
                    self.watch.memory_mib
                ),
            ),
            (Resource::Disk, Some(gib)) => (
                Fault::DiskFull,
                format!("the disk is full; delete files, or raise --disk (disk_gb) above {gib}"),
            ),
            (Resource::Disk, None) => (
                Fault::DiskFull,
                "the host's disk is full, and --disk does not limit a container; free some".into(),
            ),
        };
        self.log.push_fault(source, code, message);
    }

    /// The starts of the programs that have not been seen to end.
    pub fn unfinished(&self) -> impl Iterator<Item = Stamp> {
        self.running.values().copied()
    }

    fn started(&mut self, program: ProgramId, parent: Option<ProgramId>, pid: i32, launch: Launch) {
        let Launch { executable, argv, truncated, cwd, stdin_file, stdin_pipe, stdout_pipe } =
            launch;
        let stamp = self.log.push_naming(Source::Guest, self.start_of(parent), |parent| {
            let pid = Some(pid);
            let start = Start {
                argv,
                truncated,
                cwd,
                executable,
                pid,
                parent,
                stdin_file,
                stdin_pipe,
                stdout_pipe,
                exempt: None,
                resumed: self.watch.is_restored,
            };
            Entry::Command(Command::Start(start))
        });
        // A guest that uses a number twice must not pile up starts that never end.
        if let Some(earlier) = self.running.insert(program, stamp) {
            self.log.push_end(Source::Guest, earlier, End::default());
        }
    }

    fn ended(&mut self, program: ProgramId, status: Option<Status>) {
        let start = self.running.remove(&program);
        if let Some(start) = start {
            self.log.push_end(Source::Guest, start, status.map(end).unwrap_or_default());
        }
        // A process that it forked may still be running its code.
        let start = start.or_else(|| self.requested.remove(&program));
        self.ended.extend(start.map(|start| (program, start)));
        if self.ended.len() > MAX_ENDED {
            self.ended.pop_first();
        }
    }

    fn file(&self, operation: Operation, path: String, pid: Option<i32>, by: Option<Stamp>) {
        self.changes.note(!matches!(operation, Operation::Read));
        self.log.push_naming(Source::Guest, by, |command| {
            Entry::File(FileOp { operation, path, pid, command })
        });
    }

    fn start_of(&self, program: Option<ProgramId>) -> Option<Stamp> {
        let program = &program?;
        self.running
            .get(program)
            .or(self.requested.get(program))
            .or(self.ended.get(program))
            .copied()
    }
}

/// A status as the record has it. The exit code is the one that a shell would give.
pub fn end(status: Status) -> End {
    let status = crate::ExitStatus::new(super::Exit { status, timed_out: false });
    End { exit_code: Some(status.code()), signal: status.signal(), ..End::default() }
}
