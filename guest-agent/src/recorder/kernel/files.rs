//! Watches the guest's file systems with fanotify.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use caged_protocol::FileAction;
use libc::{
    FAN_ACCESS, FAN_CLOSE_NOWRITE, FAN_CLOSE_WRITE, FAN_CREATE, FAN_DELETE, FAN_MODIFY, FAN_ONDIR,
    FAN_Q_OVERFLOW, FAN_RENAME,
};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use super::events::{self, Event, NAMES};
use super::folders::Folders;
use crate::recorder::Journal;
use crate::sys::fanotify;

// Access through `mmap` raises no event, but closing the file does.
const READS: u64 = FAN_ACCESS | FAN_CLOSE_NOWRITE;
const WRITES: u64 = FAN_MODIFY | FAN_CLOSE_WRITE;

/// The writable file systems of a guest, and the events wanted from each.
pub const WATCHED: [(&str, u64); 3] =
    [("/", NAMES | READS | WRITES), ("/dev/shm", NAMES | READS | WRITES), ("/dev", NAMES)];

/// More than the kernel's queue of 16,384 events takes with common names.
const MAX_BATCH_BYTES: usize = 8 << 20;
const READ_BYTES: usize = 16 << 10;

/// Deleting a tree can outrun several reads in a row.
const READS_PER_BATCH: usize = 32;
const EVENT_LAG: Duration = Duration::from_millis(2);

pub struct FileWatch {
    group: OwnedFd,
    folders: Folders,
}

impl FileWatch {
    pub fn open(image: OwnedFd) -> io::Result<Self> {
        let group = fanotify::group(libc::FAN_CLASS_NOTIF | libc::FAN_REPORT_DFID_NAME_TARGET)?;
        let folders = Folders::open(WATCHED.map(|(root, _)| root), image)?;
        for (root, events) in WATCHED {
            fanotify::watch(group.as_fd(), root, events)?;
        }
        Ok(Self { group, folders })
    }

    /// Takes the events that are queued, for [`Self::record`].
    pub fn read(&mut self, journal: &Journal) -> io::Result<Vec<u8>> {
        let mut batch = Vec::new();
        for _ in 0..READS_PER_BATCH {
            self.read_into(&mut batch)?;
            if self.locate_folders(&batch, journal) {
                break;
            }
            // A folder has gone since the read, so the event that says where it was is on its way.
            std::thread::sleep(EVENT_LAG);
        }
        Ok(batch)
    }

    fn read_into(&self, batch: &mut Vec<u8>) -> io::Result<()> {
        while batch.len() < MAX_BATCH_BYTES {
            batch.reserve(READ_BYTES);
            match rustix::io::read(&self.group, spare_capacity(batch)) {
                Ok(_) => {}
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Learns where the batch's folders were. Returns whether that is known for all of them.
    fn locate_folders(&mut self, batch: &[u8], journal: &Journal) -> bool {
        let events = events::parse(batch);
        // A folder that has since moved or gone cannot be asked where it was, but its event says.
        for (folder, entry) in events.iter().filter_map(Event::moved_folder) {
            self.folders.place_if_unknown(folder, entry);
        }
        let entries = events
            .iter()
            .filter(|event| event.matters() && journal.is_workload(event.pid))
            .flat_map(|event| [event.entry, event.renamed_to]);
        entries.flatten().filter(|&entry| self.folders.path(entry).is_none()).count() == 0
    }

    pub fn record(&mut self, batch: &[u8], journal: &mut Journal) {
        let events = events::parse(batch);
        for event in &events {
            if event.mask & FAN_Q_OVERFLOW != 0 {
                self.folders.forget_all();
                journal.lost("files changed faster than they could be recorded");
            } else if !journal.is_workload(event.pid) {
                self.follow_move(event);
            } else if event.matters() && self.record_one(event, journal).is_none() {
                journal.lost("a file was used whose path could not be read");
            }
        }
        self.folders.trim();
    }

    fn follow_move(&mut self, event: &Event<'_>) {
        if let Some((folder, entry)) = event.moved_folder() {
            self.folders.place(folder, event.renamed_to.unwrap_or(entry));
        }
    }

    fn record_one(&mut self, event: &Event<'_>, journal: &mut Journal) -> Option<()> {
        let mask = if event.mask & FAN_ONDIR == 0 { event.mask } else { event.mask & NAMES };
        let path = self.folders.path(event.entry?);
        let new_path = event.renamed_to.map(|entry| self.folders.path(entry));
        self.follow_move(event);

        let path = path?;
        let has = |events| mask & events != 0;
        // Merging loses the order of a file's events, so they are told in the usual one.
        let actions = [
            has(FAN_CREATE).then_some(FileAction::Create),
            has(READS).then_some(FileAction::Read),
            has(WRITES).then_some(FileAction::Write),
            if has(FAN_RENAME) { Some(FileAction::Rename { to: new_path?? }) } else { None },
            has(FAN_DELETE).then_some(FileAction::Delete),
        ];
        for action in actions.into_iter().flatten() {
            journal.file(event.pid, action, path.clone());
        }
        Some(())
    }
}

impl AsFd for FileWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.group.as_fd()
    }
}
