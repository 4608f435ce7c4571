//! Describes and starts a command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use caged_protocol::{Exec, LaunchError, Task, TerminalSize, text};

use super::builder::{check_env, check_text};
use super::{ExitStatus, Process, Sandbox};
use crate::Source;
use crate::error::{Error, Result};
use crate::record::entry::{self, Entry, Start};

/// A program to run in a [`Sandbox`], as root.
#[must_use]
pub struct Command<'a> {
    sandbox: &'a Sandbox,
    exec: Exec,
    output_limit: usize,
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
        let exec = Exec {
            argv: vec![program.into()],
            env: sandbox.env.clone(),
            cwd: sandbox.workdir.clone().into(),
            ..Exec::default()
        };
        Self { sandbox, exec, output_limit: 64 << 20 }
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
        self.exec.cwd = self.sandbox.workdir.join(path).into();
        self
    }

    /// Runs it on a terminal of this size. All output then arrives as standard output.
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
        let (life, exec) = (&self.sandbox.life, self.exec);
        exec.argv.iter().try_for_each(|arg| check_text("an argument", arg))?;
        check_text("the folder", &exec.cwd)?;
        check_env(&exec.env)?;
        life.check_running()?;

        let argv: Vec<_> = exec.argv.iter().map(|arg| text(arg.as_bytes())).collect();
        let (program, cwd) = (argv[0].clone(), text(exec.cwd.as_bytes()));
        let start = Start { argv: Some(argv), cwd: Some(cwd.clone()), ..Start::default() };
        let entry = Entry::Command(entry::Command::Start(start));
        let record = || Some(life.log.push(Source::Host, &entry));

        let cause = io::Error::from_raw_os_error;
        match life.link.start(Task::Exec(exec), record).await? {
            Ok(job) => Ok(Process::new(job, &life.link)),
            Err(LaunchError::Program(errno)) => {
                Err(Error::Program { program, error: cause(errno) })
            }
            Err(LaunchError::Folder(errno)) => {
                Err(Error::Guest { action: format!("enter {cwd:?}"), error: cause(errno) })
            }
            Err(LaunchError::Setup(errno)) => {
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
