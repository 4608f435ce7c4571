//! Describes and starts a command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use caged_protocol::{Exec, LaunchError, Task, TerminalSize, text};
use caged_trust::Exemption;

use super::run::Run;
use super::{ExitStatus, Process, Sandbox, check};
use crate::Source;
use crate::error::{Error, Result};
use crate::guest::{Purpose, Recorded, Screen};
use crate::record::entry::{self, Entry, Start};
use crate::util::lock;

/// A program to run in a [`Sandbox`], as its image's user, who is root in every template.
#[must_use]
pub struct Command<'a> {
    sandbox: &'a Sandbox,
    exec: Exec,
    output_limit: usize,
    purpose: Purpose,
    exempt: Option<Exemption>,
}

/// All that a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl<'a> Command<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, program: &OsStr) -> Self {
        let spec = lock(&sandbox.0.spec);
        let exec = Exec {
            argv: vec![program.into()],
            env: spec.env.clone(),
            user: spec.user.clone(),
            cwd: sandbox.resolve(Path::new("")).into(),
            ..Exec::default()
        };
        Self { sandbox, exec, output_limit: 64 << 20, purpose: Purpose::Work, exempt: None }
    }

    /// Adds an argument. No shell sees it.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.exec.argv.extend(args.into_iter().map(|arg| OsString::from(arg.as_ref())));
        self
    }

    /// Sets a variable, over those of the sandbox.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.exec.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// The folder to start in, from the sandbox's working folder if it is relative.
    pub fn cwd(mut self, path: impl AsRef<Path>) -> Self {
        self.exec.cwd = self.sandbox.resolve(path.as_ref()).into();
        self
    }

    /// Runs it as `NAME` or `UID`, and perhaps `:GROUP`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.exec.user = Some(user.into());
        self
    }

    /// Sends its standard error to its standard output, in the order of writing.
    pub fn merge_stderr(mut self) -> Self {
        self.exec.merge_stderr = true;
        self
    }

    /// Lets the sandbox count as idle while it runs in silence, as a server or a shell does.
    pub fn in_background(mut self) -> Self {
        self.purpose = Purpose::Open;
        self
    }

    /// Says that it only moves files or commits in or out for you, as `tar` or `git` may, so that
    /// it does not count for the trust score. Never set this for a command that an agent chose.
    pub fn for_transfer(self) -> Self {
        self.exempt(Exemption::Transfer)
    }

    pub(super) fn exempt(mut self, exemption: Exemption) -> Self {
        self.exempt = Some(exemption);
        self
    }

    /// Runs it on a terminal of this size. All output then arrives as standard output, and is
    /// recorded.
    pub fn terminal(mut self, rows: u16, cols: u16) -> Self {
        self.exec.terminal = Some(TerminalSize { rows, cols });
        // In front, so that the caller's own setting wins.
        self.exec.env.insert(0, ("TERM".into(), "xterm-256color".into()));
        self
    }

    /// Kills it, and all that it started, if it runs for this long, as [`Process::kill`] does.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.exec.timeout = Some(timeout);
        self
    }

    /// The most bytes that [`Self::output`] collects from each stream. The default is 64 MiB.
    pub fn output_limit(mut self, bytes: usize) -> Self {
        self.output_limit = bytes;
        self
    }

    /// Starts it, and returns once its program runs.
    pub async fn spawn(self) -> Result<Process> {
        let run = self.sandbox.running().await?;
        self.spawn_in(&run).await
    }

    /// Leaves out the last `count` variables.
    pub(super) fn without_env(mut self, count: usize) -> Self {
        self.exec.env.truncate(self.exec.env.len().saturating_sub(count));
        self
    }

    pub(super) async fn spawn_in(self, run: &Arc<Run>) -> Result<Process> {
        let exec = self.exec;
        exec.argv.iter().try_for_each(|arg| check::text("an argument", arg))?;
        check::text("the folder", &exec.cwd)?;
        check::env(&exec.env)?;
        run.settle_contents().await;

        let argv: Vec<_> = exec.argv.iter().map(|arg| text(arg.as_bytes())).collect();
        let (program, cwd) = (argv[0].clone(), text(exec.cwd.as_bytes()));
        let start = Start {
            argv: Some(argv),
            cwd: Some(cwd.clone()),
            exempt: self.exempt,
            ..Start::default()
        };
        let entry = Entry::Command(entry::Command::Start(start));
        let (terminal, user) = (exec.terminal, exec.user.clone().unwrap_or_default());
        let record = || {
            let start = run.log.push(Source::Host, &entry);
            let screen = terminal.map(|size| Screen::new(Arc::clone(&run.log), start, size));
            Some(Recorded { start, screen })
        };

        let cause = io::Error::from_raw_os_error;
        match run.link.start(Task::Exec(exec), self.purpose, record).await? {
            Ok(job) => Ok(Process::new(job, &run.link)),
            Err(LaunchError::Program(errno)) => {
                Err(Error::Program { program, error: cause(errno) })
            }
            Err(LaunchError::Folder(libc::ENOENT)) => Err(Error::Invalid(format!(
                "the sandbox has no folder {cwd:?} to start in; create it, or name another"
            ))),
            Err(LaunchError::Folder(errno)) => {
                Err(Error::Guest { action: format!("enter {cwd:?}"), error: cause(errno) })
            }
            Err(LaunchError::User(libc::ENOENT)) => Err(Error::Invalid(format!(
                "the sandbox has no user {user:?}; add one, or give an id"
            ))),
            Err(LaunchError::User(errno) | LaunchError::Setup(errno)) => {
                Err(Error::Guest { action: "start a process".into(), error: cause(errno) })
            }
        }
    }

    /// Runs it with no input, and collects its output.
    pub async fn output(self) -> Result<Output> {
        let limit = self.output_limit;
        self.spawn().await?.collect(limit).await?.ok_or_else(|| {
            Error::TooLarge(format!(
                "the command wrote more than {limit} bytes and was killed; raise `output_limit`, \
                 or stream the output with `spawn`"
            ))
        })
    }
}
