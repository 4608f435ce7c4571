//! The state folder, and who owns what in it.
//!
//! A sandbox belongs to the process that holds the lock on its folder. The kernel drops the lock
//! when that process dies, which is how the next one knows what to clean up.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use crate::error::{Error, OnPath, Result};
use crate::snapshot::{Kind, Manifest};
use crate::util::random;

/// The folders in which an isolation keeps a guest's files. A sandbox has one of them.
const DISK: &str = "disk";
const CONTAINER: &str = "container";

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
        Ok(SandboxFolder { path, lock, borrowed: None })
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

    /// Locks the folder of a sandbox's last snapshot, if there is one.
    pub fn last_snapshot(&self, sandbox_id: &str) -> Result<Option<SandboxFolder>> {
        let path = snapshot_of(&self.sandboxes.join(sandbox_id));
        let busy =
            || Error::State("another sandbox is reading that snapshot; destroy it first".into());
        path.exists().then(|| SandboxFolder::try_lock(path).ok_or_else(busy)).transpose()
    }

    pub fn has_folder_for(&self, sandbox_id: &str) -> bool {
        self.sandboxes.join(sandbox_id).exists()
    }
}

fn snapshot_of(sandbox: &Path) -> PathBuf {
    let home = sandbox.ancestors().nth(2).unwrap_or(sandbox);
    home.join("last-snapshots").join(sandbox.file_name().unwrap_or_default())
}

pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a file that only its owner can read: whole and on the disk, or not at all.
pub fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.with_file_name("");
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// The caller keeps other processes out meanwhile.
pub fn read_or_make_key(path: &Path) -> Result<[u8; 32]> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = random()?;
            write_private(path, &key).on("create", path).map(|()| key)
        }
        bytes => bytes.on("read", path)?.try_into().map_err(|_| {
            Error::record(format!("{} is damaged; restore it from a backup", path.display()))
        }),
    }
}

/// The locked folder that holds a sandbox's disk.
pub struct SandboxFolder {
    path: PathBuf,
    lock: File,
    /// The snapshot that it runs on, instead of a disk of its own.
    borrowed: Option<Box<Self>>,
}

impl SandboxFolder {
    fn try_lock(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok()?;
        lock.try_lock().ok().map(|()| Self { path, lock, borrowed: None })
    }

    pub fn borrowing(self, snapshot: Option<Self>) -> Self {
        Self { borrowed: snapshot.map(Box::new), ..self }
    }

    /// Where its disk and the other parts are.
    pub fn guest_files(&self) -> &Path {
        self.borrowed.as_ref().map_or(&self.path, |snapshot| &snapshot.path)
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

    /// Where a container keeps its state.
    pub fn container(&self) -> PathBuf {
        self.guest_files().join(CONTAINER)
    }

    /// Where a jail's control groups are noted.
    pub fn jail(&self) -> PathBuf {
        self.path.join("jail")
    }

    /// Frees what only a guest that runs has a use for.
    pub fn release(&self) -> Result<()> {
        let is_suspended = Manifest::path(&self.path).exists();
        for kind in [Kind::Files].into_iter().chain((!is_suspended).then_some(Kind::Memory)) {
            // Most have neither, and what stays goes with the folder.
            let _ = fs::remove_dir_all(self.path.join(kind.folder()));
        }
        caged_container::remove(&self.jail()).map_err(Error::isolation)?;
        caged_container::release(&self.container()).map_err(Error::isolation)
    }

    /// Makes the place for its last snapshot. After this, saving that is one rename.
    pub fn prepare_last_snapshot(&self) -> Result<()> {
        let snapshot = snapshot_of(&self.path);
        create_private(&snapshot).on("create", &snapshot)
    }

    /// Moves the files of a guest that has stopped there.
    pub fn save_last_snapshot(&self) -> Result<()> {
        let snapshot = snapshot_of(&self.path);
        self.release()?;
        let mut names = [DISK, CONTAINER].into_iter().filter(|name| self.path.join(name).exists());
        names
            .try_for_each(|name| fs::rename(self.path.join(name), snapshot.join(name)))
            .on("fill", &snapshot)
    }

    /// Whether its guest's files have moved to its last snapshot.
    pub fn is_saved(&self) -> bool {
        [DISK, CONTAINER].iter().any(|name| snapshot_of(&self.path).join(name).exists())
    }

    pub fn remove(&self) -> Result<()> {
        if self.path.exists() {
            if let Some(snapshot) = &self.borrowed {
                snapshot.release()?;
                snapshot.lock.unlock().on("unlock", &snapshot.path)?;
            }
            for state in [self.path.join(CONTAINER), self.jail()] {
                caged_container::remove(&state).map_err(Error::isolation)?;
            }
            fs::remove_dir_all(&self.path).on("remove", &self.path)?;
        }
        Ok(())
    }
}
