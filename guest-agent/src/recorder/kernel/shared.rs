//! Watches the host's folders. virtio-fs has no ids for fanotify to name files by, so the only events
//! are those that come with an open file: none for a creation, a rename or a deletion.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use caged_protocol::{FileAction, Mount};

use crate::recorder::{Journal, procfs};
use crate::sys::fanotify;
use crate::sys::process::Pid;

/// As many as the kernel queues.
const EVENTS_PER_BATCH: usize = 16_384;

pub struct SharedWatch {
    group: OwnedFd,
}

/// What a process did to a file. `None` stands for events that did not fit in the queue.
pub type Use = Option<(Pid, FileAction, String)>;

impl SharedWatch {
    pub fn open(mounts: &[Mount]) -> io::Result<Self> {
        let group = fanotify::group(libc::FAN_CLASS_NOTIF)?;
        for mount in mounts {
            let closes = libc::FAN_CLOSE_WRITE | libc::FAN_CLOSE_NOWRITE;
            fanotify::watch(group.as_fd(), &mount.path, closes)?;
        }
        Ok(Self { group })
    }

    pub fn read(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        for _ in 0..EVENTS_PER_BATCH {
            let event = match fanotify::next_opened(self.group.as_fd()) {
                Ok(Some(event)) => event,
                Ok(None) => {
                    uses.push(None);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The file has been deleted since, and cannot be opened.
                Err(_) => continue,
            };
            let path = procfs::path_of(&event.file).unwrap_or_default();
            let path = path.strip_suffix(" (deleted)").unwrap_or(&path);
            let actions = [
                (libc::FAN_CLOSE_NOWRITE, FileAction::Read),
                (libc::FAN_CLOSE_WRITE, FileAction::Write),
            ];
            let actions = actions.into_iter().filter(|(bit, _)| event.mask & bit != 0);
            uses.extend(actions.map(|(_, action)| Some((event.tid, action, path.to_owned()))));
        }
        uses
    }
}

pub fn record(uses: Vec<Use>, journal: &mut Journal) {
    for used in uses {
        match used {
            Some((pid, action, path)) => journal.file(pid, action, path),
            None => journal.lost("files changed faster than they could be recorded"),
        }
    }
}

impl AsFd for SharedWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.group.as_fd()
    }
}
