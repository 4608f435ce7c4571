//! What the recorder sees the workload do.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::{JobId, Status};

/// Names one successful `execve`. Unlike a process id, it is never used twice.
pub type ProgramId = u64;

/// One fact for the record. A `program` of `None` means that the actor is unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Observation {
    /// A program started. `parent` is the program that asked for it; `job` is set when that was
    /// the host.
    Started {
        program: ProgramId,
        parent: Option<ProgramId>,
        job: Option<JobId>,
        pid: i32,
        launch: Launch,
    },
    /// The process in which a program started has ended.
    Ended { program: ProgramId, status: Option<Status> },
    /// Something was done to the file at `path`.
    File { program: Option<ProgramId>, pid: i32, action: FileAction, path: String },
    /// Changes under a summarised folder.
    Summary { program: Option<ProgramId>, folder: String, changes: Changes },
    /// Something happened that could not be recorded.
    Lost { reason: String },
    /// The guest has run out of something.
    Exhausted(Resource),
}

/// What a guest can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    /// The kernel killed a process for want of it.
    Memory,
    /// Next to none is free.
    Disk,
}

/// How a program was started. What could not be read is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// The file that was executed, with links resolved.
    pub executable: Option<String>,
    /// The arguments, as its caller passed them.
    pub argv: Option<Vec<String>>,
    /// Whether `argv` was cut for its length.
    pub truncated: bool,
    /// The working folder.
    pub cwd: Option<String>,
    /// The file on standard input, unless that is a device or has no path.
    pub stdin_file: Option<String>,
    /// The inode of the pipe on standard input, if that is a pipe.
    pub stdin_pipe: Option<u64>,
    /// The inode of the pipe on standard output, if that is a pipe.
    pub stdout_pipe: Option<u64>,
}

/// What was done to a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileAction {
    /// A file, folder or link was made.
    Create,
    /// It was written, truncated or opened for writing.
    Write,
    /// It was moved.
    Rename {
        /// Its new path.
        to: String,
    },
    /// It was removed.
    Delete,
    /// It is sensitive, and was opened for reading.
    Read,
}

/// Counts of changes, by [`FileAction`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Changes {
    pub creates: u64,
    pub writes: u64,
    pub renames: u64,
    pub deletes: u64,
}

/// Turns a path or an argument into text, spelling each byte that is not UTF-8 as `\xNN`.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            // Writing to a `String` cannot fail.
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn bytes_that_are_not_utf8_stay_distinguishable() {
        assert_eq!(text(b"caf\xc3\xa9 \xff\xfe"), "café \\xff\\xfe");
    }
}
