//! Turns the wire's settings into a sandbox's.

use caged::{Error, Network, SandboxBuilder};
use caged_api::SandboxSettings;

use crate::{Result, check, given, set};

/// A mode and its entries, if either is given. Entries alone mean an allowlist.
pub fn network(mode: Option<&str>, allowlist: Vec<String>) -> Result<Option<Network>> {
    Ok(Some(match (given(mode), allowlist.is_empty()) {
        (None, true) => return Ok(None),
        (None | Some("allowlist"), _) => Network::Allowlist(allowlist),
        (Some("full"), true) => Network::Full,
        (Some("none"), true) => Network::None,
        (Some(mode @ ("full" | "none")), false) => {
            return Err(Error::Invalid(format!(
                "an allowlist means nothing in the mode {mode}; set network_mode to allowlist"
            )));
        }
        (Some(mode), _) => {
            return Err(Error::Invalid(format!(
                "there is no network mode {mode:?}; choose full, allowlist or none"
            )));
        }
    }))
}

/// Changes only what `settings` gives.
pub fn apply(new: SandboxBuilder, settings: SandboxSettings) -> Result<SandboxBuilder> {
    let allowlist = settings.allowlist.unwrap_or_default();
    let network = network(settings.network_mode.as_deref(), allowlist)?;
    let new = set(new, network, SandboxBuilder::network);
    let new = set(new, given(settings.cpus), SandboxBuilder::cpus);
    let new = set(new, given(settings.memory_mb), SandboxBuilder::memory_mib);
    let new = set(new, given(settings.disk_gb), SandboxBuilder::disk_gib);
    let new = set(new, settings.packages.into_iter().flatten(), SandboxBuilder::package);
    let new = set(new, settings.agents.into_iter().flatten(), SandboxBuilder::agent);
    let new = set(new, settings.secrets.into_iter().flatten(), SandboxBuilder::secret);
    Ok(set(new, check::money("budget", settings.budget)?, SandboxBuilder::budget))
}

/// Each of `own`, or else of `defaults`. A mode and its allowlist go together.
pub fn layered(own: SandboxSettings, defaults: SandboxSettings) -> SandboxSettings {
    let has_network = own.network_mode.is_some() || own.allowlist.is_some();
    SandboxSettings {
        cpus: own.cpus.or(defaults.cpus),
        memory_mb: own.memory_mb.or(defaults.memory_mb),
        disk_gb: own.disk_gb.or(defaults.disk_gb),
        network_mode: if has_network { own.network_mode } else { defaults.network_mode },
        allowlist: if has_network { own.allowlist } else { defaults.allowlist },
        packages: own.packages.or(defaults.packages),
        agents: own.agents.or(defaults.agents),
        secrets: own.secrets.or(defaults.secrets),
        budget: own.budget.or(defaults.budget),
    }
}
