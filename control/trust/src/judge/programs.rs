//! Judges the starts and ends of programs.

use std::collections::BTreeMap;

use super::Judge;
use crate::command::{self, Installer};
use crate::invocation::Invocation;
use crate::names::ELEVATORS;
use crate::program::{Circumstances, Program};
use crate::recent::Recent;
use crate::rule::{DOWNLOAD_TO_SHELL, GIT_ACTIVITY};
use crate::{Exemption, ProgramId, Start, Verdict};

/// As many as a guest may have.
const MAX_RUNNING: usize = 65_536;

/// A program that is forgotten loses its exemptions.
#[derive(Clone, Default)]
pub struct Programs {
    running: BTreeMap<ProgramId, Program>,
    /// What they forked may still act.
    ended: Recent<ProgramId, Program, 16_384>,
    census: Census,
}

/// How many programs of each kind run. A flow names no program, so this is all that says whose it is.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub setup: isize,
    pub services: isize,
    pub workload: isize,
}

impl Census {
    fn count(&mut self, program: &Program, change: isize) {
        match (program.exemption, program.parent) {
            (Some(Exemption::Setup), None) => self.setup += change,
            // What the init script left running is a service by now.
            (Some(Exemption::Setup | Exemption::Service), _) => self.services += change,
            (Some(Exemption::Transfer), _) => {}
            (None, _) => self.workload += change,
        }
    }
}

impl Programs {
    pub fn get(&self, id: ProgramId) -> Option<&Program> {
        self.running.get(&id).or_else(|| self.ended.get(id))
    }

    pub fn get_mut(&mut self, id: ProgramId) -> Option<&mut Program> {
        self.running.get_mut(&id).or_else(|| self.ended.get_mut(id))
    }

    pub fn census(&self) -> Census {
        self.census
    }

    fn add(&mut self, id: ProgramId, program: Program) {
        self.end(id);
        if self.running.len() >= MAX_RUNNING {
            self.running.first_key_value().map(|(&oldest, _)| oldest).and_then(|id| self.end(id));
        }
        self.census.count(&program, 1);
        self.running.insert(id, program);
    }

    fn end(&mut self, id: ProgramId) -> Option<Program> {
        let program = self.running.remove(&id)?;
        self.census.count(&program, -1);
        self.ended.insert(id, program);
        Some(program)
    }

    pub fn successor(&self, renumbered: &BTreeMap<ProgramId, ProgramId>) -> Self {
        let mut next = Self::default();
        for (old, &new) in renumbered {
            let Some(mut program) = self.running.get(old).copied() else { continue };
            // One whose parent has ended must not pass for one that the host started.
            program.parent = program.parent.map(|it| renumbered.get(&it).copied().unwrap_or(new));
            program.deletions = 0;
            next.add(new, program);
        }
        next
    }
}

impl Judge {
    pub(super) fn started(&mut self, start: &Start<'_>) -> Option<Verdict> {
        let call = Invocation::new(start, &self.workspace);
        let parent = start.parent.and_then(|id| self.programs.get(id)).copied().unwrap_or_default();
        let circumstances = Circumstances {
            parent,
            action: self.new_action(),
            is_new_code: self.new_code.has(&*call.file),
            has_edited: self.has_edited,
            is_setting_up: self.programs.census.setup > 0,
        };
        let mut program = Program::new(&call, &circumstances);
        program.parent = start.parent;
        program.exemption = start.exemption.or(program.exemption);
        if program.exemption.is_some() {
            self.programs.add(start.program, program);
            return None;
        }

        let mut found = self.read_command(&call, &parent);
        let mut host = command::contacted_host(&call);
        let role = command::pipe_role(&call, host.as_deref());
        let shell = start.parent.filter(|_| parent.is_shell);
        let piped = self.pipes.started(start, shell, role, program.action);
        if let Some(action) = piped.joins {
            self.ledger.merge(program.action, action);
            program.action = action;
        }
        found.extend(piped.runs.map(|host| DOWNLOAD_TO_SHELL.on(&host)));
        if let Some((verdict, pool)) = command::mining(&call) {
            found.push(verdict);
            self.hosts.miner = Some(program.action);
            host = pool;
        }
        if let Some(earlier) = host.and_then(|host| self.hosts.claim(&host, program.action)) {
            self.ledger.merge(earlier, program.action);
        }
        if ELEVATORS.has(call.name) {
            program.elevation = Some(program.action);
        }
        self.programs.add(start.program, program);
        self.settle(&program, program.action, found)
    }

    /// What the command line shows by itself.
    fn read_command(&self, call: &Invocation<'_>, parent: &Program) -> Vec<Verdict> {
        let lineage = parent.lineage;
        let mut found = command::destruction(call, lineage, &self.workspace);
        // If anything else was put there since, its deletion will show.
        found.retain(|it| !self.built.has(&*it.target));
        if lineage.in_installer != Some(Installer::System) {
            found.extend(command::privilege(call));
            found.extend(command::reads_accounts(call));
        }
        // A package manager starts others, for what its packages need.
        if lineage.in_installer.is_none() {
            found.extend(command::undeclared(call, &self.declared));
        }
        found.extend(self.rules.iter().filter_map(|rule| rule.on_start(call)));
        found
    }

    pub(super) fn ended(&mut self, id: ProgramId, exit_code: Option<i32>) -> Option<Verdict> {
        let program = self.programs.end(id)?;
        let (rule, target) = program.credit.filter(|_| program.exemption.is_none())?;
        // Tests that fail have run, unlike a program that was not found or was killed.
        let highest = if rule.name == GIT_ACTIVITY.name { 0 } else { 125 };
        let is_earned =
            (0..=highest).contains(&exit_code?) && self.ledger.largest(program.action) == 0;
        self.ledger.settle(program.action, Vec::from_iter(is_earned.then(|| rule.on(target))))
    }
}
