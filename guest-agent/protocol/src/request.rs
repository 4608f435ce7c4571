//! What the host asks of the agent.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobId, Message, Stream};

/// A message from the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Request {
    /// Gives the guest its identity and starts the recording. It comes first, and once.
    Configure(Settings),
    /// Starts a job.
    Start { job: JobId, task: Task },
    /// Bytes for the job's standard input, within the credit that the agent gave.
    Input {
        job: JobId,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// Ends the job's standard input, after what was sent.
    CloseInput { job: JobId },
    /// Returns credit for `bytes` of output that the host has consumed.
    Credit { job: JobId, stream: Stream, bytes: usize },
    /// Nobody reads this output any more: its writer gets `SIGPIPE`, or a hang-up on a terminal.
    CloseOutput { job: JobId, stream: Stream },
    /// Signals every process that descends from the job.
    Signal { job: JobId, signal: i32 },
    /// Resizes the job's terminal.
    Resize { job: JobId, size: TerminalSize },
    /// Holds every process. The answer is [`Report::Frozen`](crate::Report::Frozen).
    Freeze,
    /// Undoes [`Self::Freeze`].
    Thaw,
    /// Kills every process and reports what is left to report. With `ask_first`, they get
    /// some seconds to end by themselves. With `keep_disk`, the disk is synced after them.
    Shutdown { keep_disk: bool, ask_first: bool },
    /// Makes a held guest another sandbox, or the same one later, and lets its processes go. The
    /// answer is the start of each program that runs, then [`Report::Ready`](crate::Report::Ready).
    Become(Identity),
}

impl Message for Request {
    // Room for the largest command line that Linux accepts.
    const MAX_LEN: usize = 8 << 20;
}

/// What makes a booted guest one particular sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The time since 1970.
    pub time: Duration,
    /// The guest's host name.
    pub hostname: String,
    /// A folder to create, for commands to start in.
    pub workdir: OsString,
    /// Whose the workspace is, if not root's.
    pub user: Option<String>,
    /// Whether the disk is new. On a later boot it holds what the workload left.
    pub first_boot: bool,
    /// How to set up `eth0`, if there is one.
    pub interface: Option<Interface>,
    /// The certificates that the host trusts, each in PEM.
    pub roots: Vec<String>,
    /// Globs over absolute paths. Reads of matching files are reported.
    pub sensitive_paths: Vec<String>,
    /// Names of folders under which changes are counted instead of listed.
    pub summarised_folders: Vec<String>,
    /// The host's folders that a microVM is to mount. A container's are in place already.
    pub mounts: Vec<Mount>,
    /// Whether it will be saved as a template, and so should load now what every clone will need.
    pub is_template: bool,
}

/// What no two copies of a guest may share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// The time since 1970.
    pub time: Duration,
    /// The guest's host name.
    pub hostname: String,
    /// Random bytes from the host.
    pub seed: [u8; 32],
}

/// A folder that the host shares over virtio-fs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The device's tag.
    pub tag: String,
    /// Where it goes.
    pub path: OsString,
    /// Whether the host refuses writes.
    pub read_only: bool,
}

/// The guest's link to the host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// The guest's address.
    pub address: Ipv4Addr,
    /// The mask of its network.
    pub netmask: Ipv4Addr,
    /// Its router and name server.
    pub gateway: Ipv4Addr,
    /// The longest packet.
    pub mtu: u16,
}

/// What a job does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Runs a program.
    Exec(Exec),
    /// Works on a file for the host, unrecorded. The exit code is 0 or an `errno`.
    File(FileTask),
    /// Joins standard input and output to the first of these TCP addresses that accepts.
    Connect(Vec<SocketAddr>),
    /// As [`Self::File`], but fails with `ELOOP` if there is a symbolic link in the path.
    DirectFile(FileTask),
    /// Joins standard input and output to the connection that [knocked](crate::Report::Knock).
    Accept,
}

/// A program to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    /// The program, looked up in `PATH`, then its arguments.
    pub argv: Vec<OsString>,
    /// The whole environment, but for a default `HOME`.
    pub env: Vec<(OsString, OsString)>,
    /// The folder to start in.
    pub cwd: OsString,
    /// `NAME` or `UID`, and perhaps `:GROUP`, instead of root.
    pub user: Option<String>,
    /// Whether standard error goes to standard output.
    pub merge_stderr: bool,
    /// A terminal to run on, instead of three pipes.
    pub terminal: Option<TerminalSize>,
    /// When to kill the job's processes.
    pub timeout: Option<Duration>,
}

/// Work on files. Paths are absolute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum FileTask {
    /// Copies a regular file to standard output.
    Read { path: OsString },
    /// Replaces the file with standard input, but only if that has exactly `size` bytes.
    /// Without `mode`, an existing file keeps its own. What is new belongs to `user`.
    Write { path: OsString, size: u64, mode: Option<u32>, user: Option<String> },
    /// Writes one [`FileInfo`](crate::FileInfo) frame, following symbolic links.
    Inspect { path: OsString },
    /// Writes a [`FileInfo`](crate::FileInfo) frame for each entry of a folder.
    List { path: OsString },
    /// Removes a file, or a folder with all that it holds.
    Remove { path: OsString },
    /// Writes a [`Content`](crate::Content) frame for each of these that is a short text file.
    Capture { paths: Vec<String> },
    /// Writes one [`Survey`](crate::Survey) frame.
    Survey,
    /// Makes all that was written to the disk durable.
    Sync,
    /// Writes a tar archive of what has changed, and an index of the files to standard error.
    /// Standard input is an earlier index to compare with, or is empty, for the image.
    Pack,
    /// Makes the files those of the image with the archive on standard input laid over it.
    Unpack,
    /// Writes the path without symbolic links, as far as it exists.
    Resolve { path: OsString },
    /// Writes a [`Match`](crate::Match) frame for each file under `path` that fits `glob` or, with
    /// `text`, for each of their lines that has it.
    Search { path: OsString, glob: String, text: Option<String> },
}

/// A terminal's size, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub cols: u16,
}
