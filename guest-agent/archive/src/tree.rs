//! What a run of entries adds up to, without the files' contents.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::entry::{self, Attributes, Entry, Kind};
use crate::error::{Error, shown};

const MAX_ENTRIES: Number = 16_000_000;
const MAX_WEIGHT: usize = 512 << 20;

/// What all of a process's trees may weigh together, beyond what each has for free.
const MAX_SHARED_WEIGHT: usize = 1 << 30;
const FREE_WEIGHT: usize = 16 << 20;
static SHARED_WEIGHT: AtomicUsize = AtomicUsize::new(0);

/// About what each takes in memory.
const NODE_WEIGHT: usize = 160;
const FOLDER_WEIGHT: usize = 448;

/// An entry's place among all that were applied.
pub type Number = u32;

/// A node's place in the tree. A flat list has no recursion to overflow when it is dropped.
pub type Id = usize;

pub const ROOT: Id = 0;

pub enum Item {
    Deleted,
    /// Anything but a folder. `entry` gave it this name, and `source` has its contents.
    Leaf {
        entry: Number,
        source: Number,
    },
    Folder(Box<Folder>),
}

#[derive(Default)]
pub struct Folder {
    /// There are none if it has no entry of its own.
    pub attributes: Option<Attributes>,
    /// Whether it hides what was in it before the first entry.
    pub is_opaque: bool,
    pub children: BTreeMap<Rc<[u8]>, Id>,
}

struct Node {
    parent: Id,
    name: Rc<[u8]>,
    item: Item,
}

pub struct Tree {
    nodes: Vec<Node>,
    entries: Number,
    weight: usize,
    /// Its part of [`SHARED_WEIGHT`].
    share: usize,
}

impl Drop for Tree {
    fn drop(&mut self) {
        SHARED_WEIGHT.fetch_sub(self.share, Ordering::Relaxed);
    }
}

impl Tree {
    pub fn new() -> Self {
        let root = Node { parent: ROOT, name: Rc::default(), item: Item::Folder(Box::default()) };
        Self { nodes: vec![root], entries: 0, weight: 0, share: 0 }
    }

