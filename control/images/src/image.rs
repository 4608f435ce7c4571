//! A root file system in the cache.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::build::Build;
use crate::error::Context;
use crate::{Error, erofs};

pub(crate) const TAR: &str = "rootfs.tar";
const EROFS: &str = "rootfs.erofs";
const ID: &str = "id";

/// One root file system, in the form that each isolation needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    id: String,
    tar: PathBuf,
    erofs: PathBuf,
}

impl Image {
    /// A digest of the content: the first 32 hex digits of the tar archive's SHA-256.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The files as an uncompressed tar archive.
    pub fn tar(&self) -> &Path {
        &self.tar
    }

    /// The files as a raw, read-only EROFS disk.
    pub fn erofs(&self) -> &Path {
        &self.erofs
    }

    pub(crate) fn open(entry: &Path) -> Result<Option<Self>, Error> {
        if !entry.try_exists().context("read", entry)? {
            return Ok(None);
        }
        let id = match fs::read_to_string(entry.join(ID)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            id => id.context("read", entry)?,
        };
        let image = Self { id, tar: entry.join(TAR), erofs: entry.join(EROFS) };
        let has_id = hex::decode_to_slice(&image.id, &mut [0; 16]).is_ok();
        if has_id && image.tar.is_file() && image.erofs.is_file() {
            Ok(Some(image))
        } else {
            Err(Error::DamagedEntry { path: entry.to_owned() })
        }
    }
}

/// Adds an image's other files to a build that has written its tar archive.
pub(crate) fn complete(build: &Build) -> Result<(), Error> {
    let (tar, disk, id) = (build.output(TAR), build.output(EROFS), build.output(ID));
    let open = || File::open(&tar).map(|file| BufReader::with_capacity(1 << 17, file));
    let digest = open().and_then(digest).context("read", &tar)?;
    let written = open().and_then(|tar| erofs::write(tar, &File::create(&disk)?, digest));
    written.context("write", &disk)?;
    fs::write(&id, hex::encode(digest)).context("write", &id)
}

fn digest(mut reader: impl BufRead) -> io::Result<[u8; 16]> {
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    let hash = hash.finalize();
    Ok(std::array::from_fn(|index| hash[index]))
}
