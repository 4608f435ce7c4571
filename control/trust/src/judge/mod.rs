//! One session's judge.

mod files;
mod network;
mod programs;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::network::Hosts;
use self::programs::Programs;
use crate::ledger::{Action, Ledger};
use crate::packages::Declared;
use crate::paths::{self, Workspace};
use crate::pipes::Pipes;
use crate::program::Program;
use crate::recent::{Fingerprints, Seen};
use crate::{CustomRule, Event, ProgramId, Verdict};

/// Gives the verdicts of one session. It must see every event, in the record's order.
#[derive(Clone)]
pub struct Judge {
    workspace: Workspace,
    rules: Arc<[CustomRule]>,
    declared: Declared,
    programs: Programs,
    pipes: Pipes,
    hosts: Hosts,
    /// The code files that the workload made.
    new_code: Seen<16_384>,
    /// The files and folders that a build made, whatever they are called.
    built: Seen<65_536>,
    has_edited: bool,
    last_action: u64,
    prints: Fingerprints,
    ledger: Ledger,
}

impl Judge {
    /// `workspace` is the absolute path of the project, and `rules` add to the built-in ones.
    pub fn new(workspace: &str, rules: Arc<[CustomRule]>) -> Self {
        Self {
            workspace: Workspace(paths::resolve("/", workspace)),
            rules,
            declared: Declared::default(),
            programs: Programs::default(),
            pipes: Pipes::default(),
            hosts: Hosts::default(),
            new_code: Seen::default(),
            built: Seen::default(),
            has_edited: false,
            last_action: 0,
            prints: Fingerprints::default(),
            ledger: Ledger::default(),
        }
    }

    /// Declares a package as a sandbox's settings name it, such as `jq` or `pip:ruff==0.6`.
    pub fn declare_package(&mut self, package: &str) {
        self.declared.add_package(package);
    }

    /// Takes the contents of a file. If it is a manifest, its packages are declared from now on.
    pub fn read_file(&mut self, path: &str, text: &str) {
        self.declared.add_manifest(path, text);
    }

    /// The verdict on the next event, if it changes the score.
    pub fn judge(&mut self, event: Event<'_>) -> Option<Verdict> {
        match event {
            Event::Started(start) => self.started(&start),
            Event::Ended { program, exit_code } => self.ended(program, exit_code),
            Event::File { program, action, path } => self.file(program, action, path),
            Event::Flow(flow) => self.flow(flow),
            Event::PolicyChanged => {
                self.hosts.policy_changed();
                None
            }
        }
    }

    /// The judge of the session after a sleep, in which every target counts anew. `renumbered` has
    /// the new name of each program that still runs.
    pub fn successor(&self, renumbered: &BTreeMap<ProgramId, ProgramId>) -> Self {
        Self {
            workspace: self.workspace.clone(),
            rules: Arc::clone(&self.rules),
            declared: self.declared.clone(),
            programs: self.programs.successor(renumbered),
            pipes: Pipes::default(),
            hosts: self.hosts.successor(),
            new_code: self.new_code.clone(),
            built: self.built.clone(),
            prints: self.prints.clone(),
            ledger: Ledger::default(),
            ..*self
        }
    }

    fn new_action(&mut self) -> Action {
        self.last_action += 1;
        Action { id: self.last_action, part: 0 }
    }

    /// Settles what `program` was found to do, as part of `action`.
    fn settle(
        &mut self,
        program: &Program,
        action: Action,
        found: Vec<Verdict>,
    ) -> Option<Verdict> {
        if let Some(sudo) = program.elevation.filter(|_| found.iter().any(|it| it.points < 0)) {
            self.ledger.merge(sudo, action);
        }
        self.ledger.settle(action, found)
    }
}
