//! The image's hard links. With `index=on`, a change through one name shows through the others,
//! and those have nothing in the upper folder.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;

use rustix::fs::OFlags;

use super::Overlay;
use super::node::{self, Status};
use super::place::{Found, look};
use crate::entry;

/// How an entry of overlayfs's index counts its file's names, if all are in the upper folder.
const COUNT: &str = "trusted.overlay.nlink";
const ALL_IN_UPPER: &[u8] = b"U-1";

/// For each folder, the names that are such a changed file, or lead to one.
#[derive(Default)]
pub struct Aliases(HashMap<Vec<u8>, BTreeSet<Vec<u8>>>);

impl Aliases {
    /// `linked` remembers the image's paths that share a file. Finding them takes a walk of the whole
    /// image, so it is put off until one has changed.
    pub fn find(overlay: &Overlay, linked: &mut Option<Vec<Vec<u8>>>) -> io::Result<Self> {
        if linked.is_none() && overlay.links.as_ref().map_or(Ok(false), has_alias)? {
            collect_linked(&overlay.image, b"", linked.insert(Vec::new()))?;
        }
        let mut aliases = Self::default();
        for path in linked.iter().flatten() {
            let changed = |root| {
                let file = node::open(root, path, OFlags::PATH)?;
                io::Result::Ok(
                    file.map(|file| Status::of(&file, b"")).transpose()?.map(|it| it.changed()),
                )
            };
            if changed(&overlay.root)? != changed(&overlay.image)? {
                aliases.add(path);
            }
        }
        Ok(aliases)
    }

    pub fn names_in(&self, folder: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        self.0.get(folder).into_iter().flatten().cloned()
    }

    fn add(&mut self, mut path: &[u8]) {
        while !path.is_empty() {
            let (folder, name) = entry::split(path);
            self.0.entry(folder.to_vec()).or_default().insert(name.to_vec());
            path = folder;
        }
    }
}

fn has_alias(index: &File) -> io::Result<bool> {
    for name in node::list(index)? {
        if matches!(look(index, &name)?, Found::Leaf(status) if status.kind().is_file())
            && let Some(file) = node::open(index, &name, OFlags::NONBLOCK)?
        {
            let mut count = [0; 16];
            let len = rustix::fs::fgetxattr(&file, COUNT, &mut count).unwrap_or(0);
            if count[..len] != *ALL_IN_UPPER {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn collect_linked(folder: &File, path: &[u8], linked: &mut Vec<Vec<u8>>) -> io::Result<()> {
    for name in node::list(folder)? {
        match look(folder, &name)? {
            Found::Leaf(status) if status.names() > 1 => linked.push(entry::join(path, &name)),
            Found::Folder(_) => {
                if let Some(inner) = node::open_folder(folder, &name)? {
                    collect_linked(&inner, &entry::join(path, &name), linked)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}
