//! Writes what has changed since an index was made.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

use super::Overlay;
use super::aliases::Aliases;
use super::clock::Clock;
use super::index::{Index, Record, Records, Stamp};
use super::node::{Node, Status};
use super::place::{Found, Place};
use crate::entry::Kind;
use crate::error::Error;
use crate::write::{Writer, pieces};

impl Overlay {
    /// Writes an archive of what has changed since the index `earlier`, and returns a new index.
    /// With an empty one, it is what differs from the image.
    ///
    /// Files may change meanwhile. The archive is well formed all the same, and the next one has
    /// what this one missed. A write through shared memory leaves a file's times alone, so the files
    /// that are `mapped` in that way are judged by their contents. Their paths have no leading slash.
    pub fn pack(
        &self,
        earlier: &[u8],
        mapped: &HashSet<Vec<u8>>,
        out: impl Write,
    ) -> io::Result<Vec<u8>> {
        self.upper.lock_shared()?;
        let packed = self.pack_locked(Index::decode(earlier), mapped, out);
        self.upper.unlock().and(packed)
    }

    fn pack_locked(
        &self,
        index: io::Result<Index>,
        mapped: &HashSet<Vec<u8>>,
        out: impl Write,
    ) -> io::Result<Vec<u8>> {
        let mut index = index?;
        let mut packer = Packer {
            writer: Writer::new(out),
            aliases: Aliases::find(self, &mut index.linked)?,
            mapped,
            clock: Clock::default(),
            shared: BTreeMap::new(),
        };
        packer.visit(&Place::root(self)?, &mut index.root, Before::Image)?;
        for shared in std::mem::take(&mut packer.shared).into_values() {
            if shared.has_changed {
                packer.write_shared(self, &shared.paths, &mut index)?;
            }
        }
        packer.writer.finish()?;
        index.encode()
    }
}

/// What the archives so far have for a name with no record.
#[derive(Clone, Copy, PartialEq)]
enum Before {
    Image,
    /// They deleted a folder around it, and now there is one again.
    Nothing,
}

/// A file with several names. If one of them has changed, all are written.
#[derive(Default)]
struct Shared {
    paths: Vec<Vec<u8>>,
    has_changed: bool,
}

struct Packer<'a, W: Write> {
    writer: Writer<W>,
    aliases: Aliases,
    mapped: &'a HashSet<Vec<u8>>,
    clock: Clock,
    shared: BTreeMap<(u32, u32, u64), Shared>,
}

/// A name in a folder, and what the archives so far have for it.
struct Name<'a> {
    place: &'a Place,
    name: &'a [u8],
    path: Vec<u8>,
    /// Whether that is what the image has.
    is_original: bool,
}

