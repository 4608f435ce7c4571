//! The directory tree that a sequence of tar entries describes.

use std::collections::BTreeMap;
use std::io;

use super::member::{Body, Member};
use super::{at, invalid};

/// An index into [`Tree::nodes`].
pub(crate) type NodeId = usize;
pub(crate) type Children = BTreeMap<Vec<u8>, NodeId>;
pub(crate) const ROOT: NodeId = 0;

pub(super) const PATH_MAX: usize = 4096;
const NAME_MAX: usize = 255;
const MAX_NODES: usize = 2_000_000;
/// How many links, and names in their targets, one path may lead through.
const MAX_DETOUR: usize = 512;

pub(crate) struct Node {
    pub(crate) attributes: Attributes,
    pub(crate) content: Content,
}

/// What every type of file has.
#[derive(Default)]
pub(crate) struct Attributes {
    pub(crate) permissions: u16,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Seconds, and the nanoseconds after them.
    pub(crate) mtime: (i64, u32),
    pub(crate) xattrs: Vec<Xattr>,
}

pub(crate) struct Xattr {
    pub(crate) name: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

pub(crate) enum Content {
    /// Its data is in the [`Blocks`](super::Blocks) that it was read into.
    File {
        offset: u64,
        size: u64,
    },
    Directory(Children),
    Symlink(Vec<u8>),
    Special {
        kind: Special,
        major: u32,
        minor: u32,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Special {
    CharacterDevice,
    BlockDevice,
    Fifo,
}

impl Node {
    /// A directory that no archive describes.
    fn implied_directory(permissions: u16) -> Self {
        let attributes = Attributes { permissions, ..Attributes::default() };
        Self { attributes, content: Content::Directory(Children::new()) }
    }

    pub(crate) fn children(&self) -> Option<&Children> {
        if let Content::Directory(children) = &self.content { Some(children) } else { None }
    }

    fn children_mut(&mut self) -> Option<&mut Children> {
        if let Content::Directory(children) = &mut self.content { Some(children) } else { None }
    }
}

pub(crate) struct Tree {
    /// Includes nodes that a later entry replaced, which no directory leads to.
    pub(crate) nodes: Vec<Node>,
}

impl Tree {
    pub(crate) fn new() -> Self {
        Self { nodes: vec![Node::implied_directory(0o755)] }
    }

    /// As in tar, a member replaces what was at its path, but a directory that is named again
    /// keeps its children. Links on the way there are followed, within the tree.
    pub(crate) fn add(&mut self, Member { path, body }: Member) -> io::Result<()> {
        let added = components(&path).and_then(|path| match body {
            Body::Node(node) => self.insert(&path, node),
            Body::HardLink(target) => self.link(&path, &target),
        });
        added.map_err(|error| at(&path, &error))
    }

    /// Makes `path` lead to a directory, unless it leads somewhere already.
    pub(super) fn ensure_directory(&mut self, path: &[u8], permissions: u16) -> io::Result<()> {
        let made = components(path).and_then(|path| self.make_directory(&path, permissions));
        made.map(drop).map_err(|error| at(path, &error))
    }

    /// What `path` leads to, through any link.
    pub(super) fn follow(&self, path: &[u8]) -> Option<&Node> {
        self.existing(&components(path).ok()?).map(|id| &self.nodes[id])
    }

    /// The names in the directory that `path` leads to.
    pub(super) fn children_mut(&mut self, path: &[u8]) -> Option<&mut Children> {
        let id = self.existing(&components(path).ok()?)?;
        self.nodes[id].children_mut()
    }

    /// Removes `path` if it is a symbolic link.
    pub(super) fn remove_symlink(&mut self, path: &[u8]) -> Option<NodeId> {
        let path = components(path).ok()?;
        let (name, ancestors) = path.split_last()?;
        let parent = self.existing(ancestors)?;
        let Content::Symlink(_) = self.nodes[self.child(parent, name)?].content else {
            return None;
        };
        self.nodes[parent].children_mut()?.remove(*name)
    }

    fn insert(&mut self, path: &[&[u8]], node: Node) -> io::Result<()> {
        let is_directory = |node: &Node| node.children().is_some();
        match self.find(path) {
            Some(old) if is_directory(&self.nodes[old]) && is_directory(&node) => {
                self.nodes[old].attributes = node.attributes;
                Ok(())
            }
            _ => {
                let id = self.push(node)?;
                self.attach(path, id)
            }
        }
    }

    fn link(&mut self, path: &[&[u8]], target: &[u8]) -> io::Result<()> {
        let file =
            self.find(&components(target)?).filter(|&id| self.nodes[id].children().is_none());
        self.attach(path, file.ok_or_else(|| invalid("it is a hard link to no earlier file"))?)
    }

    fn push(&mut self, node: Node) -> io::Result<NodeId> {
        if self.nodes.len() == MAX_NODES {
            return Err(invalid("the image has over two million files"));
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        self.nodes[parent].children()?.get(name).copied()
    }

    /// Like `lstat`, this does not follow a link at the end.
    fn find(&self, path: &[&[u8]]) -> Option<NodeId> {
        let Some((name, ancestors)) = path.split_last() else { return Some(ROOT) };
        self.child(self.existing(ancestors)?, name)
    }

    fn existing(&self, path: &[&[u8]]) -> Option<NodeId> {
        self.resolve(path).ok().filter(|(_, missing)| missing.is_empty()).map(|(id, _)| id)
    }

    /// Walks `path` as a process in a chroot would. Returns the last node that exists, and the
    /// names that are missing under it.
    fn resolve(&self, path: &[&[u8]]) -> io::Result<(NodeId, Vec<Vec<u8>>)> {
        let mut ahead: Vec<&[u8]> = path.iter().rev().copied().collect();
        let (mut trail, mut missing, mut detour) = (Vec::new(), Vec::new(), 0);
        while let Some(name) = ahead.pop() {
            let here = trail.last().copied().unwrap_or(ROOT);
            let next = self.child(here, name).filter(|_| missing.is_empty());
            match next.map(|id| (id, &self.nodes[id].content)) {
                Some((_, Content::Symlink(target))) => {
                    detour += 1 + names(target).count();
                    if detour > MAX_DETOUR {
                        return Err(invalid("its path leads through too many links"));
                    }
                    if target.starts_with(b"/") {
                        trail.clear();
                    }
                    ahead.extend(names(target).rev());
                }
                Some((id, _)) => trail.push(id),
                None if name != b".." => missing.push(name.to_vec()),
                None if missing.is_empty() => drop(trail.pop()),
                None => drop(missing.pop()),
            }
        }
        Ok((trail.last().copied().unwrap_or(ROOT), missing))
    }

    /// Like `mkdir -p`, but it also makes what a dangling link names.
    fn make_directory(&mut self, path: &[&[u8]], permissions: u16) -> io::Result<NodeId> {
        let (mut parent, missing) = self.resolve(path)?;
        for (index, name) in missing.iter().enumerate() {
            let permissions = if index + 1 == missing.len() { permissions } else { 0o755 };
            let child = self.push(Node::implied_directory(permissions))?;
            self.set_child(parent, name, child)?;
            parent = child;
        }
        Ok(parent)
    }

    fn attach(&mut self, path: &[&[u8]], id: NodeId) -> io::Result<()> {
        let (name, ancestors) = path.split_last().ok_or_else(|| invalid("it replaces the root"))?;
        let parent = self.make_directory(ancestors, 0o755)?;
        self.set_child(parent, name, id)
    }

    fn set_child(&mut self, parent: NodeId, name: &[u8], child: NodeId) -> io::Result<()> {
        if name.len() > NAME_MAX || name.contains(&0) {
            return Err(invalid("Linux refuses its name"));
        }
        let children = self.nodes[parent].children_mut();
        children
            .ok_or_else(|| invalid("its parent is not a directory"))?
            .insert(name.into(), child);
        Ok(())
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

fn components(path: &[u8]) -> io::Result<Vec<&[u8]>> {
    if names(path).any(|name| name == b"..") {
        return Err(invalid("its path leads upwards"));
    }
    Ok(names(path).collect())
}
