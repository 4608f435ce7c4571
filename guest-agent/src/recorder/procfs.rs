//! Reads a thread's state through procfs. The thread may die at any time, so all of it may fail.
//!
//! Paths here are relative: the agent's working folder is a procfs that the workload cannot cover.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use caged_protocol::text;
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::io::Errno;

use crate::sys::process::Pid;

const PAGE: u64 = 4096;
pub const PATH_MAX: usize = 4096;

/// The process that a thread belongs to, and that process's parent.
pub fn process_and_parent(tid: Pid) -> Option<(Pid, Pid)> {
    let status = fs::read(format!("{tid}/status")).ok()?;
    // The first line holds the thread's name, which need not be UTF-8.
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    Some((field("Tgid:")?, field("PPid:")?))
}

/// Whether a thread is on a CPU or waits for one.
pub fn is_runnable(tid: Pid) -> bool {
    let stat = fs::read(format!("{tid}/stat")).unwrap_or_default();
    stat.rsplit(|&byte| byte == b')').next().is_some_and(|fields| fields.starts_with(b" R"))
}

/// The target of one of a thread's links, such as `cwd` or `fd/1`.
pub fn link(tid: Pid, name: &str) -> Option<String> {
    fs::read_link(format!("{tid}/{name}")).ok().map(|path| text(path.as_os_str().as_bytes()))
}

/// The path of one of the agent's own descriptors.
pub fn path_of(fd: &OwnedFd) -> Option<String> {
    link(1, &format!("fd/{}", fd.as_raw_fd()))
}

/// What a thread means by a path: one of its links in procfs, and the way on from there.
pub struct Place {
    base: PathBuf,
    rest: PathBuf,
}

impl Place {
    pub fn new(tid: Pid, dirfd: i32, path: &[u8]) -> Self {
        let path = Path::new(OsStr::from_bytes(path));
        let own = |link: &Path, rest: &Path| Self {
            base: Path::new(&tid.to_string()).join(link),
            rest: rest.to_owned(),
        };
        // Where these appear, "self" means the thread and not the agent.
        let selves = [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd")];
        let in_self = selves
            .iter()
            .find_map(|(prefix, link)| Some(Path::new(link).join(path.strip_prefix(prefix).ok()?)));
        if let Some(path) = in_self {
            let mut parts = path.components();
            let link: PathBuf =
                parts.by_ref().take(1 + usize::from(path.starts_with("fd"))).collect();
            return own(&link, parts.as_path());
        }
        match path.strip_prefix("/") {
            Ok(rest) => own(Path::new("root"), rest),
            Err(_) if dirfd == libc::AT_FDCWD => own(Path::new("cwd"), path),
            Err(_) => own(Path::new(&format!("fd/{dirfd}")), path),
        }
    }

    /// The file's absolute path, with every link resolved.
    pub fn real_path(&self) -> Option<String> {
        path_of(&self.open(&self.rest).ok()?)
    }

    /// The absolute path of the entry itself, which may be a link or not exist.
    pub fn entry_path(&self) -> Option<String> {
        let folder = path_of(&self.open(self.rest.parent()?).ok()?)?;
        Some(join(&folder, self.rest.file_name()?.as_bytes()))
    }

    pub fn is_missing(&self) -> bool {
        self.open(&self.rest).is_err_and(|error| error == Errno::NOENT)
    }

    fn open(&self, rest: &Path) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let base = open(&self.base, flags, Mode::empty())?;
        if rest.as_os_str().is_empty() {
            return Ok(base);
        }
        // A link into /proc/self would lead to the agent's files, and name the wrong one.
        let mut resolve = ResolveFlags::NO_MAGICLINKS;
        resolve.set(ResolveFlags::IN_ROOT, self.base.ends_with("root"));
        // It gives up if anything is renamed while it follows a `..`.
        let mut attempts = (0..8).map(|_| openat2(&base, rest, flags, Mode::empty(), resolve));
        attempts.find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }
}

/// Joins a folder's absolute path and a name.
pub fn join(folder: &str, name: &[u8]) -> String {
    format!("{}/{}", folder.trim_end_matches('/'), text(name))
}

/// A thread's memory, read a page at a time.
pub struct Memory {
    file: File,
    page: Vec<u8>,
    page_address: Option<u64>,
}

impl Memory {
    pub fn open(tid: Pid) -> Option<Self> {
        let file = File::open(format!("{tid}/mem")).ok()?;
        Some(Self { file, page: vec![0; 4096], page_address: None })
    }

    /// The bytes from `address` to the end of its page.
    fn rest_of_page(&mut self, address: u64) -> Option<&[u8]> {
        let offset = address % PAGE;
        let start = address - offset;
        if self.page_address.take() != Some(start) {
            self.file.read_exact_at(&mut self.page, start).ok()?;
        }
        self.page_address = Some(start);
        self.page.get(usize::try_from(offset).ok()?..)
    }

    /// The C string at `address`, or its first `limit` bytes.
    pub fn string(&mut self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < limit {
            let bytes = self.rest_of_page(address.checked_add(string.len() as u64)?)?;
            let end = bytes.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                break;
            }
        }
        string.truncate(limit);
        Some(string)
    }

    /// The pointers of the array at `address`, up to the null one or `limit` of them.
    pub fn pointers(&mut self, address: u64, limit: usize) -> Option<Vec<u64>> {
        let mut pointers = Vec::new();
        while pointers.len() < limit {
            let mut word = [0; 8];
            let at = address.checked_add(8 * pointers.len() as u64)?;
            match self.rest_of_page(at)?.first_chunk() {
                Some(bytes) => word = *bytes,
                // An unaligned pointer may straddle two pages.
                None => self.file.read_exact_at(&mut word, at).ok()?,
            }
            match u64::from_ne_bytes(word) {
                0 => break,
                pointer => pointers.push(pointer),
            }
        }
        Some(pointers)
    }
}

/// A system call that a thread has entered.
#[derive(Clone, Copy)]
pub struct Call {
    pub number: i64,
    pub args: [u64; 6],
}

impl Call {
    /// Parses `/proc/TID/syscall`, which names a call only while the thread is blocked in it.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let mut call = Self { number: fields.next()?.parse().ok()?, args: [0; 6] };
        for arg in &mut call.args {
            *arg = u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?;
        }
        Some(call)
    }

    /// An argument of C type `int`, whose upper half the kernel ignores.
    #[expect(clippy::cast_possible_truncation, reason = "as in the kernel")]
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }
}