impl<W: Write> Packer<'_, W> {
    fn visit(&mut self, place: &Place, records: &mut Records, before: Before) -> io::Result<()> {
        let mut names = match before {
            Before::Image => place.changed_names(&self.aliases)?,
            Before::Nothing => place.all_names()?,
        };
        names.extend(records.keys().cloned());
        for name in names {
            let mut old = records.remove(&name);
            let is_original = old.is_none() && before == Before::Image;
            let at = Name { place, name: &name, path: place.path_of(&name)?, is_original };
            let was_there = matches!(old, Some(Record::Leaf(_) | Record::Folder(..)));
            let mut new = match place.look(&name)? {
                Found::Foreign if before == Before::Image => {
                    records.extend(old.map(|old| (name, old)));
                    continue;
                }
                Found::Foreign | Found::Nothing | Found::Socket => None,
                Found::Folder(status) => self.folder(&at, status, old.take())?,
                Found::Leaf(status) => self.leaf(&at, status, old.as_ref())?,
            };
            if new.is_none() {
                let is_in_image = place.original(&name)?.is_some();
                if was_there || (is_original && is_in_image) {
                    self.writer.mark(&at.path, &Kind::Whiteout)?;
                }
                new = is_in_image.then_some(Record::Deleted);
            }
            records.extend(new.map(|new| (name, new)));
        }
        Ok(())
    }

    /// This and [`Self::leaf`] return no record if it has gone since it was looked at.
    fn folder(
        &mut self,
        at: &Name<'_>,
        status: Status,
        old: Option<Record>,
    ) -> io::Result<Option<Record>> {
        let Some(inner) = at.place.enter(at.name)? else { return Ok(None) };
        let (old_stamp, mut records, before) = match old {
            Some(Record::Folder(stamp, records)) => (stamp, records, Before::Image),
            _ if at.is_original => (None, Records::new(), Before::Image),
            _ => (None, Records::new(), Before::Nothing),
        };
        let mut stamp = Some(Stamp::of(status.version()));
        if stamp != old_stamp {
            stamp = stamp.filter(|_| self.clock.settle(status.changed()));
            let Some(node) = Node::open(&inner.folder, b".")? else { return Ok(None) };
            self.write_unless_original(at, &node)?;
        }
        self.visit(&inner, &mut records, before)?;
        Ok(Some(Record::Folder(stamp, records)))
    }

    fn leaf(
        &mut self,
        at: &Name<'_>,
        status: Status,
        old: Option<&Record>,
    ) -> io::Result<Option<Record>> {
        let mut stamp = Some(Stamp::of(status.version()));
        if self.mapped.contains(&at.path) {
            let node = Node::open(&at.place.folder, at.name)?;
            stamp = node.as_ref().map(stamp_contents).transpose()?;
        }
        let has_changed = !matches!(old, Some(&Record::Leaf(old)) if old.is_some() && old == stamp);
        stamp = stamp.filter(|_| !has_changed || self.clock.settle(status.changed()));

        if status.names() > 1 {
            let (major, minor, inode, _) = status.identity();
            let shared = self.shared.entry((major, minor, inode)).or_default();
            shared.paths.push(at.path.clone());
            shared.has_changed |= has_changed;
        } else if has_changed {
            let Some(node) = open_leaf(&at.place.folder, at.name)? else { return Ok(None) };
            self.write_unless_original(at, &node)?;
        }
        Ok(Some(Record::Leaf(stamp)))
    }

    /// Opening a file for writing is enough to put it in the upper folder, and so is a restore.
    fn write_unless_original(&mut self, at: &Name<'_>, node: &Node) -> io::Result<()> {
        let original = if at.is_original { at.place.original(at.name)? } else { None };
        if original.map_or(Ok(false), |original| node.equals(&original))? {
            return Ok(());
        }
        self.write(&at.path, node)
    }

    fn write(&mut self, path: &[u8], node: &Node) -> io::Result<()> {
        let fill = |offset, piece: &mut [u8]| node.read(offset, piece).map_err(Error::Read);
        Ok(self.writer.add_with(path, &node.kind, &node.attributes, fill)?)
    }

    fn write_shared(
        &mut self,
        overlay: &Overlay,
        paths: &[Vec<u8>],
        index: &mut Index,
    ) -> io::Result<()> {
        // By now, the names may lead to different files.
        let mut written = HashMap::new();
        for path in paths {
            let Some(node) = open_leaf(&overlay.root, path)? else {
                index.set(path, Record::Deleted);
                self.writer.mark(path, &Kind::Whiteout)?;
                continue;
            };
            match *written.entry(node.status.identity()).or_insert(path) {
                first if first == path => self.write(path, &node)?,
                first => self.writer.add(path, &Kind::Link(first.clone()), &node.attributes)?,
            }
        }
        Ok(())
    }
}

fn open_leaf(folder: &std::fs::File, path: &[u8]) -> io::Result<Option<Node>> {
    Ok(Node::open(folder, path)?.filter(|node| node.kind != Kind::Folder))
}

fn stamp_contents(node: &Node) -> io::Result<Stamp> {
    let mut stamp = Stamp::of(node.status.version());
    if let Kind::File(layout) = &node.kind {
        for (offset, len) in pieces(layout) {
            let mut piece = vec![0; len];
            node.read(offset, &mut piece)?;
            stamp = Stamp::of((stamp, offset, piece));
        }
    }
    Ok(stamp)
}
