//! The files that snapshots, templates and sandboxes share.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, OnPath, Result};
use crate::home::create_private;
use crate::util::random;

/// What a part holds. Each but the base lies over the earlier ones of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A gzipped tar of changes to the image.
    Files,
    /// The monitor's state, and RAM.
    Memory,
    /// The empty file system under a microVM's writable disk.
    Base,
    /// A layer of that disk.
    Disk,
}

impl Kind {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Memory => "memory",
            Self::Base | Self::Disk => "disk",
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Files => "tar.gz",
            Self::Memory => "memory",
            Self::Base | Self::Disk => "layer",
        }
    }
}

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub kind: Kind,
    /// Its place among those of its kind, then what makes it unique.
    pub name: String,
    pub bytes: u64,
    /// What it takes of an account's storage. Holes are free, and a base is everyone's.
    pub cost: u64,
}

impl Part {
    /// Has `write` fill a new part in `folder`. If that fails, nothing is left.
    pub fn write(
        folder: &Path,
        kind: Kind,
        place: usize,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Self> {
        let (part, file) = Self::create(folder, kind, place)?;
        write(&file).and_then(|()| part.measured(folder)).inspect_err(|_| part.remove(folder))
    }

    /// One that is yet to be [measured](Self::measured).
    pub fn new(kind: Kind, name: String) -> Self {
        Self { kind, name, bytes: 0, cost: 0 }
    }

    /// One that has no file yet.
    pub fn named(kind: Kind, place: usize) -> Result<Self> {
        let name = format!("{place:06}-{}.{}", hex::encode(random::<8>()?), kind.extension());
        Ok(Self::new(kind, name))
    }

    pub fn create(folder: &Path, kind: Kind, place: usize) -> Result<(Self, File)> {
        let part = Self::named(kind, place)?;
        let path = part.path(folder);
        create_private(&folder.join(kind.folder()))
            .and_then(|()| {
                File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)
            })
            .on("create", &path)
            .map(|file| (part, file))
    }

    /// The same part, with the length that it has now.
    pub fn measured(&self, folder: &Path) -> Result<Self> {
        let path = self.path(folder);
        let file = fs::metadata(&path).on("read", &path)?;
        let cost = match self.kind {
            Kind::Base => 0,
            Kind::Files => file.len(),
            Kind::Memory | Kind::Disk => file.len().min(file.blocks() * 512),
        };
        Ok(Self { bytes: file.len(), cost, ..self.clone() })
    }

    pub fn place(&self) -> usize {
        self.name.split('-').next().and_then(|place| place.parse().ok()).unwrap_or(0)
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.kind.folder()).join(&self.name)
    }

    pub fn remove(&self, folder: &Path) {
        // If it stays, it goes with its folder.
        let _ = fs::remove_file(self.path(folder));
    }

    fn check_whole(&self, path: &Path, found: io::Result<fs::Metadata>) -> Result<()> {
        let problem = match found {
            Ok(found) if found.len() == self.bytes => return Ok(()),
            Ok(found) if found.len() < self.bytes => "has been cut short",
            Ok(_) => "has been added to",
            Err(error) if error.kind() == io::ErrorKind::NotFound => "is gone",
            Err(error) => return Err(error).on("read", path),
        };
        Err(Error::Snapshot(format!("{} {problem}", path.display())))
    }
}

/// Some parts, in order, and the folder that has them.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub folder: PathBuf,
    pub parts: Vec<Part>,
}

impl Bundle {
    pub fn empty(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), parts: Vec::new() }
    }

    pub fn only(&self, kinds: &[Kind]) -> Self {
        let parts = self.parts.iter().filter(|part| kinds.contains(&part.kind)).cloned().collect();
        Self { folder: self.folder.clone(), parts }
    }

    /// The parts that restore a microVM.
    pub fn machine(&self) -> Self {
        self.only(&[Kind::Memory, Kind::Base, Kind::Disk])
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.parts.iter().any(|part| part.kind == kind)
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.cost).sum()
    }

    /// The place for one more.
    pub fn next_place(&self) -> usize {
        self.parts.last().map_or(0, |last| last.place() + 1)
    }

    pub fn open(&self, kind: Kind) -> Result<Vec<File>> {
        let open = |part: &Part| {
            let path = part.path(&self.folder);
            part.check_whole(&path, fs::metadata(&path))?;
            File::open(&path).on("open", &path)
        };
        self.parts.iter().filter(|part| part.kind == kind).map(open).collect()
    }

    /// Gives `folder` the same parts, without a copy.
    pub fn link_into(&self, folder: &Path) -> Result<Self> {
        let mut made = None;
        for part in &self.parts {
            let (from, to) = (part.path(&self.folder), part.path(folder));
            part.check_whole(&from, fs::metadata(&from))?;
            if made.replace(part.kind.folder()) != Some(part.kind.folder()) {
                create_private(&folder.join(part.kind.folder())).on("create", folder)?;
            }
            fs::hard_link(&from, &to).on("link", &to)?;
        }
        Ok(Self { folder: folder.to_owned(), parts: self.parts.clone() })
    }

    /// Makes the parts, and their names, survive a crash of the host.
    pub fn sync(&self) -> Result<()> {
        let mut folders: Vec<_> = self.parts.iter().map(|part| part.kind.folder()).collect();
        folders.dedup();
        let files = self.parts.iter().map(|part| part.path(&self.folder));
        files
            .chain(folders.into_iter().map(|name| self.folder.join(name)))
            .try_for_each(|path| File::open(&path).and_then(|it| it.sync_all()).on("sync", &path))
    }

    pub fn remove(&self) {
        self.parts.iter().for_each(|part| part.remove(&self.folder));
    }
}
