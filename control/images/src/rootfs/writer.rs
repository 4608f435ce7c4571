//! Writing a tree as the plainest of archives: each path once, after its parent, with no link on
//! the way to it.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use tar::{EntryType, Header};

use super::member::XATTR_KEY;
use super::reader::RECORD;
use super::tree::PATH_MAX;
use super::{Attributes, Blocks, Budget, Content, NodeId, ROOT, Special, Tree, at, invalid};

/// Writes `tree`, whose files are in `data`, to the empty file `tar`.
pub(super) fn write(tree: &Tree, data: &Blocks, tar: File) -> io::Result<()> {
    let tar = Blocks::new(tar, RECORD);
    let mut writer = Writer { tree, data, tar, first_names: HashMap::new(), budget: Budget::new() };
    let mut path = b".".to_vec();
    writer.entry(&path, ROOT)?;

    // The directories on the way: the length of each one's path, and what is left in it.
    let enter = |id: NodeId, length| Some((length, tree.nodes[id].children()?.iter()));
    let mut open = Vec::from_iter(enter(ROOT, path.len()));
    while let Some((length, children)) = open.last_mut() {
        let Some((name, &id)) = children.next() else {
            open.pop();
            continue;
        };
        path.truncate(*length);
        path.push(b'/');
        path.extend(name);
        writer.entry(&path, id).map_err(|error| at(&path, &error))?;
        open.extend(enter(id, path.len()));
    }

    // Two records of zeroes mark the end.
    writer.tar.reserve(2 * RECORD);
    writer.tar.finish().map(drop)
}

struct Writer<'a> {
    tree: &'a Tree,
    data: &'a Blocks,
    tar: Blocks,
    /// Where each node was written, for its other names to link to.
    first_names: HashMap<NodeId, Vec<u8>>,
    budget: Budget,
}

impl Writer<'_> {
    fn entry(&mut self, path: &[u8], id: NodeId) -> io::Result<()> {
        // Links let short paths in an archive describe a tree of any depth.
        if path.len() >= PATH_MAX {
            return Err(invalid("its path is too long"));
        }
        self.budget.remember(path.len())?;
        let node = &self.tree.nodes[id];
        let mut headers = Headers::new(path, &node.attributes);
        if let Some(first) = self.first_names.get(&id) {
            headers.set_target(first);
            return headers.append(EntryType::Link, &mut self.tar);
        }
        self.first_names.insert(id, path.to_vec());

        for xattr in &node.attributes.xattrs {
            headers.record(&[XATTR_KEY.as_bytes(), &xattr.name].concat(), &xattr.value);
        }
        match node.content {
            Content::File { offset, size } => {
                headers.main.set_size(size);
                headers.append(EntryType::Regular, &mut self.tar)?;
                self.tar.append(self.data.read(offset, size), size).map(drop)
            }
            Content::Directory(_) => headers.append(EntryType::Directory, &mut self.tar),
            Content::Symlink(ref target) => {
                headers.set_target(target);
                headers.append(EntryType::Symlink, &mut self.tar)
            }
            Content::Special { kind, major, minor } => {
                headers.main.set_device_major(major)?;
                headers.main.set_device_minor(minor)?;
                let kind = match kind {
                    Special::CharacterDevice => EntryType::Char,
                    Special::BlockDevice => EntryType::Block,
                    Special::Fifo => EntryType::Fifo,
                };
                headers.append(kind, &mut self.tar)
            }
        }
    }
}

/// A header, in which GNU's encoding fits any number, and PAX records for what else does not fit.
struct Headers {
    main: Header,
    records: Vec<u8>,
}

impl Headers {
    fn new(path: &[u8], attributes: &Attributes) -> Self {
        let mut headers = Self { main: Header::new_ustar(), records: Vec::new() };
        let (seconds, nanoseconds) = attributes.mtime;
        headers.main.set_mode(attributes.permissions.into());
        headers.main.set_uid(attributes.uid.into());
        headers.main.set_gid(attributes.gid.into());
        headers.main.set_mtime(seconds.try_into().unwrap_or(0));
        headers.main.set_size(0);
        if seconds >= 0 && nanoseconds > 0 {
            headers.record(b"mtime", format!("{seconds}.{nanoseconds:09}").as_bytes());
        }
        if !fit(&mut headers.main.as_old_mut().name, path) {
            headers.record(b"path", path);
        }
        headers
    }

    fn set_target(&mut self, target: &[u8]) {
        if !fit(&mut self.main.as_old_mut().linkname, target) {
            self.record(b"linkpath", target);
        }
    }

    fn record(&mut self, key: &[u8], value: &[u8]) {
        let rest = [b" ", key, b"=", value, b"\n"].concat();
        // The length counts its own digits, and adding those can add one more.
        let digits = |number: usize| number.ilog10() as usize + 1;
        let length = rest.len() + digits(rest.len() + digits(rest.len()));
        self.records.extend(length.to_string().bytes().chain(rest));
    }

    fn append(self, kind: EntryType, tar: &mut Blocks) -> io::Result<()> {
        if !self.records.is_empty() {
            let size = self.records.len() as u64;
            let mut pax = Self::new(b"pax", &Attributes::default());
            pax.main.set_size(size);
            pax.append(EntryType::XHeader, tar)?;
            tar.append(self.records.as_slice(), size)?;
        }
        let mut header = self.main;
        header.set_entry_type(kind);
        header.set_cksum();
        tar.append(header.as_bytes().as_slice(), RECORD).map(drop)
    }
}

/// Copies as much of `text` as fits, and says whether that was all.
fn fit(field: &mut [u8], text: &[u8]) -> bool {
    let length = text.len().min(field.len());
    field[..length].copy_from_slice(&text[..length]);
    length == text.len()
}
