//! Making sandboxes, and the commands that list and change them.

pub mod allow;
mod flags;
pub mod last_snapshot;
pub mod lifecycle;
pub mod list;

use anyhow::{Result, ensure};
use caged_api::{CreateSandbox, Sandbox};

pub use self::flags::{SandboxFlags, Variables};
use crate::client::{Client, Lease};
use crate::progress::ProgressLine;
use crate::text;

/// Creates a sandbox, and shows its progress and its notices.
pub async fn create(
    client: &Client,
    request: &CreateSandbox,
    progress: &ProgressLine,
) -> Result<(Sandbox, Lease)> {
    check_paths(client, request)?;
    let (sandbox, lease): (Sandbox, _) =
        client.post(&["sandboxes"]).json(request).lease(progress).await?;
    text::notify(&sandbox.notices);
    Ok((sandbox, lease))
}

/// Refuses this machine's paths for another's server.
pub fn check_paths(client: &Client, request: &CreateSandbox) -> Result<()> {
    ensure!(
        client.server().is_local() || (request.kernel.is_none() && request.pcap.is_none()),
        "--kernel and --pcap name files on this machine, so they need the local server and not {}",
        client.server()
    );
    ensure!(
        client.server().is_local() || request.mounts.is_empty(),
        "a mount is a folder on this machine, so it needs the local server and not {}; `caged cp` \
         copies files in",
        client.server()
    );
    Ok(())
}

/// What a person calls it.
pub fn label(sandbox: &Sandbox) -> &str {
    sandbox.name.as_deref().unwrap_or(&sandbox.id)
}
