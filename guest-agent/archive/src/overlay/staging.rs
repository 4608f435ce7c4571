//! A folder in the overlay, where new files wait to be renamed into place.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, Mode, linkat, mkdirat, renameat, unlinkat};
use rustix::io::Errno;

use super::node::{self, Node};
use super::place::{Found, look};
use crate::entry::{Attributes, Kind, Layout};
use crate::write::pieces;

pub const FOLDER: &str = ".caged-unpack";

/// Nesting can be deeper than any stack, so a removal moves what lies below this up here.
const MAX_REMOVAL_DEPTH: usize = 256;

pub struct Staging<'a> {
    root: &'a File,
    folder: File,
    names: u64,
}

/// A file that waits there, by its name.
pub struct Staged(String);

impl<'a> Staging<'a> {
    pub fn new(root: &'a File) -> io::Result<Self> {
        if let Found::Leaf(_) = look(root, FOLDER.as_bytes())? {
            unlinkat(root, FOLDER, AtFlags::empty())?;
        }
        match mkdirat(root, FOLDER, Mode::RWXU) {
            // An earlier run was killed.
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let folder = node::open_folder(root, FOLDER.as_bytes())?.ok_or(Errno::BUSY)?;
        let mut staging = Self { root, folder, names: 0 };
        staging.clear().map(|()| staging)
    }

    /// For a file, `fill` gets each piece of its extents in turn, with its offset. There is nothing
    /// for a device that this sandbox may not make.
    pub fn create(
        &mut self,
        kind: &Kind,
        attributes: &Attributes,
        mut fill: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<Option<Staged>> {
        let write = |file: &File, layout: &Layout| {
            let mut piece = Vec::new();
            pieces(layout).try_for_each(|(offset, len)| {
                piece.resize(len, 0);
                fill(offset, &mut piece)?;
                file.write_all_at(&piece, offset)
            })
        };
        let name = self.fresh_name();
        Ok(node::create(&self.folder, &name, kind, attributes, write)?.then_some(Staged(name)))
    }

    pub fn copy(&mut self, node: &Node) -> io::Result<Option<Staged>> {
        self.create(&node.kind, &node.attributes, |offset, piece| node.read(offset, piece))
    }

    /// Gives a file another name, which can be put in place while the first one waits on.
    pub fn link(&mut self, staged: &Staged) -> io::Result<Staged> {
        let name = self.fresh_name();
        linkat(&self.folder, &staged.0, &self.folder, &name, AtFlags::empty())?;
        Ok(Staged(name))
    }

    pub fn put(&mut self, staged: &Staged, folder: &File, name: &[u8]) -> io::Result<()> {
        match renameat(&self.folder, &staged.0, folder, name) {
            Err(Errno::ISDIR) => self.remove(folder, name)?,
            renamed => return Ok(renamed?),
        }
        // What is left of a folder holds a mount or a socket.
        renameat(&self.folder, &staged.0, folder, name)
            .map_err(|error| if error == Errno::ISDIR { Errno::BUSY } else { error }.into())
    }

    /// Removes a file or a tree, but for its mounts and sockets, and the folders around those.
    pub fn remove(&mut self, folder: &File, name: &[u8]) -> io::Result<()> {
        self.remove_at(folder, name, 0)
    }

    pub fn close(mut self) -> io::Result<()> {
        self.clear()?;
        Ok(unlinkat(self.root, FOLDER, AtFlags::REMOVEDIR)?)
    }

    fn remove_at(&mut self, folder: &File, name: &[u8], depth: usize) -> io::Result<()> {
        let removed = match look(folder, name)? {
            Found::Nothing | Found::Foreign | Found::Socket => Ok(()),
            Found::Leaf(_) => unlinkat(folder, name, AtFlags::empty()),
            Found::Folder(_) if depth == MAX_REMOVAL_DEPTH => {
                let aside = self.fresh_name();
                renameat(folder, name, &self.folder, aside)
            }
            Found::Folder(_) => {
                if let Some(inner) = node::open_folder(folder, name)? {
                    for name in node::list(&inner)? {
                        self.remove_at(&inner, &name, depth + 1)?;
                    }
                }
                unlinkat(folder, name, AtFlags::REMOVEDIR)
            }
        };
        match removed {
            Ok(()) | Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn clear(&mut self) -> io::Result<()> {
        let folder = self.folder.try_clone()?;
        loop {
            let names = self.names;
            node::list(&folder)?.iter().try_for_each(|name| self.remove(&folder, name))?;
            if self.names == names {
                return Ok(());
            }
        }
    }

    fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("{}-{}", std::process::id(), self.names)
    }
}
