//! The host's folders that a sandbox shares.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::check;
use crate::Engine;
use crate::error::{Error, Result};

const MAX_MOUNTS: usize = 8;

/// What the guest's system needs for itself.
const RESERVED: [&str; 3] = ["/dev", "/proc", "/sys"];

/// One of the host's folders, which a sandbox sees and changes as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mount {
    /// The folder on the host.
    pub host: PathBuf,
    /// Where it is in the sandbox.
    pub guest: PathBuf,
    /// Whether the sandbox can only read it.
    pub read_only: bool,
}

impl Mount {
    /// A folder that the sandbox may write to.
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>) -> Self {
        Self { host: host.into(), guest: guest.into(), read_only: false }
    }

    /// Has the host refuse writes.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Refuses a link that has taken the folder's place, as a sandbox might have put there.
    pub(super) fn check_unmoved(&self) -> Result<()> {
        let host = &self.host;
        if host.canonicalize().is_ok_and(|real| real == *host) {
            return Ok(());
        }
        Err(Error::State(format!(
            "the mounted folder {host:?} is gone, or is now a link; put it back"
        )))
    }

    /// The same mount, with the links in its host's path resolved. It blocks.
    fn checked(&self, engine: &Engine) -> Result<Self> {
        let Self { host, guest, read_only } = self;
        check::text("a mount's place", guest)?;
        let is_plain = guest.components().skip(1).all(|it| matches!(it, Component::Normal(_)));
        let is_reserved =
            guest.parent().is_none() || RESERVED.iter().any(|it| guest.starts_with(it));
        if !guest.is_absolute() || !is_plain || is_reserved || guest.to_str().is_none() {
            return Err(Error::Invalid(format!(
                "nothing can be mounted at {guest:?}; give a folder such as /workspace/data"
            )));
        }
        let refuse = |why: &dyn std::fmt::Display| {
            Error::Invalid(format!("cannot mount {host:?}: {why}; give another folder"))
        };
        let real = host.canonicalize().map_err(|error| refuse(&error))?;
        if !real.is_dir() || real.to_str().is_none() {
            return Err(refuse(&"it is not a folder, or its path is not UTF-8"));
        }
        let overlaps = |ours: &Path| {
            ours.canonicalize().is_ok_and(|ours| ours.starts_with(&real) || real.starts_with(ours))
        };
        if overlaps(engine.home()) {
            return Err(refuse(&"it overlaps Caged's state folder, which holds its keys"));
        }
        if !read_only && overlaps(engine.state.cache.dir()) {
            return Err(refuse(&"it overlaps Caged's cache, which other sandboxes boot from"));
        }
        Ok(Self { host: real, guest: guest.components().collect(), read_only: *read_only })
    }
}

/// Checks a sandbox's mounts, and puts each after those that it lies in. It blocks.
pub fn settle(engine: &Engine, mounts: &[Mount]) -> Result<Vec<Mount>> {
    if !mounts.is_empty() && !engine.owns_host() {
        return Err(Error::Forbidden("only the host's owner may mount its folders".into()));
    }
    check::range("the number of mounts", mounts.len(), 0..=MAX_MOUNTS)?;
    let mut mounts = mounts.iter().map(|it| it.checked(engine)).collect::<Result<Vec<_>>>()?;
    mounts.sort_by(|a, b| a.guest.cmp(&b.guest));
    for outer in mounts.iter().filter(|it| !it.read_only) {
        let is_inside = |it: &&Mount| it.host != outer.host && it.host.starts_with(&outer.host);
        if let Some(Mount { host, .. }) = mounts.iter().find(is_inside) {
            return Err(Error::Invalid(format!(
                "the sandbox could replace {host:?} through {:?}; mount only one of them",
                outer.host
            )));
        }
    }
    match mounts.windows(2).find(|pair| pair[0].guest == pair[1].guest) {
        Some(pair) => {
            Err(Error::Invalid(format!("two mounts are at {:?}; move one", pair[0].guest)))
        }
        None => Ok(mounts),
    }
}
