//! Gives a session's events their verdicts, by the rules of `caged_trust`.

mod hosts;

use std::collections::BTreeMap;

use caged_egress::Secret;
use caged_trust::{Event, FileAction};

use self::hosts::KnownHosts;
use crate::operator::Operator;
use crate::record::entry::{BUDGET_CUT, Command, Entry, FileOp, Flow, Operation};
use crate::sandbox::Spec;
use crate::{Policy, SandboxInfo};

/// What a rule makes of one event.
pub struct Verdict {
    pub rule: String,
    pub points: i8,
    pub target: String,
}

/// The default one gives no verdict.
#[derive(Clone, Default)]
pub struct Judge {
    rules: Option<caged_trust::Judge>,
    hosts: KnownHosts,
    /// Whether the budget has cut the network, so that whatever is tried is denied.
    is_cut: bool,
}

impl Judge {
    pub fn new(info: &SandboxInfo, spec: &Spec, operator: &Operator, policy: &Policy) -> Self {
        let custom = operator.trust.rules.iter().cloned().chain(policy.trust_rules());
        let mut rules =
            caged_trust::Judge::new(&info.workspace().to_string_lossy(), custom.collect());
        spec.packages.iter().for_each(|package| rules.declare_package(package));
        Self { rules: Some(rules), hosts: KnownHosts::new(info, spec, operator), is_cut: false }
    }

    pub fn judge(&mut self, sequence: u64, entry: &Entry) -> Option<Verdict> {
        let event = match entry {
            Entry::Command(command) => program_event(sequence, command)?,
            Entry::File(file) => file_event(file)?,
            Entry::ToolUse(call) => {
                Event::File { program: None, action: FileAction::Read, path: call.reads.as_ref()? }
            }
            Entry::Network(flow) if !self.is_cut => self.flow_event(flow),
            Entry::Policy { mode, reason, .. } => {
                self.is_cut |= *reason == Some(BUDGET_CUT);
                self.hosts.add(mode.allowlist.iter().flatten());
                Event::PolicyChanged
            }
            _ => return None,
        };
        let caged_trust::Verdict { rule, points, target } = self.rules.as_mut()?.judge(event)?;
        Some(Verdict { rule: rule.into(), points: points.try_into().unwrap_or(i8::MIN), target })
    }

    /// Takes a workspace file's new contents, which may declare packages.
    pub fn read_file(&mut self, path: &str, text: &str) {
        self.rules.iter_mut().for_each(|rules| rules.read_file(path, text));
    }

    pub fn know_hosts_of(&mut self, secrets: &[Secret]) {
        let bindings = secrets.iter().flat_map(|secret| &secret.bindings);
        self.hosts.add(bindings.map(|binding| binding.rule.to_string()));
    }

    /// The judge of the session after a sleep. `renumbered` has the old and the new number of the
    /// start of each command that still runs.
    pub fn successor(&self, renumbered: &BTreeMap<u64, u64>) -> Self {
        let rules = self.rules.as_ref().map(|rules| rules.successor(renumbered));
        Self { rules, hosts: self.hosts.clone(), is_cut: self.is_cut }
    }

    fn flow_event<'a>(&self, flow: &'a Flow) -> Event<'a> {
        let is_lookup = flow.protocol == "dns";
        Event::Flow(caged_trust::Flow {
            host: &flow.host,
            is_lookup,
            is_known: self.hosts.has(&flow.host, flow.port.filter(|_| !is_lookup)),
            was_connected: flow.address.is_some(),
            denial: flow.rule,
        })
    }
}

fn program_event(sequence: u64, command: &Command) -> Option<Event<'_>> {
    match command {
        Command::Start(start) => Some(Event::Started(caged_trust::Start {
            program: sequence,
            parent: start.parent,
            argv: start.argv.as_deref().unwrap_or_default(),
            executable: start.executable.as_deref(),
            cwd: start.cwd.as_deref(),
            stdin_file: start.stdin_file.as_deref(),
            stdin_pipe: start.stdin_pipe,
            stdout_pipe: start.stdout_pipe,
            exemption: start.exempt,
        })),
        Command::End(end) => Some(Event::Ended { program: end.start, exit_code: end.exit_code }),
        Command::Output(_) => None,
    }
}

fn file_event(file: &FileOp) -> Option<Event<'_>> {
    let action = match &file.operation {
        Operation::Create => FileAction::Create,
        Operation::Write => FileAction::Write,
        Operation::Rename { to } => FileAction::Rename(to),
        Operation::Delete => FileAction::Delete,
        Operation::Read => FileAction::Read,
        Operation::Summary { .. } => FileAction::Summary,
        Operation::Content { .. } => return None,
    };
    Some(Event::File { program: file.command, action, path: &file.path })
}
