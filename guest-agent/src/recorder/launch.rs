//! Reads how a program is being started.

use std::fs::File;
use std::io::Read;

use caged_protocol::{Launch, text};

use super::procfs::{self, Call, Memory, PATH_MAX, Place};
use crate::sys::process::Pid;

/// The most bytes of one command line that are recorded.
const MAX_ARGV_BYTES: usize = 128 << 10;
const MAX_ARGS: usize = 16 << 10;

/// Reads the `execve` or `execveat` in which a thread is held. It may yet fail.
pub fn requested(tid: Pid, call: Call) -> Option<Launch> {
    let (dirfd, path, argv) = match call.number {
        libc::SYS_execve => (libc::AT_FDCWD, call.args[0], call.args[1]),
        libc::SYS_execveat => (call.int(0), call.args[1], call.args[2]),
        _ => return None,
    };
    let mut memory = Memory::open(tid)?;
    // Most attempts of a search through PATH end here.
    let executable = Place::new(tid, dirfd, &memory.string(path, PATH_MAX)?).real_path()?;

    let mut cmdline = Vec::new();
    for pointer in memory.pointers(argv, MAX_ARGS + 1)? {
        if cmdline.len() > MAX_ARGV_BYTES {
            break;
        }
        cmdline.extend(memory.string(pointer, MAX_ARGV_BYTES + 1)?);
        cmdline.push(0);
    }
    Some(describe(tid, Some(executable), &cmdline))
}

/// Reads a program that has already started, for when its call could not be read.
pub fn running(pid: Pid) -> Launch {
    let mut cmdline = Vec::new();
    if let Ok(file) = File::open(format!("{pid}/cmdline")) {
        // A failed read leaves the arguments unknown, which the journal reports.
        let _ = file.take(MAX_ARGV_BYTES as u64 + 1).read_to_end(&mut cmdline);
    }
    describe(pid, procfs::link(pid, "exe"), &cmdline)
}

fn describe(tid: Pid, executable: Option<String>, cmdline: &[u8]) -> Launch {
    let pipe = |link: Option<&str>| link?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok();
    let [stdin, stdout] = ["fd/0", "fd/1"].map(|fd| procfs::link(tid, fd));
    let (argv, truncated) = split_arguments(cmdline);
    Launch {
        executable,
        argv: Some(argv).filter(|argv| !argv.is_empty()),
        truncated,
        cwd: procfs::link(tid, "cwd"),
        stdin_pipe: pipe(stdin.as_deref()),
        stdout_pipe: pipe(stdout.as_deref()),
        stdin_file: stdin.filter(|path| path.starts_with('/') && !path.starts_with("/dev/")),
    }
}

/// Splits arguments that each end in a NUL, and says whether a limit cut them.
fn split_arguments(cmdline: &[u8]) -> (Vec<String>, bool) {
    let kept = &cmdline[..cmdline.len().min(MAX_ARGV_BYTES)];
    let mut arguments = kept
        .split_inclusive(|&byte| byte == 0)
        .map(|argument| text(argument.strip_suffix(&[0]).unwrap_or(argument)));
    let argv = arguments.by_ref().take(MAX_ARGS).collect();
    (argv, kept.len() < cmdline.len() || arguments.next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_arguments_are_kept() {
        let argv = ["a", "", "b c", ""].map(String::from).to_vec();
        assert_eq!(split_arguments(b"a\0\0b c\0\0"), (argv, false));
    }

    #[test]
    fn a_cut_is_marked() {
        assert!(split_arguments(&vec![b'x'; MAX_ARGV_BYTES + 1]).1);
        assert!(split_arguments(&vec![0; MAX_ARGS + 1]).1);
        assert!(!split_arguments(&vec![0; MAX_ARGS]).1);
    }
}
