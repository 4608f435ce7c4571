//! A root file system in the cache.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::build::Build;
use crate::error::Context;
use crate::{Error, erofs};

pub(crate) const TAR: &str = "rootfs.tar";
const EROFS: &str = "rootfs.erofs";
const ID: &str = "id";
/// Absent from an image that has no settings.
const SETTINGS: &str = "settings.json";

const CHUNK: usize = 128 << 10;

/// One root file system, in the form that each isolation needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    id: String,
    pub(crate) entry: PathBuf,
    tar: PathBuf,
    erofs: PathBuf,
    pub(crate) settings: Settings,
    pub(crate) notices: Vec<String>,
}

/// What an image says about the processes that run in it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
pub(crate) struct Settings {
    pub(crate) env: Vec<(String, String)>,
    pub(crate) user: Option<String>,
}

impl Image {
    /// A digest of the files and the settings, as 32 hex digits.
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

    /// The image's `Env`, in its order.
    pub fn env(&self) -> &[(String, String)] {
        &self.settings.env
    }

    /// The image's `User`: a name or a number, and perhaps `:` and a group.
    pub fn user(&self) -> Option<&str> {
        self.settings.user.as_deref()
    }

    /// What to tell the user who asked for this image, such as that it stands in for another.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Keeps [`Cache::prune`](crate::Cache::prune), in any process, from removing the image while
    /// the returned file is open.
    pub fn hold(&self) -> Result<File, Error> {
        let hold = || {
            let lock = File::open(&self.entry)?;
            lock.lock_shared()?;
            // A prune may have had the lock first.
            let is_in_place = lock.metadata()?.ino() == self.entry.metadata()?.ino();
            if is_in_place { Ok(lock) } else { Err(io::Error::from(io::ErrorKind::NotFound)) }
        };
        optional(hold()).context("lock", &self.entry)?.ok_or(Error::Removed { id: self.id.clone() })
    }

    pub(crate) fn open(entry: &Path) -> Result<Option<Self>, Error> {
        let settings = optional(fs::read(entry.join(SETTINGS))).context("read", entry)?;
        let settings =
            settings.map_or(Ok(Settings::default()), |json| serde_json::from_slice(&json));
        let (tar, erofs) = (entry.join(TAR), entry.join(EROFS));
        match (read_id(entry)?, settings) {
            (Some(id), Ok(settings)) if tar.is_file() && erofs.is_file() => Ok(Some(Self {
                id,
                entry: entry.into(),
                tar,
                erofs,
                settings,
                notices: Vec::new(),
            })),
            _ if entry.exists() => Err(Error::DamagedEntry { path: entry.to_owned() }),
            _ => Ok(None),
        }
    }
}

pub(crate) fn is_id(text: &str) -> bool {
    hex::decode_to_slice(text, &mut [0; 16]).is_ok()
}

pub(crate) fn read_id(entry: &Path) -> Result<Option<String>, Error> {
    let id = optional(fs::read(entry.join(ID))).context("read", entry)?;
    Ok(id.and_then(|id| String::from_utf8(id).ok()).filter(|id| is_id(id)))
}

/// Takes a missing file for an answer.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Adds an image's other files to a build that has written its tar archive. Returns its id.
pub(crate) fn complete(build: &Build, settings: &Settings) -> Result<String, Error> {
    let [tar, disk, id_file, settings_file] = [TAR, EROFS, ID, SETTINGS].map(|n| build.output(n));
    let json = serde_json::to_vec(settings).map_err(io::Error::from);
    let json = json.context("write", &settings_file)?;
    if *settings != Settings::default() {
        fs::write(&settings_file, &json).context("write", &settings_file)?;
    }
    let digest = File::open(&tar).and_then(|tar| digest(&json, tar)).context("read", &tar)?;
    let tar = BufReader::with_capacity(CHUNK, File::open(&tar).context("read", &tar)?);
    File::create(&disk)
        .and_then(|disk| erofs::write(tar, &disk, digest))
        .context("write", &disk)?;
    let id = hex::encode(digest);
    fs::write(&id_file, &id).context("write", &id_file).map(|()| id)
}

/// Chunks of zeroes are only counted, so that a huge sparse file is quick.
fn digest(settings: &[u8], mut tar: impl Read) -> io::Result<[u8; 16]> {
    let mut hash = Sha256::new_with_prefix(Sha256::digest(settings));
    let (mut chunk, zeroes) = (Vec::with_capacity(CHUNK), vec![0; CHUNK]);
    while tar.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
        let is_hole = chunk == zeroes;
        hash.update([u8::from(is_hole)]);
        if !is_hole {
            hash.update(&chunk);
        }
        chunk.clear();
    }
    let hash = hash.finalize();
    Ok(std::array::from_fn(|index| hash[index]))
}
