//! The system calls that change or open files, and what each means for the record.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use caged_protocol::FileAction;
use seccompiler::{BpfProgram, SeccompAction};

use crate::confine::syscalls::{always, bits_are, compile};
use crate::recorder::procfs::{self, Call, Memory, PATH_MAX, Place};
use crate::sys::process::Pid;

/// Besides `open` and `openat`, the calls that stop a thread for the recorder.
const TRACED: [i64; 18] = [
    libc::SYS_creat,
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_link,
    libc::SYS_linkat,
    libc::SYS_mkdir,
    libc::SYS_mkdirat,
    libc::SYS_mknod,
    libc::SYS_mknodat,
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_rmdir,
    libc::SYS_symlink,
    libc::SYS_symlinkat,
    libc::SYS_truncate,
    libc::SYS_unlink,
    libc::SYS_unlinkat,
];

/// The filter that stops a thread at each call that [`FileCall::enter`] knows, and at `execve`.
/// With no tracer those calls fail, so nothing runs unrecorded.
pub fn filter() -> Result<BpfProgram> {
    let mut rules = always(TRACED);
    let no_contents = libc::O_DIRECTORY | libc::O_PATH;
    rules.insert(libc::SYS_open, vec![bits_are(1, no_contents, 0)?]);
    rules.insert(libc::SYS_openat, vec![bits_are(2, no_contents, 0)?]);
    compile(rules, SeccompAction::Trace(0), SeccompAction::Allow)
}

/// A call in progress. Paths are resolved on entry, while what they name is still there.
pub enum FileCall {
    Open { flags: i32, creates: bool },
    Change { action: FileAction, path: Option<String> },
    Rename { from: Option<String>, to: Option<String>, exchange: bool },
}

impl FileCall {
    pub fn enter(tid: Pid, call: Call) -> Option<Self> {
        // These take the places of a path's arguments: its `dirfd`, if it has one, and its string.
        let place = |dirfd: Option<usize>, path: usize| {
            let dirfd = dirfd.map_or(libc::AT_FDCWD, |index| call.int(index));
            Some(Place::new(tid, dirfd, &Memory::open(tid)?.string(call.args[path], PATH_MAX)?))
        };
        let entry = |dirfd, path| place(dirfd, path).and_then(|place| place.entry_path());
        let change = |action, dirfd, path| Self::Change { action, path: entry(dirfd, path) };
        let open = |dirfd, path, flags: i32| {
            let is_new = || place(dirfd, path).is_some_and(|place| place.is_missing());
            let creates = flags & libc::O_CREAT != 0 && (flags & libc::O_EXCL != 0 || is_new());
            Self::Open { flags, creates }
        };

        Some(match call.number {
            libc::SYS_open => open(None, 0, call.int(1)),
            libc::SYS_openat => open(Some(0), 1, call.int(2)),
            libc::SYS_creat => open(None, 0, libc::O_CREAT | libc::O_WRONLY),
            libc::SYS_truncate => Self::Change {
                action: FileAction::Write,
                path: place(None, 0).and_then(|place| place.real_path()),
            },
            libc::SYS_mkdir | libc::SYS_mknod => change(FileAction::Create, None, 0),
            libc::SYS_mkdirat | libc::SYS_mknodat => change(FileAction::Create, Some(0), 1),
            libc::SYS_link | libc::SYS_symlink => change(FileAction::Create, None, 1),
            libc::SYS_symlinkat => change(FileAction::Create, Some(1), 2),
            libc::SYS_linkat => change(FileAction::Create, Some(2), 3),
            libc::SYS_unlink | libc::SYS_rmdir => change(FileAction::Delete, None, 0),
            libc::SYS_unlinkat => change(FileAction::Delete, Some(0), 1),
            libc::SYS_rename => {
                Self::Rename { from: entry(None, 0), to: entry(None, 1), exchange: false }
            }
            libc::SYS_renameat | libc::SYS_renameat2 => Self::Rename {
                from: entry(Some(0), 1),
                to: entry(Some(2), 3),
                exchange: call.number == libc::SYS_renameat2
                    && call.int(4).cast_unsigned() & libc::RENAME_EXCHANGE != 0,
            },
            _ => return None,
        })
    }

    /// What the call did, given that it succeeded with `result`; `None` if a path is unknown.
    pub fn changes(self, tid: Pid, result: i64) -> Option<Vec<(FileAction, String)>> {
        Some(match self {
            Self::Change { action, path } => vec![(action, path?)],
            Self::Rename { from, to, exchange } => {
                let (from, to) = (from?, to?);
                let mut moves = vec![(FileAction::Rename { to: to.clone() }, from.clone())];
                moves.extend(exchange.then_some((FileAction::Rename { to: from }, to)));
                moves
            }
            Self::Open { flags, creates } => opened(tid, result, flags, creates)?,
        })
    }
}

/// Asks the kernel what was opened, so that no link or racing thread can mislead the record.
fn opened(tid: Pid, fd: i64, flags: i32, creates: bool) -> Option<Vec<(FileAction, String)>> {
    let link = format!("fd/{fd}");
    let path = procfs::link(tid, &link)?;
    let access = flags & libc::O_ACCMODE;
    let writes = access != libc::O_RDONLY || flags & libc::O_TRUNC != 0;
    // Devices, pipes, unlinked files and the kernel's own are nobody's file changes.
    let is_file = || {
        let metadata = fs::metadata(format!("{tid}/{link}"));
        metadata.is_ok_and(|file| file.is_file() && file.nlink() > 0) && !path.starts_with("/proc/")
    };
    let actions = [
        creates.then_some(FileAction::Create),
        (access != libc::O_WRONLY && !creates).then_some(FileAction::Read),
        (writes && is_file()).then_some(FileAction::Write),
    ];
    Some(actions.into_iter().flatten().map(|action| (action, path.clone())).collect())
}
