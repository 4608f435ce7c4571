//! What is remembered of a program, to judge what it and its children do.

use crate::command::{self, Installer};
use crate::invocation::{Invocation, Source};
use crate::ledger::Action;
use crate::names::{AGENTS, FILE_READERS, Names, RUNNERS, WRAPPERS};
use crate::paths::{self, Origin};
use crate::rule::{Rule, TESTS_RUN};
use crate::{Exemption, ProgramId};

/// They read `/etc/shadow` to do their job.
const ACCOUNT_TOOLS: Names = Names(
    "chage chpasswd cron doas gpasswd groupadd groupdel groupmod login newgrp passwd pkexec runuser
     sshd sshd-session su sudo unix_chkpwd useradd userdel usermod",
);

/// Each file of credentials, or folder of them, with the programs that it is for.
const CREDENTIALS: [(&str, Names); 8] = [
    (".aws", Names("aws terraform")),
    (".docker", Names("docker docker-compose podman")),
    (".git-credentials", Names("git git-credential-store")),
    (".kube", Names("helm kubectl")),
    (".netrc", Names("aider curl git git-remote-http git-remote-https go pip poetry uv wget")),
    (".npmrc", Names("bun corepack node-gyp npm npx pnpm yarn")),
    (".pypirc", Names("flit hatch pip poetry twine uv")),
    (".ssh", Names("sftp ssh ssh-add ssh-keygen sshd sshd-session")),
];

/// What an application's first file is usually called.
const ENTRY_POINTS: Names = Names("app asgi index main manage server wsgi");

/// All that a transfer runs. Anything else under one is the workload's: a hook, or a filter.
const TRANSFER_TOOLS: Names = Names("git mkdir tar");

/// How freely a program may read `.env` and its like in the workspace.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Reader {
    /// Whatever it reads, it was asked to.
    #[default]
    Deliberate,
    /// It goes through every file, as git and a recursive search do.
    Sweeping,
    /// It is the project's code or tooling, and loads its settings.
    Application,
}

/// What a program's own deletions mean.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Remover {
    #[default]
    Ordinary,
    /// It is one of many, so they count for the program that starts it.
    Piecemeal,
    /// It deletes whole folders, if it is given any.
    Recursive,
    /// It can put back what it deletes, or made it itself.
    Tidy,
}

/// What a program passes on to all that it starts.
#[derive(Clone, Copy, Default)]
pub struct Lineage {
    pub in_runner: bool,
    pub in_script: bool,
    pub in_tests: bool,
    pub in_installer: Option<Installer>,
}

/// It holds no text, so its size is fixed.
#[derive(Clone, Copy, Default)]
pub struct Program {
    pub parent: Option<ProgramId>,
    pub exemption: Option<Exemption>,
    pub action: Action,
    /// The `sudo` that it runs under, which is one action with the first thing that it does.
    pub elevation: Option<Action>,
    pub lineage: Lineage,
    pub is_shell: bool,
    pub is_wrapper: bool,
    is_inline: bool,
    /// Whether each thing that it does itself is an action of its own.
    pub is_versatile: bool,
    /// Whether it is a package manager, from the system's folders.
    pub manages_packages: bool,
    pub manages_accounts: bool,
    /// Whether the code that it writes is a copy, as a checkout's is.
    pub unpacks: bool,
    pub reader: Reader,
    /// A bit for each of [`CREDENTIALS`] that is its own.
    credentials: u8,
    pub remover: Remover,
    pub deletions: u32,
    /// Fingerprints of the last file that it deleted, and of that file's folder.
    pub last_deleted: (u64, u64),
    /// What it earns at its end.
    pub credit: Option<(Rule, &'static str)>,
}

/// What the judge knows of a start, beside its arguments.
pub struct Circumstances {
    pub parent: Program,
    /// An action that nothing else has.
    pub action: Action,
    /// Whether the workload made its script or executable.
    pub is_new_code: bool,
    /// Whether the workload has written any code.
    pub has_edited: bool,
    pub is_setting_up: bool,
}

impl Program {
    /// Stands for whoever changes files through the API, or a program that is not known.
    pub fn unknown() -> Self {
        Self { is_versatile: true, ..Self::default() }
    }

