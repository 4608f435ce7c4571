//! Numbering the tree's nodes and writing them as inodes.

use std::io;

use super::format::{self, BLOCK, Data, DirectoryEntry, FileType, INODE, SLOT, Xattrs, narrow};
use crate::rootfs::{Blocks, Content, NodeId, ROOT, Tree};

#[derive(Clone, Copy, Default)]
struct Placement {
    number: u32,
    links: u32,
    parent: NodeId,
    inline: bool,
}

/// The inode table of an image.
pub(super) struct Inodes<'a> {
    tree: &'a Tree,
    /// The nodes that have a name, breadth first, so that a directory's inodes are read together.
    order: Vec<NodeId>,
    /// By node.
    placements: Vec<Placement>,
}

impl<'a> Inodes<'a> {
    pub(super) fn lay_out(tree: &'a Tree) -> io::Result<Self> {
        let placements = vec![Placement::default(); tree.nodes.len()];
        let mut inodes = Self { tree, order: vec![ROOT], placements };
        inodes.count_links();
        inodes.assign_numbers()?;
        Ok(inodes)
    }

    pub(super) fn count(&self) -> u64 {
        self.order.len() as u64
    }

    pub(super) fn root(&self) -> u32 {
        self.placements[ROOT].number
    }

    fn count_links(&mut self) {
        // The root's ".." stands in for the name that it lacks.
        self.placements[ROOT].links = 1;
        let mut next = 0;
        while let Some(&id) = self.order.get(next) {
            next += 1;
            let Some(children) = self.tree.nodes[id].children() else { continue };
            self.placements[id].links += 1;
            for &child in children.values() {
                if self.placements[child].links == 0 {
                    self.placements[child].parent = id;
                    self.order.push(child);
                }
                self.placements[child].links += 1;
                self.placements[id].links += u32::from(self.tree.nodes[child].children().is_some());
            }
        }
    }

    fn assign_numbers(&mut self) -> io::Result<()> {
        // Programs take inode number 0 for a deleted file, so the first slot stays empty.
        let mut offset = SLOT;
        for index in 0..self.order.len() {
            let id = self.order[index];
            let header = INODE + Xattrs::of(&self.tree.nodes[id].attributes)?.size();
            // The size of a directory does not depend on the numbers that are still to come.
            let body = self.body(id)?.len();
            let inline = body > 0 && header + body <= BLOCK;
            let size = if inline { header + body } else { header };
            if offset % BLOCK + size > BLOCK {
                offset = offset.next_multiple_of(BLOCK);
            }
            self.placements[id].number = narrow(offset / SLOT, "the number of files")?;
            self.placements[id].inline = inline;
            offset = (offset + size).next_multiple_of(SLOT);
        }
        Ok(())
    }

    /// Appends the directories that are too large to inline, then the table itself. Returns the
    /// table's offset.
    pub(super) fn write(&self, blocks: &mut Blocks) -> io::Result<u64> {
        let mut table = Vec::new();
        for &id in &self.order {
            let node = &self.tree.nodes[id];
            let Placement { number, links, inline, .. } = self.placements[id];
            let body = self.body(id)?;
            let data = match node.content {
                Content::File { offset, size } => Data::Blocks { offset, size },
                Content::Special { major, minor, .. } => Data::Device { major, minor },
                _ if inline => Data::Inline(&body),
                _ => {
                    let size = body.len() as u64;
                    Data::Blocks { offset: blocks.append(body.as_slice(), size)?, size }
                }
            };
            table.resize(number as usize * SLOT, 0);
            let file_type = FileType::of(&node.content);
            table.extend(format::inode(file_type, &node.attributes, number, links, &data)?);
        }
        blocks.append(table.as_slice(), table.len() as u64)
    }

    /// The content of a directory or a symbolic link. Other nodes have none left to write.
    fn body(&self, id: NodeId) -> io::Result<Vec<u8>> {
        let entry = |name, id: NodeId, file_type| DirectoryEntry {
            name,
            inode: self.placements[id].number,
            file_type,
        };
        match &self.tree.nodes[id].content {
            Content::Directory(children) => {
                let mut entries = vec![
                    entry(b".", id, FileType::Directory),
                    entry(b"..", self.placements[id].parent, FileType::Directory),
                ];
                for (name, &child) in children {
                    entries.push(entry(name, child, FileType::of(&self.tree.nodes[child].content)));
                }
                format::directory(entries)
            }
            Content::Symlink(target) => Ok(target.clone()),
            Content::File { .. } | Content::Special { .. } => Ok(Vec::new()),
        }
    }
}
