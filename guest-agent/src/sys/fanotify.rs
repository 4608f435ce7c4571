//! fanotify groups, and the file handles that they report.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use super::process::Pid;
use super::{check, own};

/// The length of `struct fanotify_event_metadata`.
pub const METADATA_LEN: usize = size_of::<libc::fanotify_event_metadata>();

/// Makes a non-blocking group.
pub fn group(flags: u32) -> io::Result<OwnedFd> {
    let flags = flags | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK;
    // Opening a FIFO for its event would otherwise wait for a writer.
    let open_flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_LARGEFILE | libc::O_NONBLOCK;
    // SAFETY: the descriptor is new.
    unsafe { own(libc::fanotify_init(flags, open_flags.cast_unsigned())) }
}

/// Reports `events` for the whole file system that holds `path`, through any mount of it.
pub fn watch(group: BorrowedFd<'_>, path: impl AsRef<OsStr>, events: u64) -> io::Result<()> {
    let path = CString::new(path.as_ref().as_encoded_bytes())?;
    let flags = libc::FAN_MARK_ADD | libc::FAN_MARK_FILESYSTEM;
    let group = group.as_raw_fd();
    // SAFETY: `path` is a C string.
    check(unsafe { libc::fanotify_mark(group, flags, events, libc::AT_FDCWD, path.as_ptr()) })
        .map(drop)
}

/// An event that comes with its file. If it asks for permission, its thread is held.
pub struct Opened {
    pub mask: u64,
    /// The thread, or its process if the group lacks `FAN_REPORT_TID`.
    pub tid: Pid,
    pub file: OwnedFd,
}

/// Takes one event from a group without file handles. There is none if the queue overflowed here.
pub fn next_opened(group: BorrowedFd<'_>) -> io::Result<Option<Opened>> {
    let mut bytes = [0u8; METADATA_LEN];
    if rustix::io::read(group, &mut bytes)? != METADATA_LEN {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the structure holds only integers, and `bytes` is as long. The kernel opened its
    // descriptor for this read.
    unsafe {
        let event = bytes.as_ptr().cast::<libc::fanotify_event_metadata>().read_unaligned();
        if event.fd == libc::FAN_NOFD {
            return Ok(None);
        }
        Ok(Some(Opened { mask: event.mask, tid: event.pid, file: own(event.fd)? }))
    }
}

impl Opened {
    /// Lets a held thread go on.
    pub fn allow(self, group: BorrowedFd<'_>) -> io::Result<()> {
        let response = [self.file.as_raw_fd().to_ne_bytes(), libc::FAN_ALLOW.to_ne_bytes()];
        rustix::io::write(group, response.as_flattened())?;
        Ok(())
    }
}

/// Opens, with `O_PATH`, what the bytes of a `struct file_handle` name on the file system of `root`.
pub fn open_handle(root: BorrowedFd<'_>, handle: &[u8]) -> io::Result<OwnedFd> {
    // The kernel refuses a handle that claims more than 128 bytes after its 8-byte header.
    let mut padded = [0u8; 8 + 128];
    padded.get_mut(..handle.len()).ok_or(io::ErrorKind::InvalidInput)?.copy_from_slice(handle);
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: the kernel reads within `padded`, and the descriptor is new.
    unsafe {
        let fd =
            libc::syscall(libc::SYS_open_by_handle_at, root.as_raw_fd(), padded.as_ptr(), flags);
        own(fd.try_into().unwrap_or(-1))
    }
}
