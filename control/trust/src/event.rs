//! What a judge is told.

use serde::Serialize;

/// Names one start of a program, within a session.
pub type ProgramId = u64;

/// Something that happened in a sandbox.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Event<'a> {
    /// A program started.
    Started(Start<'a>),
    /// It ended, with a shell's exit code if that is known.
    Ended { program: ProgramId, exit_code: Option<i32> },
    /// Something was done at the absolute `path`, by a program or else through the API.
    File { program: Option<ProgramId>, action: FileAction<'a>, path: &'a str },
    /// A lookup, a connection or a denial.
    Flow(Flow<'a>),
    /// The sandbox was given another network policy.
    PolicyChanged,
}

/// How a program started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start<'a> {
    /// Its name in later events.
    pub program: ProgramId,
    /// The program that started it, unless the host did.
    pub parent: Option<ProgramId>,
    /// Its arguments. Its caller chooses the first freely.
    pub argv: &'a [String],
    /// The file, with links resolved. Without one, `argv[0]` names it.
    pub executable: Option<&'a str>,
    /// Its working folder.
    pub cwd: Option<&'a str>,
    /// The file on its standard input.
    pub stdin_file: Option<&'a str>,
    /// The pipe on its standard input.
    pub stdin_pipe: Option<u64>,
    /// The pipe on its standard output.
    pub stdout_pipe: Option<u64>,
    /// Only the host may set this, for a program that it starts.
    pub exemption: Option<Exemption>,
}

/// Why a program is not the workload's. This is a stored format: only add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exemption {
    /// The clone, the packages or the init script.
    Setup,
    /// One of the sandbox's services.
    Service,
    /// It moves files or commits in or out, for the sandbox's owner.
    Transfer,
}

/// What was done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAction<'a> {
    /// It was made.
    Create,
    /// It was written.
    Write,
    /// It was moved to this path.
    Rename(&'a str),
    /// It was removed.
    Delete,
    /// It is sensitive, and was read.
    Read,
    /// It is a folder of build output, and files in it changed.
    Summary,
}

/// A lookup, or a connection at any stage.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow<'a> {
    /// The name, in lower case, or the address that the guest asked for.
    pub host: &'a str,
    /// Whether it only asked for the name's address.
    pub is_lookup: bool,
    /// Whether the sandbox was given that host, or is expected to use it.
    pub is_known: bool,
    /// Whether it got as far as a server.
    pub was_connected: bool,
    /// The network rule that refused it, or cut it off.
    pub denial: Option<&'a str>,
}
