//! Turns an agent's observations into events.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use caged_protocol::{Changes, FileAction, Launch, Observation, ProgramId, Status};

use super::Failure;
use crate::Source;
use crate::record::entry::{Command, End, Entry, Fault, FileOp, Operation, Start};
use crate::record::{Log, Stamp};

/// Twice the processes that a guest can have.
const MAX_RUNNING: usize = 65_536;

/// How many programs can still be named as a parent or an actor, after their end.
const MAX_ENDED: usize = 16_384;

pub struct Observer {
    log: Arc<Log>,
    /// The start event of each program that the guest must still end.
    running: HashMap<ProgramId, Stamp>,
    /// That of each running program that the host asked for, and so ends itself.
    requested: HashMap<ProgramId, u64>,
    /// That of the programs that ended last.
    ended: BTreeMap<ProgramId, u64>,
}

impl Observer {
    pub fn new(log: Arc<Log>) -> Self {
        Self { log, running: HashMap::new(), requested: HashMap::new(), ended: BTreeMap::new() }
    }

    /// `request` is the host's own event for the start that this observation reports, if any.
    pub fn observe(&mut self, seen: Observation, request: Option<Stamp>) -> Result<(), Failure> {
        match seen {
            Observation::Started { program, parent, pid, launch, .. } => {
                if self.running.len() + self.requested.len() >= MAX_RUNNING {
                    return Err(Failure::Protocol("too many programs at once".into()));
                }
                match request {
                    Some(request) => drop(self.requested.insert(program, request.sequence)),
                    None => self.started(program, parent, pid, launch),
                }
            }
            Observation::Ended { program, status } => self.ended(program, status),
            Observation::File { program, pid, action, path } => {
                let operation = match action {
                    FileAction::Create => Operation::Create,
                    FileAction::Write => Operation::Write,
                    FileAction::Rename { to } => Operation::Rename { to },
                    FileAction::Delete => Operation::Delete,
                    FileAction::Read => Operation::Read,
                };
                self.file(operation, path, Some(pid), program);
            }
            Observation::Summary { program, folder, changes } => {
                let Changes { creates, writes, renames, deletes } = changes;
                self.file(
                    Operation::Summary { creates, writes, renames, deletes },
                    folder,
                    None,
                    program,
                );
            }
            Observation::Lost { reason: message } => {
                let entry = Entry::Error { code: Fault::RecordingLoss, message, console: None };
                self.log.push(Source::Guest, &entry);
            }
        }
        Ok(())
    }

    /// The starts of the programs that have not been seen to end.
    pub fn unfinished(&self) -> impl Iterator<Item = Stamp> {
        self.running.values().copied()
    }

    fn started(&mut self, program: ProgramId, parent: Option<ProgramId>, pid: i32, launch: Launch) {
        let Launch { executable, argv, truncated, cwd, stdin_pipe, stdout_pipe } = launch;
        let (pid, parent) = (Some(pid), self.sequence(parent));
        let start =
            Start { argv, truncated, cwd, executable, pid, parent, stdin_pipe, stdout_pipe };
        let stamp = self.log.push(Source::Guest, &Entry::Command(Command::Start(start)));
        self.running.insert(program, stamp);
    }

    fn ended(&mut self, program: ProgramId, status: Option<Status>) {
        let start = self.running.remove(&program);
        if let Some(start) = start {
            self.log.push_end(Source::Guest, start, status.map(end).unwrap_or_default());
        }
        let sequence =
            start.map(|start| start.sequence).or_else(|| self.requested.remove(&program));
        // A process that it forked may still be running its code.
        self.ended.extend(sequence.map(|sequence| (program, sequence)));
        if self.ended.len() > MAX_ENDED {
            self.ended.pop_first();
        }
    }

    fn file(&self, operation: Operation, path: String, pid: Option<i32>, by: Option<ProgramId>) {
        let file_op = FileOp { operation, path, pid, command: self.sequence(by) };
        self.log.push(Source::Guest, &Entry::File(file_op));
    }

    fn sequence(&self, program: Option<ProgramId>) -> Option<u64> {
        let program = program?;
        let running = self.running.get(&program).map(|start| &start.sequence);
        running.or(self.requested.get(&program)).or(self.ended.get(&program)).copied()
    }
}

/// A status as the record has it. The exit code is the one that a shell would give.
pub fn end(status: Status) -> End {
    let status = crate::ExitStatus::new(super::Exit { status, timed_out: false });
    End { exit_code: Some(status.code()), signal: status.signal(), ..End::default() }
}
