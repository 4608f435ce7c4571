//! Memory snapshots: one file for each save, chained by their identities.
//!
//! A snapshot is checked for damage, and no content makes the monitor unsafe. It holds all of a
//! guest's secrets. `docs/monitor.md` gives the format.

mod chain;
mod format;
mod history;
mod refusal;
mod state;
#[cfg(test)]
mod tests;
mod write;

use std::fs::File;

pub(crate) use self::chain::Chain;
pub(crate) use self::history::History;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::state::State;
use crate::{Error, Host};

/// How much of its RAM [`Vm::save`](crate::Vm::save) writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Save {
    /// All that is in use. The snapshot starts a chain.
    Whole,
    /// What has changed since the VM's last successful save, or else since its restore. The
    /// snapshot follows that one in its chain. With neither, it is a whole one.
    Changes,
}

/// Checks, without making a VM, that this host and release can restore `chain`.
pub fn check_snapshot(chain: &[File]) -> Result<(), Error> {
    Chain::open(chain)?.state_for(Host::default()).map(drop)
}

/// Writes one whole snapshot that equals `chain` into the empty file `into`, without a sync.
///
/// It has the identity of the chain's last file, so whatever followed that follows it.
pub fn merge_snapshots(chain: &[File], into: &File) -> Result<(), Error> {
    let chain = Chain::open(chain)?;
    let (ram, in_use) = chain.map()?;
    write::whole(into, chain.id(), chain.encoded_state(), &ram, &in_use)
}
