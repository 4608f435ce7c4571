//! fanotify's file events, which name a file by its folder's handle and its own name.

use std::collections::HashMap;

use libc::{FAN_CREATE, FAN_DELETE, FAN_ONDIR, FAN_RENAME};

use super::folders::{Entry, Handle};
use crate::sys::fanotify::METADATA_LEN;
use crate::sys::process::Pid;

/// The events that change a folder's entries.
pub const NAMES: u64 = FAN_CREATE | FAN_DELETE | FAN_RENAME | FAN_ONDIR;

/// The events of one process on one file. The kernel merges them while they are queued.
#[derive(Clone, Copy, Default)]
pub struct Event<'a> {
    pub mask: u64,
    pub pid: Pid,
    pub entry: Option<Entry<'a>>,
    pub renamed_to: Option<Entry<'a>>,
    file: Option<Handle<'a>>,
}

/// Parses what was read from a group.
pub fn parse(mut batch: &[u8]) -> Vec<Event<'_>> {
    delay_merged_deletions(std::iter::from_fn(|| next_event(&mut batch)))
}

/// A merged deletion takes the place of its file's first event, ahead of what happened to the file
/// or inside it meanwhile. This moves it back, as far as it can have been.
fn delay_merged_deletions<'a>(events: impl Iterator<Item = Event<'a>>) -> Vec<Event<'a>> {
    let (mut ordered, mut delayed) = (Vec::new(), Vec::new());
    let mut doomed = HashMap::new();
    for mut event in events {
        let deletion = Event { mask: event.mask & (FAN_DELETE | FAN_ONDIR), ..event };
        let mut entries = [event.entry, event.renamed_to].into_iter();
        let name_reused = entries.any(|entry| doomed.get(&entry).is_some_and(|&f| f != event.file));
        if name_reused || event.mask == FAN_DELETE | FAN_ONDIR {
            // What is in a folder was made after it, and goes before it.
            ordered.extend(delayed.drain(..).rev());
            doomed.clear();
        }
        if event.mask & FAN_DELETE != 0 && event.mask != deletion.mask {
            event.mask &= !FAN_DELETE;
            doomed.insert(event.entry, event.file);
            delayed.push(deletion);
        }
        ordered.push(event);
    }
    ordered.extend(delayed.into_iter().rev());
    ordered
}

impl<'a> Event<'a> {
    /// Whether it is more than a folder's listing.
    pub fn matters(&self) -> bool {
        self.mask & NAMES != FAN_ONDIR
    }

    /// The folder that this event created, moved or deleted, and its place at the time.
    pub fn moved_folder(&self) -> Option<(Handle<'a>, Entry<'a>)> {
        let moved = self.mask & FAN_ONDIR != 0 && self.mask & NAMES != FAN_ONDIR;
        self.file.zip(self.entry).filter(|_| moved)
    }
}

/// Splits off one `fanotify_event_metadata` and the information records that follow it.
fn next_event<'a>(batch: &mut &'a [u8]) -> Option<Event<'a>> {
    let len = u32::from_ne_bytes(field(batch, 0)?) as usize;
    let (metadata, mut records) = batch.split_off(..len)?.split_at_checked(METADATA_LEN)?;
    let mut event = Event {
        mask: u64::from_ne_bytes(field(metadata, 8)?),
        pid: Pid::from_ne_bytes(field(metadata, 20)?),
        ..Event::default()
    };
    while let Some(&[kind, _, low, high]) = records.first_chunk() {
        let record = records.split_off(..usize::from(u16::from_ne_bytes([low, high])))?.get(4..)?;
        // A file system id, then a `file_handle` that starts with its own length, then a name.
        let handle_len = 16 + u32::from_ne_bytes(field(record, 8)?) as usize;
        let (handle, name) = record.split_at_checked(handle_len)?;
        let entry = Entry { folder: handle, name: name.split(|&byte| byte == 0).next()? };
        match kind {
            libc::FAN_EVENT_INFO_TYPE_FID => event.file = Some(handle),
            libc::FAN_EVENT_INFO_TYPE_NEW_DFID_NAME => event.renamed_to = Some(entry),
            _ => event.entry = Some(entry),
        }
    }
    Some(event)
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(
        mask: u64,
        folder: &'static str,
        name: &'static str,
        file: &'static str,
    ) -> Event<'static> {
        let entry = Some(Entry { folder: folder.as_bytes(), name: name.as_bytes() });
        Event { mask, entry, file: Some(file.as_bytes()), ..Event::default() }
    }

    fn order(events: &[Event<'static>]) -> String {
        let describe = |event: Event<'_>| {
            let sign = if event.mask & FAN_DELETE == 0 { '+' } else { '-' };
            format!("{sign}{}", event.file.unwrap().escape_ascii())
        };
        delay_merged_deletions(events.iter().copied()).into_iter().map(describe).collect()
    }

    #[test]
    fn a_folder_is_deleted_after_what_was_in_it() {
        let both = FAN_CREATE | FAN_DELETE;
        let events = [event(both | FAN_ONDIR, "/", "d", "D"), event(both, "D", "f", "F")];
        assert_eq!(order(&events), "+D+F-F-D");
    }

    #[test]
    fn a_file_is_deleted_before_another_takes_its_name() {
        let events =
            [event(FAN_CREATE | FAN_DELETE, "/", "f", "A"), event(FAN_CREATE, "/", "f", "B")];
        assert_eq!(order(&events), "+A-A+B");
    }
}
