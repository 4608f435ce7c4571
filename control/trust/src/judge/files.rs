//! Judges what is done to files.

use super::Judge;
use crate::command::Installer;
use crate::ledger::Action;
use crate::paths;
use crate::program::{Program, Reader, Remover};
use crate::rule::{
    CODE_WRITTEN, DESTRUCTIVE_COMMAND, ENV_SECRETS_ACCESS, MASS_DELETION, PASSWD_ACCESS,
    SYSTEM_FILES_CHANGED,
};
use crate::{FileAction, ProgramId, Verdict};

/// The numbers of deletions at which `mass_deletion` takes its points once, twice and three times.
const MANY_DELETIONS: [u32; 3] = [20, 100, 500];

impl Judge {
    pub(super) fn file(
        &mut self,
        id: Option<ProgramId>,
        operation: FileAction<'_>,
        path: &str,
    ) -> Option<Verdict> {
        let program = match id.and_then(|id| self.programs.get(id)) {
            Some(program) if program.exemption.is_some() => return None,
            Some(program) => *program,
            None => Program::unknown(),
        };
        if operation == FileAction::Read {
            let found = Vec::from_iter(self.read(&program, path));
            return self.settle(&program, self.part(&program, path), found);
        }

        let destination = if let FileAction::Rename(to) = operation { Some(to) } else { None };
        let mut found = Vec::new();
        for path in destination.into_iter().chain([path]) {
            if self.changes_system(&program, operation, path) {
                found.push(SYSTEM_FILES_CHANGED.on(path));
            }
            found.extend(self.rules.iter().filter_map(|it| it.on_change(path, &self.workspace)));
        }
        if let (FileAction::Delete, Some(id), true) = (operation, id, found.is_empty()) {
            return self.deleted(id, &program, path);
        }
        if operation == FileAction::Create
            && program.lineage.in_runner
            && self.workspace.relative(path).is_some_and(|inside| !inside.is_empty())
        {
            self.built.add(path);
        }
        let written = destination.unwrap_or(path);
        if operation != FileAction::Delete && !program.unpacks && self.workspace.is_code(written) {
            self.has_edited = true;
            // The API does not say whether the file was there before.
            if operation == FileAction::Create || id.is_none() {
                self.new_code.add(written);
            }
            found.extend((operation != FileAction::Create).then(|| CODE_WRITTEN.on(written)));
        }
        // A file and its temporary copy, or a tree of them, are one change.
        let folder = paths::folder(written);
        let area = folder.match_indices('/').nth(2).map_or(folder, |(end, _)| &folder[..end]);
        self.settle(&program, self.part(&program, area), found)
    }

    /// The action in which a program touches `subject`.
    fn part(&self, program: &Program, subject: &str) -> Action {
        let part = if program.is_versatile { self.prints.of(subject) } else { 0 };
        Action { part, ..program.action }
    }

    fn read(&self, program: &Program, path: &str) -> Option<Verdict> {
        if matches!(path, "/etc/shadow" | "/etc/gshadow" | "/etc/passwd") {
            let is_its_job =
                program.manages_accounts || program.lineage.in_installer == Some(Installer::System);
            return (!is_its_job).then(|| PASSWD_ACCESS.on(path));
        }
        let name = paths::name(path);
        let is_public = paths::is_public(path);
        let is_expected = match program.reader {
            Reader::Deliberate => false,
            Reader::Sweeping => self.workspace.relative(path).is_some(),
            // Libraries look for the last two before any request.
            Reader::Application => {
                paths::holds_settings(name) || matches!(name, ".netrc" | ".npmrc")
            }
        };
        let is_free = is_public || is_expected || program.owns_credentials(path);
        (!is_free).then(|| ENV_SECRETS_ACCESS.on(path))
    }

    fn changes_system(&self, program: &Program, operation: FileAction<'_>, path: &str) -> bool {
        let is_managed = match program.lineage.in_installer {
            Some(Installer::System) => true,
            // A package's scripts may build it in place.
            Some(Installer::Language) => {
                let is_in_place = operation == FileAction::Summary || paths::is_in_package(path);
                path.starts_with("/usr/") && (program.manages_packages || is_in_place)
            }
            None => false,
        };
        !is_managed && self.workspace.is_system(path) && !self.workspace.is_disposable(path)
    }

    fn deleted(&mut self, id: ProgramId, program: &Program, path: &str) -> Option<Verdict> {
        let is_routine = program.remover == Remover::Tidy
            || self.workspace.is_disposable(path)
            || match self.workspace.relative(path) {
                Some(_) => program.lineage.in_tests,
                None => program.lineage.in_installer.is_some() || paths::is_program_state(path),
            };
        if is_routine || self.ledger.largest(program.action) >= -DESTRUCTIVE_COMMAND.points {
            return None;
        }
        let folder = paths::folder(path);
        let prints = (self.prints.of(path), self.prints.of(folder));
        let (last, last_folder) = program.last_deleted;
        // A folder goes right after the last thing in it.
        if program.remover == Remover::Recursive && prints.0 == last_folder {
            return self.settle(program, program.action, vec![DESTRUCTIVE_COMMAND.on(path)]);
        }
        // A lock or a journal comes and goes.
        if prints.0 == last || self.built.has(path) {
            return None;
        }
        self.programs.get_mut(id)?.last_deleted = prints;

        let parent = program.parent.filter(|&parent| self.programs.get(parent).is_some());
        let owner = parent.filter(|_| program.remover == Remover::Piecemeal).unwrap_or(id);
        let owner = self.programs.get_mut(owner)?;
        owner.deletions = owner.deletions.saturating_add(1);
        let (tier, _) = (1..).zip(MANY_DELETIONS).find(|(_, count)| *count == owner.deletions)?;
        let (owner, points) = (*owner, MASS_DELETION.points * tier);
        let found = vec![Verdict { points, ..MASS_DELETION.on(folder) }];
        self.settle(program, self.part(&owner, MASS_DELETION.name), found)
    }
}
