//! Where each folder was when an event happened in it.
//!
//! Events are read late, when their folder may have moved or gone. So folders are kept as a tree
//! that follows the events, and the kernel is asked only about those that no event has named.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use crate::boot::IMAGE;
use crate::recorder::procfs;
use crate::sys::fanotify::open_handle;

/// The most folders remembered between batches.
const MAX_FOLDERS: usize = 32_768;

/// The deepest nesting that is followed. It also ends a cycle, should lost events leave one.
const MAX_DEPTH: usize = 2048;

const FSID_LEN: usize = 8;

/// An overlay's handle wraps that of a layer: its type, a flag for the upper layer, and its bytes.
const OVERLAY_HANDLE_TYPE: [u8; 4] = [0xf8, 0, 0, 0];
const OVERLAY_HEADER_LEN: usize = 24;
const IN_UPPER_LAYER: u8 = 4;

/// A file system's id, then a `struct file_handle`.
pub type Handle<'a> = &'a [u8];

/// A name in a folder.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry<'a> {
    pub folder: Handle<'a>,
    pub name: &'a [u8],
}

pub struct Folders {
    /// The watched file systems, by id.
    roots: Vec<([u8; FSID_LEN], OwnedFd)>,
    image: OwnedFd,
    /// The parent and name of each folder that an event has placed.
    placed: HashMap<Vec<u8>, (Vec<u8>, Vec<u8>)>,
    /// The kernel's answers about the others. Any move may outdate them.
    asked: HashMap<Vec<u8>, String>,
}

impl Folders {
    pub fn open(roots: impl IntoIterator<Item = &'static str>, image: OwnedFd) -> io::Result<Self> {
        let open = |root| {
            let root = rustix::fs::open(root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            Ok((rustix::fs::fstatvfs(&root)?.f_fsid.to_ne_bytes(), root))
        };
        let roots = roots.into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self { roots, image, placed: HashMap::new(), asked: HashMap::new() })
    }

    pub fn place(&mut self, folder: Handle<'_>, at: Entry<'_>) {
        let place = (at.folder.to_vec(), at.name.to_vec());
        if self.placed.insert(folder.to_vec(), place.clone()).is_some_and(|old| old != place) {
            self.asked.clear();
        }
    }

    pub fn place_if_unknown(&mut self, folder: Handle<'_>, at: Entry<'_>) {
        if !self.placed.contains_key(folder) {
            self.place(folder, at);
        }
    }

    pub fn path(&mut self, entry: Entry<'_>) -> Option<String> {
        let mut names = vec![entry.name];
        let mut folder = entry.folder;
        while let Some((parent, name)) = self.placed.get(folder) {
            if names.len() > MAX_DEPTH {
                return None;
            }
            names.push(name);
            folder = parent;
        }
        if !self.asked.contains_key(folder) {
            self.asked.insert(folder.to_vec(), self.ask_kernel(folder)?);
        }
        names.reverse();
        Some(procfs::join(self.asked.get(folder)?, &names.join(&b'/')))
    }

    fn ask_kernel(&self, folder: Handle<'_>) -> Option<String> {
        let (fsid, handle) = folder.split_first_chunk()?;
        let (_, root) = self.roots.iter().find(|(id, _)| id == fsid)?;
        let path =
            open_handle(root.as_fd(), handle).ok().and_then(|folder| procfs::path_of(&folder));
        path.filter(|path| !path.ends_with(" (deleted)")).or_else(|| self.ask_image(handle))
    }

    /// The deletion of one of the image's folders is reported without its handle, so no event places
    /// it. But the image still has it.
    fn ask_image(&self, handle: &[u8]) -> Option<String> {
        let wrapper = handle.get(4..)?.strip_prefix(&OVERLAY_HANDLE_TYPE)?;
        let (header, inner) = wrapper.split_first_chunk::<OVERLAY_HEADER_LEN>()?;
        let [.., flags, kind] = *header.first_chunk::<8>()?;
        if flags & IN_UPPER_LAYER != 0 {
            return None;
        }
        let len = u32::try_from(inner.len()).ok()?;
        let handle = [&len.to_ne_bytes(), &u32::from(kind).to_ne_bytes(), inner].concat();
        let path = procfs::path_of(&open_handle(self.image.as_fd(), &handle).ok()?)?;
        path.strip_prefix(IMAGE).map(str::to_owned)
    }

    pub fn forget_all(&mut self) {
        self.placed.clear();
        self.asked.clear();
    }

    /// Bounds the memory used. Whatever still exists can be asked about again.
    pub fn trim(&mut self) {
        if self.placed.len() + self.asked.len() > MAX_FOLDERS {
            self.forget_all();
        }
    }
}
