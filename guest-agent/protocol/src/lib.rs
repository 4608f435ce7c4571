//! The messages between a host and its guest agent.
//!
//! One byte stream (vsock or a socket pair) carries [`Request`]s in and [`Report`]s out. Work is
//! done in *jobs*, whose standard streams are multiplexed on it. Each stream has a credit of
//! [`WINDOW`] bytes, which its receiver returns as they are consumed: a slow reader stalls its own
//! job and nothing else, and neither side buffers without bound.
//!
//! ```text
//! guest  Hello, Mounted            Ready         Launched, Output.., Exited, Closed    Stopped
//! host                   Configure        Start            Credit..                Shutdown
//! ```
//!
//! A microVM is saved while its workload is held. Once restored, its agent finds the connection
//! reset and makes another. Its jobs run on, but nothing more is said of them.
//!
//! ```text
//! guest          Frozen  (saved)  Hello          Observed.., Ready
//! host   Freeze                          Become
//! ```
//!
//! Variants are numbered by position, so new ones go last.

mod frame;
mod observation;
mod report;
mod request;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

pub use frame::{Decoder, FrameError, Message, encode};
pub use observation::{Changes, FileAction, Launch, Observation, ProgramId, Resource, text};
pub use report::{Content, FileInfo, FileKind, LaunchError, Match, Report, Status, Survey};
pub use request::{
    Exec, FileTask, Identity, Interface, Mount, Request, Settings, Task, TerminalSize,
};
use serde::{Deserialize, Serialize};

/// Raised by any change that an older peer would misread.
pub const VERSION: u32 = 1;

/// The host port that a microVM's agent connects to.
pub const VSOCK_PORT: u32 = 1024;

/// Where a workload finds the host's tools. No connection from the host is ever made to it.
pub const TOOLS_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 7), 7434);

/// The first argument of an agent that runs in a container, where its standard input is the socket.
pub const CONTAINER_FLAG: &str = "--container";

/// Where the guest keeps the certificates that it trusts.
pub const TRUST_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Where a project's files go. Every user may write there.
pub const WORKSPACE: &str = "/workspace";

/// A variable that gives a login shell its `PATH`, which `/etc/profile` would otherwise reset.
pub const LOGIN_PATH: &str = "CAGED_LOGIN_PATH";

/// The longest file whose [`Content`] is kept.
pub const MAX_CONTENT: usize = 256 << 10;

/// The bytes of one stream that may be in flight.
pub const WINDOW: usize = 256 << 10;

/// The most stream data that one message carries.
pub const MAX_CHUNK: usize = 64 << 10;

/// The time between two [`Report::Heartbeat`]s.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Names a job. The host chooses it, counting up, and never uses one twice on a connection.
pub type JobId = u64;

/// One of a job's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output, or everything that a terminal shows.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both outputs, in the order of [`Self::index`].
    pub const ALL: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// This stream's place in an array of two.
    pub fn index(self) -> usize {
        self as usize
    }
}