    /// The number that the next entry gets.
    pub fn next_number(&self) -> Number {
        self.entries
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<(), Error> {
        let (number, path) = (self.entries, &*entry.path);
        self.entries += 1;
        match &entry.kind {
            Kind::Label(_) => {}
            Kind::Folder if path.is_empty() => {}
            Kind::Folder => {
                self.weight += entry.attributes.xattrs.weight();
                let id = self.place(path)?;
                self.make_folder(id).attributes = Some(entry.attributes.clone());
            }
            Kind::Whiteout if self.is_within_leaf_or_deleted(entry::split(path).0) => {}
            Kind::Whiteout => self.set(path, Item::Deleted)?,
            Kind::Opaque if self.is_within_leaf_or_deleted(path) => {}
            Kind::Opaque => {
                let id = self.place(path)?;
                let folder = self.make_folder(id);
                folder.is_opaque = true;
                folder.children.clear();
            }
            Kind::Link(target) => match self.find(target).map(|id| self.item(id)) {
                Some(&Item::Leaf { source, .. }) => {
                    self.set(path, Item::Leaf { entry: number, source })?;
                }
                _ => return Err(Error::DanglingLink(shown(path))),
            },
            _ => self.set(path, Item::Leaf { entry: number, source: number })?,
        }
        if self.entries > MAX_ENTRIES || self.weight > MAX_WEIGHT {
            return Err(Error::TooLarge("too many entries"));
        }
        let more = self.weight.saturating_sub(FREE_WEIGHT + self.share);
        self.share += more;
        let is_over =
            more > 0 && SHARED_WEIGHT.fetch_add(more, Ordering::Relaxed) > MAX_SHARED_WEIGHT;
        if is_over { Err(Error::Busy) } else { Ok(()) }
    }

    pub fn item(&self, id: Id) -> &Item {
        &self.nodes[id].item
    }

    pub fn folder(&self, id: Id) -> Option<&Folder> {
        if let Item::Folder(folder) = self.item(id) { Some(folder) } else { None }
    }

    pub fn child(&self, id: Id, name: &[u8]) -> Option<Id> {
        self.folder(id)?.children.get(name).copied()
    }

    pub fn find(&self, path: &[u8]) -> Option<Id> {
        entry::parts(path).try_fold(ROOT, |id, name| self.child(id, name))
    }

    /// A node, then each folder around it, up to the root.
    pub fn ancestry(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| self.nodes[id].parent))
    }

    pub fn path(&self, id: Id) -> Vec<u8> {
        let below_root = self.ancestry(id).take_while(|&id| id != ROOT);
        let mut names: Vec<_> = below_root.map(|id| &*self.nodes[id].name).collect();
        names.reverse();
        names.join(&b'/')
    }

    /// A node and all that is in it, each folder before its contents.
    pub fn walk(&self, id: Id) -> impl Iterator<Item = Id> {
        let mut pending = vec![id];
        std::iter::from_fn(move || {
            let id = pending.pop()?;
            pending.extend(self.folder(id).iter().flat_map(|it| it.children.values().rev()));
            Some(id)
        })
    }

    /// Whether a node, or anything in it, is more than a deletion or the way to one.
    pub fn adds_anything(&self, id: Id) -> bool {
        self.walk(id).any(|id| match self.item(id) {
            Item::Deleted => false,
            Item::Leaf { .. } => true,
            Item::Folder(folder) => folder.attributes.is_some(),
        })
    }

    /// Whether what was at `path` before the first entry no longer counts.
    pub fn hides(&self, path: &[u8]) -> bool {
        let mut around = [ROOT].into_iter().chain(self.descent(path));
        self.find(path).is_some()
            || around.any(|id| self.folder(id).is_none_or(|folder| folder.is_opaque))
    }

    /// The nodes on the way to `path`, as far as there are any.
    fn descent(&self, path: &[u8]) -> impl Iterator<Item = Id> {
        entry::parts(path).scan(ROOT, |id, name| {
            *id = self.child(*id, name)?;
            Some(*id)
        })
    }

    fn is_within_leaf_or_deleted(&self, path: &[u8]) -> bool {
        self.descent(path).any(|id| self.folder(id).is_none())
    }

    fn set(&mut self, path: &[u8], item: Item) -> Result<(), Error> {
        let id = self.place(path)?;
        self.nodes[id].item = item;
        Ok(())
    }

    /// Finds a path's node. Those that are missing start as folders with no entry of their own.
    fn place(&mut self, path: &[u8]) -> Result<Id, Error> {
        let mut id = ROOT;
        for name in entry::parts(path) {
            if matches!(self.item(id), Item::Leaf { .. }) {
                return Err(Error::NotInFolder(shown(path)));
            }
            let (parent, fresh) = (id, self.nodes.len());
            let children = &mut self.make_folder(parent).children;
            id = children.get(name).copied().unwrap_or(fresh);
            if id == fresh {
                let name: Rc<[u8]> = name.into();
                self.weight += NODE_WEIGHT + name.len();
                self.nodes.push(Node {
                    parent,
                    name: name.clone(),
                    item: Item::Folder(Box::default()),
                });
                let children = &mut self.make_folder(parent).children;
                children.insert(name, fresh);
                self.weight += if children.len() == 1 { FOLDER_WEIGHT } else { 0 };
            }
        }
        Ok(id)
    }

    /// A folder that follows anything else hides whatever that had replaced.
    fn make_folder(&mut self, id: Id) -> &mut Folder {
        let item = &mut self.nodes[id].item;
        if !matches!(item, Item::Folder(_)) {
            let attributes = Some(Attributes::plain(0o755));
            *item =
                Item::Folder(Box::new(Folder { attributes, is_opaque: true, ..Folder::default() }));
        }
        match item {
            Item::Folder(folder) => folder,
            _ => unreachable!("it has just been made one"),
        }
    }
}
