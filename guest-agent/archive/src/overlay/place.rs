//! One folder, as the overlay, its upper folder and the image each have it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::Overlay;
use super::aliases::Aliases;
use super::node::{self, Node, Status};
use super::staging;
use crate::entry::{self, MAX_DEPTH, MAX_PATH};

/// In the root, the folders that hold nobody's files, whether or not anything is mounted there.
const RESERVED: [&[u8]; 4] = [b"dev", b"proc", b"sys", staging::FOLDER.as_bytes()];

/// What has a name in a folder.
#[derive(Clone, Copy)]
pub enum Found {
    Nothing,
    /// A mount, or a reserved name.
    Foreign,
    Socket,
    Folder(Status),
    Leaf(Status),
}

pub fn look(folder: &File, name: &[u8]) -> io::Result<Found> {
    Ok(match Status::of(folder, name) {
        Ok(status) if status.is_mount() => Found::Foreign,
        Ok(status) if status.kind() == FileType::Socket => Found::Socket,
        Ok(status) if status.kind().is_dir() => Found::Folder(status),
        Ok(status) => Found::Leaf(status),
        Err(Errno::NOENT) => Found::Nothing,
        // A mount whose server has gone.
        Err(_) if node::open(folder, name, OFlags::PATH)?.is_none() => Found::Foreign,
        Err(error) => return Err(error.into()),
    })
}

enum Changes {
    /// It is the image's folder, but for the names in this upper folder.
    Listed(Option<File>),
    /// It was made or moved here, so any name may differ from the image's.
    Any,
}

pub struct Place {
    pub path: Vec<u8>,
    pub folder: File,
    image: Option<File>,
    changes: Changes,
}

impl Place {
    pub fn root(overlay: &Overlay) -> io::Result<Self> {
        Ok(Self {
            path: Vec::new(),
            folder: overlay.root.try_clone()?,
            image: Some(overlay.image.try_clone()?),
            changes: Changes::Listed(Some(overlay.upper.try_clone()?)),
        })
    }

    /// There is none if no folder has that name any more.
    pub fn enter(&self, name: &[u8]) -> io::Result<Option<Self>> {
        let Some(folder) = node::open_folder(&self.folder, name)? else { return Ok(None) };
        let inner = |outer: &Option<File>| {
            outer.as_ref().map_or(Ok(None), |outer| node::open_folder(outer, name))
        };
        let image = inner(&self.image)?;
        let changes = match &self.changes {
            Changes::Listed(upper) if image.is_some() => match inner(upper)? {
                Some(upper) if is_detached(&upper)? => Changes::Any,
                upper => Changes::Listed(upper),
            },
            _ => Changes::Any,
        };
        Ok(Some(Self { path: self.path_of(name)?, folder, image, changes }))
    }

    pub fn path_of(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        let path = entry::join(&self.path, name);
        let fits = path.len() < MAX_PATH && entry::parts(&path).count() <= MAX_DEPTH;
        if fits { Ok(path) } else { Err(Errno::NAMETOOLONG.into()) }
    }

    /// The names that may differ from the image's.
    pub fn changed_names(&self, aliases: &Aliases) -> io::Result<BTreeSet<Vec<u8>>> {
        let Changes::Listed(upper) = &self.changes else { return self.all_names() };
        let mut names = upper.as_ref().map(node::list).transpose()?.unwrap_or_default();
        names.extend(aliases.names_in(&self.path));
        Ok(names)
    }

    /// The names that it has, and those that the image has.
    pub fn all_names(&self) -> io::Result<BTreeSet<Vec<u8>>> {
        let mut names = node::list(&self.folder)?;
        names.extend(self.image.as_ref().map(node::list).transpose()?.into_iter().flatten());
        Ok(names)
    }

    pub fn look(&self, name: &[u8]) -> io::Result<Found> {
        let is_reserved = self.path.is_empty() && RESERVED.contains(&name);
        if is_reserved { Ok(Found::Foreign) } else { look(&self.folder, name) }
    }

    /// What the image has by that name.
    pub fn original(&self, name: &[u8]) -> io::Result<Option<Node>> {
        self.image.as_ref().map_or(Ok(None), |image| Node::open(image, name))
    }
}

/// Whether an upper folder hides the image's folder of the same path, or stands for another.
fn is_detached(upper: &File) -> io::Result<bool> {
    // The names start with `trusted` or, in a user namespace, with `user`.
    let marks = [&b".overlay.opaque"[..], b".overlay.redirect"];
    Ok(node::xattr_names(upper)?.iter().any(|name| marks.iter().any(|mark| name.ends_with(mark))))
}
