//! Keeps the sandbox that an init script leaves, for the next one with the same settings.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::Wish;
use crate::error::{Error, Result};
use crate::machine::check_restorable;
use crate::sandbox::run::Run;
use crate::sandbox::{Sandbox, SandboxBuilder, Spec};
use crate::snapshot::{Bundle, Kind};
use crate::util::lock;
use crate::{SandboxInfo, Trigger};

pub struct SetupCache {
    key: String,
    memory: bool,
}

impl SetupCache {
    /// Refuses what would make the script's result depend on more than the settings.
    pub fn check(builder: &SandboxBuilder) -> Result<()> {
        let obstacles = [
            (builder.spec.init_script.is_none(), "without an init script"),
            (builder.repo.is_some(), "with a repository, which may have changed"),
            (builder.defer_setup, "when files are copied in before it"),
            (!builder.mounts.is_empty(), "with mounts"),
            (builder.origin.is_some(), "for a sandbox that starts from a snapshot"),
        ];
        match obstacles.into_iter().find(|(applies, _)| *applies && builder.cache_setup) {
            Some((_, when)) => {
                Err(Error::Invalid(format!("set-up cannot be cached {when}; leave the cache out")))
            }
            None => Ok(()),
        }
    }

    pub fn new(info: &SandboxInfo, spec: &Spec, image_id: &str) -> Result<Self> {
        // Each sandbox has new placeholders, so only the secrets' names count.
        let mut spec = Spec { services: Default::default(), ..spec.clone() };
        spec.revoke(|_| true);
        let SandboxInfo { account, member, isolation, network, workdir, secrets, .. } = info;
        let size = (info.cpus, info.memory_mib, info.disk_gib);
        let all = (account, member, isolation, network, workdir, secrets, size, image_id, spec);
        let key = Sha256::digest(serde_json::to_vec(&all).map_err(Error::record)?);
        Ok(Self { key: hex::encode(key), memory: info.keeps_no_memory().is_none() })
    }

    /// Gives the sandbox what an earlier one left, in place of its script. It blocks.
    pub fn apply(&self, sandbox: &Sandbox) -> Result<Option<Bundle>> {
        let state = &sandbox.0.state;
        let Some(cached) = state.record.store.cached_setup(&self.key)? else { return Ok(None) };
        let link = || {
            let (manifest, all) = state.shelf.read(&cached.id)?;
            let parts = if self.memory { all.machine() } else { all.only(&[Kind::Files]) };
            if self.memory {
                manifest.check_agent().and_then(|()| check_restorable(&parts))?;
            }
            let own =
                Bundle { folder: sandbox.0.ledger.folder.guest_files().into(), ..parts.clone() };
            parts.link_into(&own.folder).inspect_err(|_| own.remove())?;
            Ok::<_, Error>((manifest.parent, own))
        };
        let Ok((Some(parent), parts)) = link() else {
            return state.shelf.delete(&cached.id).map(|()| None);
        };
        // Its files and its processes may hold the placeholders that it had.
        let mut spec = lock(&sandbox.0.spec);
        (spec.env, spec.secrets, spec.init_script) = (parent.spec.env, parent.spec.secrets, None);
        Ok(Some(parts))
    }

    /// A failure is an event: it only costs the next sandbox its time.
    pub async fn fill(&self, sandbox: &Sandbox, run: &Arc<Run>) {
        let (keeper, name) = (sandbox.keeper(run), Some(self.key.clone()));
        let wish = Wish { name, memory: self.memory, ..Wish::new(Trigger::Setup) };
        if let Err(error) = keeper.save(wish).await {
            keeper.report(&format!("its set-up is not cached: {error}"));
        }
    }
}
