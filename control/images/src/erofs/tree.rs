//! The directory tree that a sequence of tar entries describes.

use std::collections::BTreeMap;
use std::io;

use super::format::{Attributes, FileType, NAME_MAX};
use super::invalid;

/// An index into [`Tree::nodes`].
pub(super) type NodeId = usize;
pub(super) const ROOT: NodeId = 0;

pub(super) struct Node {
    pub(super) attributes: Attributes,
    pub(super) content: Content,
}

pub(super) enum Content {
    /// Its data is in the image already.
    File {
        first_block: u32,
        size: u64,
    },
    Directory(BTreeMap<Vec<u8>, NodeId>),
    Symlink(Vec<u8>),
    Special {
        file_type: FileType,
        major: u32,
        minor: u32,
    },
}

impl Node {
    /// A directory that the archive uses without describing it.
    fn implied_directory() -> Self {
        let attributes = Attributes { permissions: 0o755, ..Attributes::default() };
        Self { attributes, content: Content::Directory(BTreeMap::new()) }
    }

    pub(super) fn file_type(&self) -> FileType {
        match self.content {
            Content::File { .. } => FileType::Regular,
            Content::Directory(_) => FileType::Directory,
            Content::Symlink(_) => FileType::Symlink,
            Content::Special { file_type, .. } => file_type,
        }
    }

    pub(super) fn children(&self) -> Option<&BTreeMap<Vec<u8>, NodeId>> {
        if let Content::Directory(children) = &self.content { Some(children) } else { None }
    }
}

pub(super) struct Tree {
    /// Includes nodes that a later entry replaced, which no directory leads to.
    pub(super) nodes: Vec<Node>,
}

impl Tree {
    pub(super) fn new() -> Self {
        Self { nodes: vec![Node::implied_directory()] }
    }

    /// Puts `node` at `path`. As in tar, it replaces what was there, but a directory that is
    /// named again keeps its children.
    pub(super) fn insert(&mut self, path: &[u8], node: Node) -> io::Result<()> {
        let path = components(path)?;
        let is_directory = |node: &Node| node.children().is_some();
        match self.find(&path) {
            Some(old) if is_directory(&self.nodes[old]) && is_directory(&node) => {
                self.nodes[old].attributes = node.attributes;
                Ok(())
            }
            _ => {
                let id = self.add(node);
                self.attach(&path, id)
            }
        }
    }

    /// Makes `path` another name for the file at `target`.
    pub(super) fn link(&mut self, path: &[u8], target: &[u8]) -> io::Result<()> {
        let file =
            self.find(&components(target)?).filter(|&id| self.nodes[id].children().is_none());
        let file = file.ok_or_else(|| invalid("it is a hard link to no earlier file"))?;
        self.attach(&components(path)?, file)
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        self.nodes[parent].children()?.get(name).copied()
    }

    fn find(&self, path: &[&[u8]]) -> Option<NodeId> {
        path.iter().try_fold(ROOT, |parent, name| self.child(parent, name))
    }

    fn attach(&mut self, path: &[&[u8]], id: NodeId) -> io::Result<()> {
        let (name, ancestors) = path.split_last().ok_or_else(|| invalid("it replaces the root"))?;
        let mut parent = ROOT;
        for ancestor in ancestors {
            parent = match self.child(parent, ancestor) {
                Some(child) => child,
                None => {
                    let child = self.add(Node::implied_directory());
                    self.set_child(parent, ancestor, child)?;
                    child
                }
            };
        }
        self.set_child(parent, name, id)
    }

    fn set_child(&mut self, parent: NodeId, name: &[u8], child: NodeId) -> io::Result<()> {
        let Content::Directory(children) = &mut self.nodes[parent].content else {
            return Err(invalid("its parent is not a directory"));
        };
        children.insert(name.to_vec(), child);
        Ok(())
    }
}

fn components(path: &[u8]) -> io::Result<Vec<&[u8]>> {
    path.split(|&byte| byte == b'/')
        .filter(|name| !matches!(*name, b"" | b"."))
        .map(|name| match name {
            b".." => Err(invalid("its path leads upwards")),
            _ if name.len() > NAME_MAX || name.contains(&0) => {
                Err(invalid("Linux refuses its name"))
            }
            _ => Ok(name),
        })
        .collect()
}
