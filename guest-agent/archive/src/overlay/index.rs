//! What the archives so far add up to. A name that has no record is as the image has it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::entry;

/// Changes with the format.
const MAGIC: &[u8] = b"caged-index-1";

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    pub root: Records,
    /// The image's paths that share a file, once they have been looked for.
    pub linked: Option<Vec<Vec<u8>>>,
}

pub type Records = BTreeMap<Vec<u8>, Record>;

/// A file that was changing as it was read has no stamp.
#[derive(Serialize, Deserialize)]
pub enum Record {
    Deleted,
    Leaf(Option<Stamp>),
    Folder(Option<Stamp>, Records),
}

/// Tells one version of a file from another.
#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
pub struct Stamp([u8; 8]);

impl Stamp {
    pub fn of(version: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        version.hash(&mut hasher);
        Self(hasher.finish().to_le_bytes())
    }
}

impl Index {
    /// No bytes stand for the image.
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let index = bytes.strip_prefix(MAGIC).and_then(|bytes| postcard::from_bytes(bytes).ok());
        index.ok_or_else(|| Errno::BADMSG.into())
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_extend(self, MAGIC.to_vec()).map_err(io::Error::other)
    }

    /// Replaces the record of a path whose folder has one.
    pub fn set(&mut self, path: &[u8], record: Record) {
        let (folder, name) = entry::split(path);
        let records = entry::parts(folder).try_fold(&mut self.root, |records, name| {
            if let Record::Folder(_, inner) = records.get_mut(name)? { Some(inner) } else { None }
        });
        if let Some(records) = records {
            records.insert(name.to_vec(), record);
        }
    }
}
