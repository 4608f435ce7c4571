//! The disks of sandboxes that their budget destroyed.

use std::time::Duration;

use super::Engine;
use crate::error::{Error, Result};
use crate::{Network, Sandbox, SandboxInfo, SandboxState};

/// A reader has no budget, so it must not become a way to go on.
const READER_LIFETIME: Duration = Duration::from_secs(15 * 60);

impl Engine {
    /// Starts a sandbox on the disk that another left when its budget destroyed it, to copy work
    /// out. It has no network, secrets or services, and lasts 15 minutes at most. The snapshot
    /// outlasts it, with what it changes, and has one reader at a time.
    pub async fn read_last_snapshot(&self, which: &str) -> Result<Sandbox> {
        let of = self.with_last_snapshot(which).await?;
        let reader = self.sandbox().template(&of.template).isolation(of.isolation);
        let reader = reader.cpus(of.cpus).memory_mib(of.memory_mib).disk_gib(of.disk_gib);
        let reader = reader.workdir(&of.workdir).network(Network::None).lifetime(READER_LIFETIME);
        reader.on_last_snapshot_of(of).create().await
    }

    /// Frees that disk.
    pub async fn delete_last_snapshot(&self, which: &str) -> Result<()> {
        let info =
            SandboxInfo { has_last_snapshot: false, ..self.with_last_snapshot(which).await? };
        self.with_state(move |state, _| {
            state.home.last_snapshot(&info.id)?.map_or(Ok(()), |folder| folder.remove())?;
            state.record.save_sandbox(&info)?;
            state.record.store.delete_sandbox_without_history(&info.id)
        })
        .await
    }

    async fn with_last_snapshot(&self, which: &str) -> Result<SandboxInfo> {
        let info = self.sandbox_info(which).await?;
        if info.has_last_snapshot && info.state == SandboxState::Destroyed {
            return Ok(info);
        }
        Err(Error::NotFound(format!(
            "{which} has no last snapshot; only a sandbox that its budget destroyed leaves one"
        )))
    }
}
