//! What the agent tells the host. The host trusts none of it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::{JobId, MAX_CONTENT, Message, Observation, Stream};

/// A message from the guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Report {
    /// The agent runs, and speaks this [`VERSION`](crate::VERSION).
    Hello { version: u32 },
    /// The root file system is in place.
    Mounted,
    /// The settings are applied and the recorder runs.
    Ready,
    /// The agent cannot go on, and exits.
    Failed { reason: String },
    /// The agent is alive and recording.
    Heartbeat,
    /// The job runs or, with an `error`, never will: then nothing more is said of it.
    Launched { job: JobId, error: Option<LaunchError> },
    /// Output, within the credit that the host gave.
    Output {
        job: JobId,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// The end of one output.
    Closed { job: JobId, stream: Stream },
    /// Returns credit for `bytes` of standard input.
    Credit { job: JobId, bytes: usize },
    /// The job's first process has ended. What it did is reported; its output may still follow.
    Exited { job: JobId, status: Status, timed_out: bool },
    /// Something for the record.
    Observed(Observation),
    /// Every process is held.
    Frozen,
    /// Every process has ended and everything is reported.
    Stopped,
    /// A connection waits at [`TOOLS_ADDRESS`](crate::TOOLS_ADDRESS). No other is reported until
    /// the host has started a [`Task::Accept`](crate::Task::Accept).
    Knock,
}

impl Report {
    /// The job that it is about.
    pub fn job(&self) -> Option<JobId> {
        match *self {
            Self::Launched { job, .. }
            | Self::Output { job, .. }
            | Self::Closed { job, .. }
            | Self::Credit { job, .. }
            | Self::Exited { job, .. } => Some(job),
            _ => None,
        }
    }
}

impl Message for Report {
    const MAX_LEN: usize = 1 << 20;
}

/// Why a job did not start. Each variant holds an `errno`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchError {
    /// The process could not be made or confined.
    Setup(i32),
    /// The working folder could not be entered.
    Folder(i32),
    /// The program could not be executed.
    Program(i32),
    /// The user could not be found, or become.
    User(i32),
}

impl LaunchError {
    /// What the kernel said.
    pub fn errno(self) -> i32 {
        let (Self::Setup(errno) | Self::Folder(errno) | Self::Program(errno) | Self::User(errno)) =
            self;
        errno
    }
}

impl Message for LaunchError {
    const MAX_LEN: usize = 16;
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// It exited with this code.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
}

impl Status {
    /// Decodes the `wait(2)` status of a process that has ended.
    pub fn from_wait(status: i32) -> Self {
        let [signal, code, ..] = status.to_le_bytes();
        match signal & 0x7f {
            0 => Self::Code(code),
            signal => Self::Signal(signal),
        }
    }
}

/// A file's metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileInfo {
    /// The last part of its path.
    pub name: OsString,
    /// What it is.
    pub kind: FileKind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When it was last written, in Unix seconds.
    pub modified: i64,
}

impl Message for FileInfo {
    const MAX_LEN: usize = 4096;
}

/// A text file's contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// Its place among the files that were asked for.
    pub index: usize,
    /// All of it.
    pub text: String,
}

/// A file, or one of its lines, that a search found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    /// From the folder that was searched.
    pub path: String,
    /// The line's number, from 1, and its start.
    pub line: Option<(usize, String)>,
}

impl Match {
    /// The most that one search reports.
    pub const MAX_COUNT: usize = 1000;
}

impl Message for Match {
    const MAX_LEN: usize = 32 << 10;
}

impl Message for Content {
    const MAX_LEN: usize = MAX_CONTENT + 32;
}

/// What a guest is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// The TCP ports that have a listener.
    pub ports: Vec<u16>,
    /// The processor time of the live processes and their reaped children, in hundredths of a second.
    pub cpu_ticks: u64,
    /// Whether a shell on a terminal waits for a command.
    pub foreground_job: bool,
}

impl Message for Survey {
    const MAX_LEN: usize = 256 << 10;
}

/// What a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, pipe or socket.
    Other,
}
