//! Runs a program, here or in a sandbox.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::thread;

/// Git sets these for its hooks. They would point every command at the wrong repository.
const REPOSITORY_VARIABLES: [&str; 7] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_WORK_TREE",
];

/// A program to run to its end.
pub struct Process<'a> {
    /// The program, then its arguments. No shell sees them.
    pub argv: &'a [String],
    /// Variables, over the machine's own.
    pub env: &'a BTreeMap<String, String>,
    /// Its input, which it need not read to the end.
    pub stdin: &'a mut (dyn Read + Send),
    /// Its output. If a write fails, the program is ended and that error is returned.
    pub stdout: &'a mut (dyn Write + Send),
}

/// How a program ended.
#[derive(Debug, Default)]
pub struct Exit {
    /// As in a shell, so [`Self::NOT_FOUND`] if there is no such program.
    pub code: i32,
    /// The start of its standard error, up to [`Self::MAX_STDERR`] bytes.
    pub stderr: Vec<u8>,
}

impl Exit {
    /// The code of a program that does not exist.
    pub const NOT_FOUND: i32 = 127;
    /// How much of standard error is kept.
    pub const MAX_STDERR: usize = 64 << 10;
}

/// A machine that runs programs.
pub trait Runner: Sync {
    /// Runs a program, and blocks until it has ended.
    fn run(&self, process: Process<'_>) -> io::Result<Exit>;
}

/// This machine.
pub struct Local;

impl Runner for Local {
    fn run(&self, process: Process<'_>) -> io::Result<Exit> {
        let (program, args) = process.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        command.args(args).envs(process.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Exit { code: Exit::NOT_FOUND, stderr: error.to_string().into() });
            }
            child => child?,
        };
        let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three streams are piped");
        };
        let mut said = Vec::new();
        let copied = thread::scope(|scope| {
            scope.spawn(move || io::copy(process.stdin, &mut stdin));
            scope.spawn(|| {
                stderr.by_ref().take(Exit::MAX_STDERR as u64).read_to_end(&mut said)?;
                io::copy(&mut stderr, &mut io::sink())
            });
            let copied = io::copy(&mut stdout, process.stdout);
            // What the program started ends with its reader, and only then closes standard error.
            drop(stdout);
            copied.inspect_err(|_| drop(child.kill()))
        });
        let status = child.wait()?;
        copied.map(|_| Exit { code: status.code().unwrap_or(-1), stderr: said })
    }
}