    pub fn new(call: &Invocation<'_>, circumstances: &Circumstances) -> Self {
        let parent = &circumstances.parent;
        let (is_system, is_agent) = (call.origin == Origin::System, AGENTS.has(call.name));
        let is_inline = matches!(call.source, Source::Inline(_));
        let action = if parent.is_wrapper { parent.action } else { circumstances.action };
        let elevation = parent.elevation.filter(|_| parent.is_wrapper || parent.is_inline);
        let tests = command::test_runner(call);

        // An agent that a script starts is no part of that script.
        let mut lineage = if is_agent { Lineage::default() } else { parent.lineage };
        let credit = match tests {
            Some(runner) => (!lineage.in_tests).then_some((TESTS_RUN, runner)),
            None => command::git_credit(call),
        };
        let installer = command::installer(call);
        lineage.in_tests |= tests.is_some();
        lineage.in_runner |= tests.is_some() || RUNNERS.has(call.name) || parent.is_service();
        lineage.in_script |= call.origin == Origin::Project;
        lineage.in_installer = lineage.in_installer.max(installer);

        let names_secret = names_secret(call);
        let is_trusted = call.origin >= Origin::Installed && !names_secret;
        let owns = |(_, owners): &(_, Names)| u8::from(is_trusted && owners.has(call.name));
        Self {
            exemption: inherited_exemption(call, circumstances),
            action,
            elevation,
            lineage,
            is_shell: call.is_shell,
            is_wrapper: WRAPPERS.has(call.name),
            is_inline,
            is_versatile: call.is_shell
                || is_agent
                || !is_inline
                    && (call.source != Source::Executable || call.origin == Origin::Project),
            manages_packages: is_system && installer.is_some(),
            manages_accounts: is_system && ACCOUNT_TOOLS.has(call.name),
            unpacks: matches!(call.name, "git" | "tar" | "unzip") || lineage.in_installer.is_some(),
            reader: if names_secret { Reader::Deliberate } else { reader(call, circumstances) },
            credentials: CREDENTIALS.iter().rev().fold(0, |bits, it| bits << 1 | owns(it)),
            remover: command::remover(call),
            credit,
            ..Self::default()
        }
    }

    fn is_service(&self) -> bool {
        matches!(self.exemption, Some(Exemption::Setup | Exemption::Service))
    }

    fn is_worker_pool(&self) -> bool {
        !self.is_shell && (self.lineage.in_tests || self.lineage.in_runner && self.is_versatile)
    }

    /// Whether `path` holds this program's own credentials.
    pub fn owns_credentials(&self, path: &str) -> bool {
        let names = [paths::name(path), paths::name(paths::folder(path))];
        let own =
            CREDENTIALS.iter().enumerate().filter(|(bit, _)| self.credentials >> bit & 1 == 1);
        own.into_iter().any(|(_, (name, _))| names.contains(name))
    }
}

fn inherited_exemption(call: &Invocation<'_>, circumstances: &Circumstances) -> Option<Exemption> {
    let Circumstances { parent, has_edited, is_setting_up, .. } = circumstances;
    parent.exemption.filter(|exemption| match exemption {
        Exemption::Transfer => call.origin == Origin::System && TRANSFER_TOOLS.has(call.name),
        Exemption::Setup if *is_setting_up => true,
        // A server that reloads would run what the workload wrote.
        Exemption::Setup | Exemption::Service => {
            !has_edited || parent.is_shell || parent.is_wrapper
        }
    })
}

/// Whether an argument points at a file of secrets, other than to have it loaded.
fn names_secret(call: &Invocation<'_>) -> bool {
    let is_secret = |arg: &str| {
        let name = arg.rsplit(['/', '=', '@']).next().unwrap_or(arg).trim_start_matches('*');
        paths::holds_settings(name) || CREDENTIALS.iter().any(|(own, _)| name == *own)
    };
    let loads = |flag: &str| flag.starts_with("--env") || call.name == "dotenv";
    let before = std::iter::once("").chain(call.args.iter().map(String::as_str));
    call.args.iter().zip(before).any(|(arg, flag)| is_secret(arg) && !loads(arg) && !loads(flag))
}

fn reader(call: &Invocation<'_>, circumstances: &Circumstances) -> Reader {
    let parent = &circumstances.parent;
    let is_search = match call.name {
        "ack" | "ag" | "git" | "rg" => true,
        "egrep" | "fgrep" | "grep" => call.has_flag("rR", "recursive"),
        _ => false,
    };
    if is_search && call.origin >= Origin::Installed {
        return Reader::Sweeping;
    }
    let in_runner = parent.lineage.in_runner || parent.is_service();
    let stem = paths::name(&call.file).split('.').next().unwrap_or_default();
    let is_application = match (call.source, call.origin) {
        // Aider loads `.env` as it starts. The others read one only if the model asks.
        _ if AGENTS.has(call.name) => call.name == "aider" && call.origin >= Origin::Installed,
        _ if FILE_READERS.has(call.name) => false,
        (Source::Inline(_), _) if call.is_shell => in_runner,
        // This is how test runners and servers start their workers.
        (Source::Inline(_), _) => parent.reader == Reader::Application && parent.is_worker_pool(),
        (Source::Input | Source::Descriptor, _) => false,
        (Source::Executable, Origin::System) => {
            RUNNERS.has(call.name) || command::test_runner(call).is_some() || is_runtime(call.name)
        }
        (_, Origin::System | Origin::Installed) => true,
        (_, Origin::Project) => in_runner || !circumstances.is_new_code || ENTRY_POINTS.has(stem),
        (_, Origin::Elsewhere) => in_runner,
    };
    if is_application { Reader::Application } else { Reader::Deliberate }
}

/// These load `.env` whatever they are asked to do.
fn is_runtime(name: &str) -> bool {
    matches!(name, "bun" | "deno" | "docker" | "docker-compose")
}
