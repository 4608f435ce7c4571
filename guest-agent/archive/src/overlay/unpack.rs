//! Reads an archive to its end, and readies its files, before anything is changed.

use std::collections::HashMap;
use std::io::{self, Read};

use rustix::io::Errno;

use super::Overlay;
use super::node::Node;
use super::restore::{Plan, Source, restore};
use super::staging::Staging;
use crate::entry::{self, Entry, Kind};
use crate::read::Reader;
use crate::tree::{Id, Item, Number, ROOT, Tree};
use crate::write::pieces;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

impl Overlay {
    /// Makes the files those of the image with `archive` laid over it, while programs use them.
    ///
    /// What is as it should be stays in place, and so do mounts, sockets and the paths that are
    /// `kept`, which have no leading slash. Nothing changes unless the archive is whole, and the disk
    /// has room for the files that differ. After that, a failure does not stop the rest.
    pub fn unpack(&self, archive: impl Read, kept: &[&str]) -> io::Result<()> {
        self.upper.lock()?;
        let unpacked = Staging::new(&self.root).and_then(|mut staging| {
            let plan = self.plan(Reader::new(archive), &mut staging);
            let restored = plan.and_then(|plan| restore(self, &plan, kept, &mut staging));
            restored.and(staging.close())
        });
        unpacked.and(self.upper.unlock())
    }

    fn plan(&self, mut reader: Reader<impl Read>, staging: &mut Staging<'_>) -> io::Result<Plan> {
        let (mut tree, mut sources, mut in_place) = (Tree::new(), HashMap::new(), HashMap::new());
        while let Some(mut entry) = reader.next()? {
            self.resolve(&tree, &mut entry)?;
            let number = tree.next_number();
            tree.apply(&entry)?;
            if let Kind::File(_) | Kind::Symlink(_) | Kind::Fifo | Kind::Device { .. } = entry.kind
            {
                let source = self.receive(&entry, &mut reader, staging)?;
                if matches!(source, Source::InPlace) {
                    in_place.insert(number, entry.path);
                }
                sources.insert(number, source);
            }
        }

        let mut names: HashMap<Number, Vec<Id>> = HashMap::new();
        for id in tree.walk(ROOT) {
            if let &Item::Leaf { source, .. } = tree.item(id) {
                names.entry(source).or_default().push(id);
            }
        }
        for (number, ids) in names {
            let mut source = sources.remove(&number).ok_or(Errno::BADMSG)?;
            if let Some(path) = in_place.get(&number) {
                let node = Node::open(&self.root, path)?.ok_or(Errno::AGAIN)?;
                if !self.has_only_names(&node, path, ids.iter().map(|&id| tree.path(id)))? {
                    source = staging.copy(&node)?.into();
                }
            }
            if let Source::Staged { is_shared, .. } = &mut source {
                *is_shared = ids.len() > 1;
            }
            sources.insert(number, source);
        }
        Ok(Plan { tree, sources })
    }

    /// Stages an entry, unless the same file is at its path already.
    fn receive(
        &self,
        entry: &Entry,
        reader: &mut Reader<impl Read>,
        staging: &mut Staging<'_>,
    ) -> io::Result<Source> {
        let is_alike = |node: &Node| node.kind == entry.kind && node.attributes == entry.attributes;
        let present = Node::open(&self.root, &entry.path)?.filter(is_alike);
        // The first piece that differs. Those before it have to come from the present file.
        let mut differing = None;
        if let (Some(present), Kind::File(layout)) = (&present, &entry.kind) {
            for (offset, len) in pieces(layout) {
                let (mut ours, mut theirs) = (vec![0; len], vec![0; len]);
                present.read(offset, &mut ours)?;
                reader.data(&mut theirs)?;
                if ours != theirs {
                    differing = Some((present, offset, theirs));
                    break;
                }
            }
        }
        if present.is_some() && differing.is_none() {
            return Ok(Source::InPlace);
        }
        let fill = |offset, piece: &mut [u8]| match &differing {
            Some((present, first, _)) if offset < *first => present.read(offset, piece),
            Some((_, first, theirs)) if offset == *first => theirs.as_slice().read_exact(piece),
            _ => Ok(reader.data(piece)?),
        };
        staging.create(&entry.kind, &entry.attributes, fill).map(Source::from)
    }

    /// Whether `paths` are all the names of `node`, which was found at `found_at`.
    fn has_only_names(
        &self,
        node: &Node,
        found_at: &[u8],
        paths: impl ExactSizeIterator<Item = Vec<u8>>,
    ) -> io::Result<bool> {
        let mut has_all = paths.len() == node.status.names();
        for path in paths.filter(|path| path != found_at) {
            let identity = Node::open(&self.root, &path)?.map(|other| other.status.identity());
            has_all &= identity == Some(node.status.identity());
        }
        Ok(has_all)
    }

    /// Rewrites an entry's paths to go through none of the image's links.
    fn resolve(&self, tree: &Tree, entry: &mut Entry) -> io::Result<()> {
        let in_real_folder = |path: &[u8]| {
            let (folder, name) = entry::split(path);
            io::Result::Ok(entry::normalise(&entry::join(&self.real_folder(tree, folder)?, name))?)
        };
        entry.path = match entry.kind {
            Kind::Opaque => entry::normalise(&self.real_folder(tree, &entry.path)?)?,
            _ => in_real_folder(&entry.path)?,
        };
        if let Kind::Link(target) = &mut entry.kind {
            *target = in_real_folder(target)?;
        }
        Ok(())
    }

    /// Follows the links that the archive has not replaced, as if the image were the root.
    fn real_folder(&self, tree: &Tree, folder: &[u8]) -> io::Result<Vec<u8>> {
        if tree.find(folder).is_some() {
            return Ok(folder.to_vec());
        }
        let mut pending: Vec<_> = entry::parts(folder).rev().map(<[u8]>::to_vec).collect();
        let (mut path, mut symlinks) = (Vec::new(), 0..MAX_SYMLINKS);
        while let Some(name) = pending.pop() {
            if name == b".." {
                path.truncate(entry::split(&path).0.len());
                continue;
            }
            let next = entry::join(&path, &name);
            let original = if tree.hides(&next) { None } else { Node::open(&self.image, &next)? };
            if let Some(Kind::Symlink(target)) = original.map(|node| node.kind) {
                symlinks.next().ok_or(Errno::LOOP)?;
                if target.starts_with(b"/") {
                    path.clear();
                }
                pending.extend(entry::parts(&target).rev().map(<[u8]>::to_vec));
            } else {
                path = next;
            }
        }
        Ok(path)
    }
}
