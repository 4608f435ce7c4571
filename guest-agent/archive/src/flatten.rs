//! Joins archives into one.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};

use crate::entry::{Entry, Kind};
use crate::error::Error;
use crate::read::{LONG_LABEL, MAX_LABEL, Reader};
use crate::tree::{Id, Item, Number, ROOT, Tree};
use crate::write::Writer;

const CHANGED: Error = Error::Damaged("it changed while it was read");

/// Writes to `out` one archive that does what `layers` archives do in turn.
///
/// `open` gets each layer's number twice, counting from the oldest. Nothing is written until every
/// layer has been read to its end and found sound. The result has no contents that a later layer
/// replaced or deleted, but keeps the deletions, so it can stand for its layers among others.
///
/// It starts with `label`, if there is one. The newest label among the layers is returned.
pub fn flatten<R: Read>(
    layers: usize,
    mut open: impl FnMut(usize) -> io::Result<R>,
    label: Option<&[u8]>,
    out: impl Write,
) -> Result<Option<Vec<u8>>, Error> {
    if label.is_some_and(|label| label.len() > MAX_LABEL) {
        return Err(LONG_LABEL);
    }
    let (mut tree, mut found_label) = (Tree::new(), None);
    for layer in 0..layers {
        let mut reader = Reader::new(open(layer).map_err(Error::Read)?);
        while let Some(entry) = reader.next()? {
            tree.apply(&entry)?;
            if let Kind::Label(label) = entry.kind {
                found_label = Some(label);
            }
        }
    }

    let mut output = Output::new(&tree, out);
    if let Some(label) = label {
        output.writer.mark(b"", &Kind::Label(label.to_vec()))?;
    }
    let mut numbers = 0..tree.next_number();
    for layer in 0..layers {
        let mut reader = Reader::new(open(layer).map_err(Error::Read)?);
        while let Some(entry) = reader.next()? {
            output.copy(numbers.next().ok_or(CHANGED)?, &entry, &mut reader)?;
        }
    }
    if !numbers.is_empty() {
        return Err(CHANGED);
    }
    tree.walk(ROOT).try_for_each(|id| output.open_folders(id))?;
    output.writer.finish().map(|()| found_label)
}

/// Writes what is left of each entry, in the layers' own order.
struct Output<'a, W: Write> {
    tree: &'a Tree,
    writer: Writer<W>,
    /// For each entry whose contents are left, the oldest name that they still have.
    first_names: HashMap<Number, (Number, Id)>,
    written_folders: HashSet<Id>,
}

impl<'a, W: Write> Output<'a, W> {
    fn new(tree: &'a Tree, out: W) -> Self {
        let mut first_names = HashMap::new();
        for id in tree.walk(ROOT) {
            if let &Item::Leaf { entry, source } = tree.item(id) {
                let first = first_names.entry(source).or_insert((entry, id));
                *first = (entry, id).min(*first);
            }
        }
        Self { tree, writer: Writer::new(out), first_names, written_folders: HashSet::new() }
    }

    fn copy(
        &mut self,
        number: Number,
        entry: &Entry,
        reader: &mut Reader<impl Read>,
    ) -> Result<(), Error> {
        let (tree, attributes) = (self.tree, &entry.attributes);
        if let Some(&(_, id)) = self.first_names.get(&number) {
            if matches!(entry.kind, Kind::Folder | Kind::Link(_) | Kind::Opaque | Kind::Label(_)) {
                return Err(CHANGED);
            }
            self.open_folders(id)?;
            let fill = |_, piece: &mut [u8]| reader.data(piece);
            return self.writer.add_with(&tree.path(id), &entry.kind, attributes, fill);
        }
        let Some(id) = tree.find(&entry.path) else { return Ok(()) };
        match *tree.item(id) {
            Item::Folder(_) => self.open_folders(id),
            Item::Leaf { entry: named_by, source } if named_by == number => {
                let &(_, first) = self.first_names.get(&source).ok_or(CHANGED)?;
                if first == id {
                    return Ok(());
                }
                self.open_folders(id)?;
                self.writer.add(&entry.path, &Kind::Link(tree.path(first)), attributes)
            }
            Item::Leaf { .. } | Item::Deleted => Ok(()),
        }
    }

    /// Writes the folders down to `id` that are not written yet, each with its deletions.
    fn open_folders(&mut self, id: Id) -> Result<(), Error> {
        let tree = self.tree;
        let folders = tree.ancestry(id).filter_map(|id| Some((id, tree.folder(id)?)));
        let unwritten: Vec<_> =
            folders.take_while(|&(id, _)| self.written_folders.insert(id)).collect();
        for (id, folder) in unwritten.into_iter().rev() {
            if let Some(attributes) = &folder.attributes {
                self.writer.add(&tree.path(id), &Kind::Folder, attributes)?;
            }
            if folder.is_opaque {
                self.writer.mark(&tree.path(id), &Kind::Opaque)?;
                continue;
            }
            for &child in folder.children.values() {
                if matches!(tree.item(child), Item::Deleted) {
                    self.writer.mark(&tree.path(child), &Kind::Whiteout)?;
                }
            }
        }
        Ok(())
    }
}
