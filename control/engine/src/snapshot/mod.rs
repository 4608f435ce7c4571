//! Snapshots: what they are made of, and where they are kept.
//!
//! A snapshot is a set of parts, which are files that never change. Whoever needs a part, be it a
//! snapshot, a template or a sandbox, has a hard link to it. So the file system counts the
//! references, across processes and crashes, and nothing that is deleted can break another.

pub mod layers;
mod manifest;
mod parts;
mod quota;
mod shelf;

use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::manifest::{Label, Manifest, Parent};
pub use self::parts::{Bundle, Kind, Part};
pub use self::quota::{Holding, Quota};
pub use self::shelf::Shelf;
use crate::error::{Error, Result};
use crate::sandbox::check;
use crate::util::{named_variants, new_id};

const MAX_NAME_CHARS: usize = 128;
const MAX_DESCRIPTION_CHARS: usize = 4096;

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trigger {
    /// A call asked for it.
    Manual,
    /// It came from an archive.
    Import,
    /// Its sandbox went to sleep.
    Pause,
    /// Its sandbox was about to call a model.
    Checkpoint,
    /// Its sandbox's init script had finished, and is to be [cached](crate::SandboxBuilder::cache_setup).
    Setup,
}

named_variants!(Trigger {
    Manual = "manual",
    Import = "import",
    Pause = "pause",
    Checkpoint = "checkpoint",
    Setup = "setup",
});

impl Trigger {
    /// Whether such a snapshot is dropped when room is needed.
    pub fn is_automatic(self) -> bool {
        !matches!(self, Self::Manual | Self::Import)
    }

    /// Whether such a snapshot counts against the cap on checkpoints, and is not listed.
    pub(crate) fn is_checkpoint(self) -> bool {
        matches!(self, Self::Checkpoint | Self::Setup)
    }
}

/// What is saved before each call to a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checkpoints {
    /// Nothing.
    Off,
    /// The files.
    #[default]
    Files,
    /// The files, and a microVM's memory.
    Memory,
}

named_variants!(Checkpoints { Off = "off", Files = "files", Memory = "memory" });

impl FromStr for Checkpoints {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(&name.trim().to_ascii_lowercase()).ok_or_else(|| {
            Error::Invalid(format!("checkpoints are off, files or memory, not {name:?}"))
        })
    }
}

/// A snapshot, as listings show it.
// This is a stored format: only add to it, and give what is new a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its id, which starts with `snap_`.
    pub id: String,
    /// Its name, which others may share.
    pub name: Option<String>,
    /// What its maker said of it.
    pub description: Option<String>,
    /// Its account.
    pub account: String,
    /// The member whose it is.
    pub member: String,
    /// Why it was taken.
    pub trigger: Trigger,
    /// The sandbox that it was taken of, unless it was imported.
    pub sandbox_id: Option<String>,
    /// That sandbox's session at the time.
    pub session_id: Option<String>,
    /// The number of that session's last event at the time. It holds nothing that came later.
    pub sequence: Option<u64>,
    /// The name of the image that its files lie on.
    pub template: String,
    /// That image's digest.
    pub image: Option<String>,
    /// Whether it also holds a microVM's memory, and so its processes.
    pub has_memory: bool,
    /// The space that it takes, some of which it may share with others.
    pub bytes: u64,
    /// When it was made.
    pub created_at: SystemTime,
}

impl SnapshotInfo {
    pub(crate) fn new(account: &str, member: &str, trigger: Trigger) -> Result<Self> {
        Ok(Self {
            id: new_id("snap")?,
            name: None,
            description: None,
            account: account.into(),
            member: member.into(),
            trigger,
            sandbox_id: None,
            session_id: None,
            sequence: None,
            template: String::new(),
            image: None,
            has_memory: false,
            bytes: 0,
            created_at: SystemTime::now(),
        })
    }
}

pub fn check_texts(name: Option<&str>, description: Option<&str>) -> Result<()> {
    if let Some(name) = name {
        check::range(
            "a snapshot's name, in characters,",
            name.chars().count(),
            1..=MAX_NAME_CHARS,
        )?;
        if name.contains(char::is_control) || name == "last" || name.starts_with("snap_") {
            return Err(Error::Invalid(format!(
                "a snapshot cannot be named {name:?}; use one line that is not `last` or an id"
            )));
        }
    }
    let len = description.map_or(0, |text| text.chars().count());
    check::range("a snapshot's description, in characters,", len, 0..=MAX_DESCRIPTION_CHARS)
}
