//! Lets the blocking code that moves work run programs in a sandbox.

use std::io::{self, Read};
use std::thread;

use anyhow::Result;
use caged_api::{ProcessStart, Sandbox, Word};
use caged_worktree::{Exit, Runner, Workspace};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use crate::client::{Client, Process, problem_code};
use crate::sandbox::last_snapshot;

pub const WORKSPACE: &str = "/workspace";

/// A sandbox, and the way to it.
#[derive(Clone)]
pub struct Guest {
    pub client: Client,
    pub sandbox: Sandbox,
    /// The id of the sandbox that has its files.
    runs_in: String,
    runtime: Handle,
}

impl Guest {
    pub fn new(client: &Client, sandbox: Sandbox) -> Self {
        let runs_in = sandbox.id.clone();
        Self { client: client.clone(), sandbox, runs_in, runtime: Handle::current() }
    }

    /// For `work` that only takes files out, and so can do with a last snapshot.
    pub async fn reading<T>(&self, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let work = async |id: &str| work(&Self { runs_in: id.into(), ..self.clone() }).await;
        last_snapshot::with_files(&self.client, &self.sandbox, work).await
    }

    /// Runs `work` on a thread that may block.
    pub async fn with_workspace<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Workspace<'_>) -> Result<T, caged_worktree::Error> + Send + 'static,
    ) -> Result<T> {
        let guest = self.clone();
        let result = spawn_blocking(move || work(&Workspace::new(&guest, WORKSPACE))).await?;
        result.map_err(|error| match error {
            // The server's refusal, or a closed standard output, speaks for itself.
            caged_worktree::Error::Run { source, .. }
                if matches!(source.kind(), SERVER_ERROR | io::ErrorKind::BrokenPipe) =>
            {
                source.into()
            }
            error => error.into(),
        })
    }
}

const SERVER_ERROR: io::ErrorKind = io::ErrorKind::ConnectionAborted;

impl Runner for Guest {
    fn run(&self, process: caged_worktree::Process<'_>) -> io::Result<Exit> {
        let failed = |error: anyhow::Error| io::Error::new(SERVER_ERROR, format!("{error:#}"));
        let start = ProcessStart {
            argv: process.argv.iter().cloned().map(Word::Text).collect(),
            env: process.env.clone(),
            // The sandbox's own working folder may have been deleted.
            cwd: Some("/".into()),
            transfer: true,
            ..ProcessStart::default()
        };
        let spawned = self.runtime.block_on(self.client.spawn(&self.runs_in, start));
        let Process { stdin, stdout, stderr, exit, .. } = match spawned {
            Err(error) if problem_code(&error) == Some("program_not_found") => {
                return Ok(Exit { code: Exit::NOT_FOUND, stderr: error.to_string().into() });
            }
            spawned => spawned.map_err(failed)?,
        };
        let [mut stdin, mut stdout, mut stderr] = [stdin, stdout, stderr]
            .map(|stream| SyncIoBridge::new_with_handle(stream, self.runtime.clone()));
        let mut said = Vec::new();
        thread::scope(|scope| {
            scope.spawn(move || io::copy(process.stdin, &mut stdin));
            scope.spawn(|| {
                stderr.by_ref().take(Exit::MAX_STDERR as u64).read_to_end(&mut said)?;
                io::copy(&mut stderr, &mut io::sink())
            });
            io::copy(&mut stdout, process.stdout).inspect_err(|_| exit.abort())
        })?;
        Ok(Exit { code: self.runtime.block_on(exit)?.map_err(failed)?.code, stderr: said })
    }
}
