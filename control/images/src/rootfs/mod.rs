//! A root file system, put together from tar archives without unpacking them.
//!
//! Names and attributes live in a [`Tree`] in memory, and file data in one file of [`Blocks`]. So
//! no path in an archive is ever a path on the host, and no owner or mode needs privileges.
//! Archives are hostile: a guest or a stranger wrote them.

mod blocks;
mod budget;
mod compression;
mod extensions;
mod member;
mod reader;
mod sparse;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) use self::blocks::Blocks;
pub(crate) use self::budget::Budget;
pub(crate) use self::compression::decompress;
use self::member::Member;
pub(crate) use self::reader::Reader;
pub(crate) use self::tree::{Attributes, Content, NodeId, ROOT, Special, Tree};

/// Holes in the file of data are whole pages.
const PAGE: u64 = 4096;

/// A layer's `.wh.NAME` deletes `NAME` from the layers below (OCI image specification, "Whiteouts").
const WHITEOUT: &[u8] = b".wh.";
/// This one deletes all that they have in its directory.
const OPAQUE: &[u8] = b".wh..wh..opq";

/// What a sandbox needs of every image, with the modes that they get where it lacks them.
const DIRECTORIES: [(&str, u16); 7] = [
    ("dev", 0o755),
    ("etc", 0o755),
    ("proc", 0o555),
    ("root", 0o700),
    ("sys", 0o555),
    ("tmp", 0o1777),
    ("workspace", 0o755),
];

/// Each sandbox writes its own. As links they would lead to the files of a service that is not run.
const GENERATED: [&str; 3] = ["etc/hostname", "etc/hosts", "etc/resolv.conf"];

pub(crate) struct Rootfs {
    tree: Tree,
    data: Blocks,
    budget: Budget,
}

impl Rootfs {
    /// An empty root, which keeps its data in a nameless file in `dir`.
    pub(crate) fn new(dir: &Path) -> io::Result<Self> {
        let data = Blocks::new(tempfile::tempfile_in(dir)?, PAGE);
        Ok(Self { tree: Tree::new(), data, budget: Budget::new() })
    }

    /// Adds the files of a whole archive, in which no name is special.
    pub(crate) fn add_archive(&mut self, tar: impl Read) -> io::Result<()> {
        let mut reader = Reader::new(tar);
        while let Some(member) = reader.next(&mut self.data, &mut self.budget)? {
            self.tree.add(member)?;
        }
        if !reader.finish()? {
            return Err(cut_short());
        }
        self.data.finish().map(drop)
    }

    /// Lays an image's layer over what is there. Some tools write these without an end marker.
    pub(crate) fn add_layer(&mut self, tar: impl Read) -> io::Result<()> {
        let mut reader = Reader::new(tar);
        let (mut whiteouts, mut members) = (Vec::new(), Vec::new());
        while let Some(member) = reader.next(&mut self.data, &mut self.budget)? {
            if member.split().1.starts_with(WHITEOUT) {
                whiteouts.push(member);
            } else {
                members.push(member);
            }
        }
        reader.finish()?;

        // Whiteouts act on lower layers only, wherever they stand, so they go before the rest.
        // But they must not reach through a link that this layer turns into a directory.
        for directory in members.iter().filter(|member| member.is_directory()) {
            self.tree.remove_symlink(&directory.path);
        }
        whiteouts.iter().for_each(|whiteout| self.white_out(whiteout));
        members.into_iter().try_for_each(|member| self.tree.add(member))?;
        self.data.finish().map(drop)
    }

    fn white_out(&mut self, whiteout: &Member) {
        let (directory, name) = whiteout.split();
        let Some(children) = self.tree.children_mut(directory) else { return };
        if name == OPAQUE {
            children.clear();
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            children.remove(hidden);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tree.nodes[ROOT].children().is_none_or(|children| children.is_empty())
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.tree.follow(path.as_bytes()).is_some()
    }

    /// The content and the size of the regular file that `path` leads to.
    pub(crate) fn open(&self, path: &str) -> Option<(impl Read + use<'_>, u64)> {
        match self.tree.follow(path.as_bytes())?.content {
            Content::File { offset, size } => Some((self.data.read(offset, size), size)),
            _ => None,
        }
    }

    /// Adds what a sandbox needs, and writes it all to the empty file `tar`.
    pub(crate) fn write(mut self, tar: File) -> io::Result<()> {
        for (path, permissions) in DIRECTORIES {
            self.tree.ensure_directory(path.as_bytes(), permissions)?;
        }
        for path in GENERATED {
            self.tree.remove_symlink(path.as_bytes());
        }
        writer::write(&self.tree, &self.data, tar)
    }
}

pub(crate) fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}

/// Says which entry an error is about.
fn at(path: &[u8], error: &io::Error) -> io::Error {
    let path = path.get(..200).unwrap_or(path);
    io::Error::new(error.kind(), format!("at \"{}\", {error}", path.escape_ascii()))
}
