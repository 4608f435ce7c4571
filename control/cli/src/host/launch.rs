//! Starts the local server on demand.

use std::env;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

use super::detach::detach;
use crate::client::Client;
use crate::client::server::{PATIENCE, POLL, running_locally};
use crate::home;

const LOG_FILE: &str = "server.log";

/// How much of a failed server's log is searched for its last words.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub async fn start_server() -> Result<Client> {
    let home = home::create()?;
    let path = home.join(LOG_FILE);
    let log = File::options().create(true).append(true).mode(0o600).open(&path);
    let log = log.with_context(|| format!("cannot write {}", path.display()))?;
    let (start, deadline) = (log.metadata()?.len(), Instant::now() + PATIENCE);
    let spawn = || spawn(&home, &log).context("cannot start the local server");

    let mut server = spawn()?;
    loop {
        tokio::time::sleep(POLL).await;
        // In this order, a server that gave way to another is not started again.
        let status = server.try_wait()?;
        if let Some(client) = running_locally().await? {
            return Ok(client);
        }
        ensure!(Instant::now() < deadline, "the local server does not start; see {path:?}");
        match status {
            // What held the lock was a server about to exit, or another client's probe.
            Some(status) if status.success() => server = spawn()?,
            Some(status) => return Err(failure(&path, start, status)),
            None => {}
        }
    }
}

fn spawn(home: &Path, log: &File) -> Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    // It must not keep our folder busy, so relative paths would change their meaning.
    command.args(["serve", "--on-demand"]).current_dir("/").env("CAGED_HOME", home);
    for name in ["CAGED_CACHE", "SSL_CERT_FILE", "TMPDIR"] {
        if let Some(path) = env::var_os(name).filter(|path| !path.is_empty()) {
            command.env(name, path::absolute(path)?);
        }
    }
    command.env_remove("CAGED_API_KEY");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
    Ok(detach(&mut command).spawn()?)
}

/// The error that the server printed after `start`, as if it were ours.
fn failure(log: &Path, start: u64, status: ExitStatus) -> anyhow::Error {
    let last_words = || {
        let (mut file, mut bytes) = (File::open(log).ok()?, Vec::new());
        file.seek(SeekFrom::Start(start)).ok()?;
        file.take(MAX_LOG_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        text.lines().rev().find_map(|line| line.strip_prefix("caged: ")).map(str::to_owned)
    };
    anyhow!(last_words().unwrap_or_else(|| {
        format!("the local server ended with {status}; see {}", log.display())
    }))
}
