//! What the container launcher is told to do.
//!
//! The launcher's standard input is a packet socket. It reads one [`Plan`] there, and ends all
//! that it started when the socket closes. It says why it failed on standard error.

pub mod packet;

use std::path::PathBuf;

use caged_protocol::Message;
use serde::{Deserialize, Serialize};

/// How many user and group ids a container has.
pub const ID_COUNT: u32 = 65_536;

/// The device that makes TAP interfaces.
pub const TUN: &str = "/dev/net/tun";

/// One run of the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Who the container's users are on the host.
    pub ids: IdMap,
    /// A folder that the container's root may write in. All that it makes goes there.
    pub folder: PathBuf,
    /// What to do as that root.
    pub action: Action,
}

impl Message for Plan {
    const MAX_LEN: usize = 96 << 10;
}

/// The host's ids for a container's root. The next ones follow in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdMap {
    /// The first user id.
    pub uid: u32,
    /// The first group id.
    pub gid: u32,
    /// Whether the container's root is the host's user instead, and the first ids go unused.
    pub root_is_user: bool,
}

impl IdMap {
    /// The host's user as the root, and no other.
    pub const USER_ALONE: Self = Self { uid: 0, gid: 0, root_is_user: true };
}

/// One of the host's folders, shared with a container while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The folder.
    pub host: PathBuf,
    /// Where the container sees it.
    pub guest: PathBuf,
    /// Whether the container cannot change it.
    pub read_only: bool,
}

/// What the launcher does inside the user namespace.
#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Runs the guest agent, whose program comes as a descriptor with the plan. The launcher's
    /// standard output is the agent's socket.
    Run {
        /// A folder that [`Self::Unpack`] filled.
        image: PathBuf,
        /// The control groups to run in.
        cgroups: Cgroups,
        /// Whether to make a TAP device, and send its descriptor back on standard input.
        tap: bool,
        /// The folders to share, each after those that it lies in.
        mounts: Vec<Mount>,
    },
    /// Runs the monitor's program, which comes and talks as the agent's does, and confines itself.
    Jail {
        /// The control groups to run in.
        cgroups: Cgroups,
    },
    /// Unpacks a root file system.
    Unpack {
        /// The archive.
        tar: PathBuf,
    },
    /// Empties the folder, whose files the host's user may not delete.
    Clear,
    /// Builds a container around an empty image, to see whether this host allows it.
    Probe,
}

/// The folders of a container's control groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cgroups {
    /// Its group in the version 2 tree.
    pub unified: Option<PathBuf>,
    /// Its groups in version 1 trees.
    pub legacy: Vec<PathBuf>,
}
