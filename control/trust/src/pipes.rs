//! Follows a download through pipes, to see whether something runs it.
//!
//! The programs of a pipeline start in any order, so each end looks for the other.

use crate::ledger::Action;
use crate::recent::Recent;
use crate::{ProgramId, Start};

const MAX_STAGES: usize = 16;

#[derive(Clone)]
pub struct Download {
    pub host: String,
    pub action: Action,
}

/// What a program does with its pipes.
pub enum Role {
    /// It writes a download from this host to its output.
    Downloads(String),
    /// It runs its input.
    RunsInput,
    /// It runs what a process substitution gives it.
    RunsDescriptor,
    /// It runs an argument that is a whole script, as a command substitution gives it.
    RunsScriptText,
    /// It starts another program, on the same input.
    Wraps,
    Filters,
}

#[derive(Clone, Copy)]
struct Consumer {
    /// Set if it runs its input, or may start what does.
    action: Option<Action>,
    runs: bool,
    output: Option<u64>,
}

/// A shell's last child, if that is half of a substitution.
#[derive(Clone)]
enum Half {
    Download(Download, u64),
    Runner(Action),
}

/// What a start means for a download.
#[derive(Default)]
pub struct Outcome {
    /// The action that it is part of.
    pub joins: Option<Action>,
    /// The host whose download is now run.
    pub runs: Option<String>,
}

#[derive(Clone, Default)]
pub struct Pipes {
    downloads: Recent<u64, Download, 1024>,
    consumers: Recent<u64, Consumer, 4096>,
    halves: Recent<ProgramId, Option<Half>, 1024>,
}

impl Pipes {
    /// `shell` is its parent, if that is a shell.
    pub fn started(
        &mut self,
        start: &Start<'_>,
        shell: Option<ProgramId>,
        role: Role,
        action: Action,
    ) -> Outcome {
        let last = shell.and_then(|shell| self.halves.get_mut(shell)?.take());
        let mut remember = |half| shell.map(|shell| self.halves.insert(shell, Some(half)));
        let run = |host, action| Outcome { joins: Some(action), runs: Some(host) };
        match (role, last, start.stdout_pipe) {
            (Role::Downloads(host), Some(Half::Runner(action)), Some(_)) => run(host, action),
            (Role::Downloads(host), _, Some(pipe)) => {
                let download = Download { host, action };
                remember(Half::Download(download.clone(), pipe));
                self.spread(download, pipe)
            }
            (Role::Downloads(_), _, None) => Outcome::default(),
            (Role::RunsDescriptor | Role::RunsScriptText, Some(Half::Download(it, pipe)), _)
                if self.consumers.get(pipe).is_none() =>
            {
                run(it.host, it.action)
            }
            (Role::RunsDescriptor, ..) => {
                remember(Half::Runner(action));
                Outcome::default()
            }
            (role, ..) => self.consume(start, &role, action),
        }
    }

    fn consume(&mut self, start: &Start<'_>, role: &Role, action: Action) -> Outcome {
        let Some(pipe) = start.stdin_pipe else { return Outcome::default() };
        // What a script starts inherits its input, and is not a new stage.
        if self.consumers.get(pipe).is_some_and(|consumer| consumer.runs) {
            return Outcome::default();
        }
        let runs = matches!(role, Role::RunsInput);
        let own = (runs || matches!(role, Role::Wraps)).then_some(action);
        self.consumers.insert(pipe, Consumer { action: own, runs, output: start.stdout_pipe });
        let Some(download) = self.downloads.get(pipe).cloned() else { return Outcome::default() };
        let joins = Some(download.action);
        let outcome = self.spread(download, pipe);
        Outcome { joins: outcome.joins.and(joins), ..outcome }
    }

    /// Marks `pipe`, and each that its contents are known to flow on to.
    fn spread(&mut self, download: Download, mut pipe: u64) -> Outcome {
        let mut joins = None;
        for _ in 0..MAX_STAGES {
            self.downloads.insert(pipe, download.clone());
            let Some(consumer) = self.consumers.get(pipe) else { break };
            joins = joins.or(consumer.action);
            if consumer.runs {
                return Outcome { joins, runs: Some(download.host) };
            }
            let Some(output) = consumer.output else { break };
            pipe = output;
        }
        Outcome { joins, runs: None }
    }
}
