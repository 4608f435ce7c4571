//! The state folder, and who owns what in it.
//!
//! A sandbox belongs to the process that holds the lock on its folder. The kernel drops the lock
//! when that process dies, which is how the next one knows what to clean up.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use crate::error::{Error, OnPath, Result};

/// `CAGED_HOME`, or else `caged` in the user's XDG state folder.
pub fn default_path() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("CAGED_HOME").or_else(|| {
        let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
        Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("caged"))
    })
}

pub struct Home {
    path: PathBuf,
    sandboxes: PathBuf,
}

impl Home {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path::absolute(path).on("use the state folder", path)?;
        let sandboxes = path.join("sandboxes");
        create_private(&sandboxes).on("create the state folder", &path)?;
        Ok(Self { path, sandboxes })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes and locks the folder of a new sandbox.
    pub fn claim(&self, id: &str) -> Result<SandboxFolder> {
        // Without this, recovery could take the folder between its creation and its lock.
        let all = File::open(&self.sandboxes).on("open", &self.sandboxes)?;
        all.lock_shared().on("lock", &self.sandboxes)?;
        let path = self.sandboxes.join(id);
        fs::create_dir(&path).on("create", &path)?;
        let lock = File::open(&path).on("open", &path)?;
        lock.lock().on("lock", &path)?;
        Ok(SandboxFolder { path, _lock: lock })
    }

    /// Locks a sandbox's folder, unless it has an owner.
    pub fn adopt(&self, id: &str) -> Result<Option<SandboxFolder>> {
        // Recovery holds each orphan for a moment, and is no owner.
        let all = File::open(&self.sandboxes).on("open", &self.sandboxes)?;
        all.lock_shared().on("lock", &self.sandboxes)?;
        Ok(SandboxFolder::try_lock(self.sandboxes.join(id)))
    }

    /// Visits each sandbox folder that has no owner, with its lock.
    pub fn for_each_orphan(&self, visit: impl FnMut(SandboxFolder) -> Result<()>) -> Result<()> {
        let all = File::open(&self.sandboxes).on("open", &self.sandboxes)?;
        all.lock().on("lock", &self.sandboxes)?;
        let entries = fs::read_dir(&self.sandboxes).on("list", &self.sandboxes)?;
        entries.filter_map(|entry| SandboxFolder::try_lock(entry.ok()?.path())).try_for_each(visit)
    }

    pub fn has_folder_for(&self, sandbox_id: &str) -> bool {
        self.sandboxes.join(sandbox_id).exists()
    }
}

pub fn create_private(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The locked folder that holds a sandbox's disk.
pub struct SandboxFolder {
    path: PathBuf,
    _lock: File,
}

impl SandboxFolder {
    fn try_lock(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok()?;
        lock.try_lock().ok().map(|()| Self { path, _lock: lock })
    }

    pub fn id(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Where a persistent sandbox keeps what its next boot needs.
    pub fn spec(&self) -> PathBuf {
        self.path.join("spec.json")
    }

    /// Where a sandbox that installs packages leaves its files.
    pub fn export(&self) -> PathBuf {
        self.path.join("export.tar")
    }

    /// Where a microVM keeps its layers.
    pub fn disk(&self) -> PathBuf {
        self.path.join("disk")
    }

    /// Where a container keeps its state.
    pub fn container(&self) -> PathBuf {
        self.path.join("container")
    }

    /// Frees what a guest that has stopped held outside the folder.
    pub fn release(&self) -> Result<()> {
        caged_container::release(&self.container()).map_err(Error::isolation)
    }

    pub fn remove(&self) -> Result<()> {
        if self.path.exists() {
            caged_container::remove(&self.container()).map_err(Error::isolation)?;
            fs::remove_dir_all(&self.path).on("remove", &self.path)?;
        }
        Ok(())
    }
}
