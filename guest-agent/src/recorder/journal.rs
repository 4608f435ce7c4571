//! Turns a backend's facts into observations: attributes, filters and summarises them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use caged_protocol::{
    Changes, FileAction, JobId, Launch, Observation, ProgramId, Resource, Settings, Status,
};

use super::launch;
use super::processes::{Origin, Processes};
use crate::sys::process::Pid;

/// The most programs that wait for one process's end, should it execute in a loop.
const MAX_EXEC_CHAIN: usize = 64;

const AGENT: Pid = 1;

/// What is known of the workload, and what is yet to be sent to the host.
pub struct Journal {
    settings: Settings,
    processes: Processes,
    last_program: ProgramId,
    observations: Vec<Observation>,
    summaries: BTreeMap<(String, Option<ProgramId>), Changes>,
    /// Who last read or wrote each path, and how. A file written in many calls is one write.
    recent: HashMap<String, (Pid, Option<ProgramId>, FileAction)>,
    /// How often each kind of loss happened. One that repeats is reported once a second.
    losses: BTreeMap<String, u64>,
}

impl Journal {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            processes: Processes::default(),
            last_program: 0,
            observations: Vec::new(),
            summaries: BTreeMap::new(),
            recent: HashMap::new(),
            losses: BTreeMap::new(),
        }
    }

    /// Whether no program has ever run.
    pub fn is_blank(&self) -> bool {
        self.last_program == 0
    }

    pub fn processes(&mut self) -> &mut Processes {
        &mut self.processes
    }

    /// The agent forked `pid` for a job, which either runs a program or transfers a file.
    pub fn spawned(&mut self, pid: Pid, job: JobId, runs_program: bool) {
        let origin = if runs_program { Origin::Requested } else { Origin::Transfer };
        self.processes.spawned(pid, job, origin);
    }

    pub fn executed(&mut self, pid: Pid, launch: Launch) {
        if launch.argv.is_none() {
            self.lost("a program ended before its arguments could be read");
        }
        self.last_program += 1;
        let program = self.last_program;
        let process = self.processes.get_or_add(pid);
        let job = process.job.filter(|_| process.origin == Origin::Requested);
        let parent = process.program.replace(program);
        process.origin = Origin::Workload;
        process.started.push(program);
        if process.started.len() > MAX_EXEC_CHAIN {
            let program = process.started.remove(1);
            self.observations.push(Observation::Ended { program, status: None });
        }
        self.observations.push(Observation::Started { program, parent, job, pid, launch });
    }

    /// Tells a new host of each program that runs. `renamed` gives the new id of a job that is left.
    pub fn introduce(&mut self, renamed: &BTreeMap<JobId, JobId>) {
        let mut running = Vec::new();
        for (pid, process) in self.processes.iter_mut() {
            process.job = process.job.and_then(|job| renamed.get(&job).copied());
            running.extend(process.started.last().map(|&program| (program, pid)));
        }
        running.sort_unstable();
        self.observations.extend(running.into_iter().map(|(program, pid)| Observation::Started {
            program,
            parent: None,
            job: None,
            pid,
            launch: launch::running(pid),
        }));
    }

    /// A process ended. Saying so twice does no harm.
    pub fn exited(&mut self, pid: Pid, status: Status) {
        let Some(process) = self.processes.remove(pid) else { return };
        let ended = |program| Observation::Ended { program, status: Some(status) };
        self.observations.extend(process.started.into_iter().rev().map(ended));
    }

    /// Whether what a process does to files belongs in the record.
    pub fn is_workload(&self, pid: Pid) -> bool {
        pid != AGENT && self.processes.get(pid).is_none_or(|it| it.origin == Origin::Workload)
    }

    /// A process did something to a file. Reads count only if the file is sensitive.
    pub fn file(&mut self, pid: Pid, action: FileAction, path: String) {
        if !self.is_workload(pid) || (action == FileAction::Read && !self.is_sensitive(&path)) {
            return;
        }
        let program = self.processes.get(pid).and_then(|process| process.program);
        if self.is_repeat(pid, program, &action, &path) {
            return;
        }
        let Some(folder) = self.summary_folder(&action, &path) else {
            return self.observations.push(Observation::File { program, pid, action, path });
        };
        let changes = self.summaries.entry((folder.to_owned(), program)).or_default();
        match action {
            FileAction::Create => changes.creates += 1,
            FileAction::Write => changes.writes += 1,
            FileAction::Rename { .. } => changes.renames += 1,
            FileAction::Delete => changes.deletes += 1,
            FileAction::Read => {}
        }
    }

    pub fn lost(&mut self, reason: &str) {
        *self.losses.entry(reason.to_owned()).or_default() += 1;
    }

    pub fn exhausted(&mut self, resource: Resource) {
        self.observations.push(Observation::Exhausted(resource));
    }

    /// Turns all that was being counted into observations.
    pub fn summarise(&mut self) {
        self.recent.clear();
        for ((folder, program), changes) in std::mem::take(&mut self.summaries) {
            self.observations.push(Observation::Summary { program, folder, changes });
        }
        for (reason, times) in std::mem::take(&mut self.losses) {
            let reason = if times == 1 { reason } else { format!("{reason} ({times} times)") };
            self.observations.push(Observation::Lost { reason });
        }
    }

    pub fn take(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    fn is_sensitive(&self, path: &str) -> bool {
        self.settings.sensitive_paths.iter().any(|glob| fast_glob::glob_match(glob, path))
    }

    fn is_repeat(
        &mut self,
        pid: Pid,
        program: Option<ProgramId>,
        action: &FileAction,
        path: &str,
    ) -> bool {
        match action {
            FileAction::Read | FileAction::Write => {
                let access = (pid, program, action.clone());
                return self.recent.insert(path.to_owned(), access.clone()) == Some(access);
            }
            FileAction::Rename { to } => drop(self.recent.remove(to)),
            FileAction::Create | FileAction::Delete => {}
        }
        self.recent.remove(path);
        false
    }

    /// The folder under which a change is only counted. A move in or out of one is listed.
    fn summary_folder<'a>(&self, action: &FileAction, path: &'a str) -> Option<&'a str> {
        let folder = self.outermost_summarised(path)?;
        match action {
            FileAction::Read => None,
            FileAction::Rename { to } if self.outermost_summarised(to) != Some(folder) => None,
            _ => Some(folder),
        }
    }

    fn outermost_summarised<'a>(&self, path: &'a str) -> Option<&'a str> {
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        ancestors.find(|ancestor| {
            let name = ancestor.rsplit('/').next().unwrap_or_default();
            // A project that lives in /build is no build output.
            self.settings.summarised_folders.iter().any(|folder| folder == name)
                && !Path::new(&self.settings.workdir).starts_with(ancestor)
        })
    }
}

#[cfg(test)]
#[path = "journal_test.rs"]
mod tests;
