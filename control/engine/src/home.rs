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

    /// Locks every sandbox folder that has no owner.
    pub fn adopt_orphans(&self) -> Result<Vec<SandboxFolder>> {
        let all = File::open(&self.sandboxes).on("open", &self.sandboxes)?;
        all.lock().on("lock", &self.sandboxes)?;
        let adopt = |path: PathBuf| {
            let lock = File::open(&path).ok()?;
            lock.try_lock().ok()?;
            Some(SandboxFolder { path, _lock: lock })
        };
        let entries = fs::read_dir(&self.sandboxes).on("list", &self.sandboxes)?;
        Ok(entries.filter_map(|entry| adopt(entry.ok()?.path())).collect())
    }

    pub fn has_folder_for(&self, sandbox_id: &str) -> bool {
        self.sandboxes.join(sandbox_id).exists()
    }
}

pub fn create_private(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The locked folder that holds a sandbox's disk. Dropping it removes the folder.
pub struct SandboxFolder {
    path: PathBuf,
    _lock: File,
}

impl SandboxFolder {
    pub fn is_for(&self, sandbox_id: &str) -> bool {
        self.path.ends_with(sandbox_id)
    }

    /// Where a microVM keeps its layers.
    pub fn disk(&self) -> PathBuf {
        self.path.join("disk")
    }

    /// Where a container keeps its state.
    pub fn container(&self) -> PathBuf {
        self.path.join("container")
    }

    pub fn remove(&self) -> Result<()> {
        if self.path.exists() {
            caged_container::remove(&self.container()).map_err(Error::isolation)?;
            fs::remove_dir_all(&self.path).on("remove", &self.path)?;
        }
        Ok(())
    }
}

impl Drop for SandboxFolder {
    fn drop(&mut self) {
        // What cannot be removed now has no owner, so the next recovery tries again.
        let _ = self.remove();
    }
}
