//! A microVM's writable disk: numbered layers over a base, of which the last is live.
//!
//! The folder's listing is all there is to know, and is a sound disk at every step of each change.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use caged_monitor::{Order, Passed};
use caged_vmm::Disk;

use super::monitor::Monitor;
use crate::error::{Error, OnPath, Result};
use crate::home::create_private;
use crate::snapshot::{Bundle, Kind, Part};

const BASE: &str = "base";

/// With more frozen layers than this, they are merged.
const MAX_FROZEN: usize = 16;

/// The empty file system that every disk of this size starts from. It is made once.
pub fn blank(home: &Path, gib: u32) -> Result<PathBuf> {
    let folder = home.join("disks");
    let path = folder.join(format!("blank-{gib}g.ext4"));
    if path.exists() {
        return Ok(path);
    }
    create_private(&folder).on("create", &folder)?;
    let lock = File::open(&folder).on("open", &folder)?;
    lock.lock().on("lock", &folder)?;
    if !path.exists() {
        let aside = folder.join("formatting");
        // Only an interrupted run leaves one.
        let _ = fs::remove_file(&aside);
        caged_images::format_blank_disk(&aside, u64::from(gib) << 30).map_err(Error::image)?;
        seal(&aside).and_then(|()| fs::rename(&aside, &path)).on("create", &path)?;
    }
    Ok(path)
}

fn seal(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o400))
}

pub struct Layers {
    /// The base, then the frozen layers.
    frozen: Bundle,
    live: Part,
}

impl Layers {
    /// Starts a disk in `folder` that reads as `blank` until it is written.
    pub fn create(blank: &Path, folder: &Path) -> Result<Self> {
        let base = Part::new(Kind::Base, BASE.into());
        let path = base.path(folder);
        create_private(&folder.join(Kind::Base.folder())).on("create", folder)?;
        fs::hard_link(blank, &path).on("link", &path)?;
        Self::over(Bundle { folder: folder.to_owned(), parts: vec![base.measured(folder)?] })
    }

    /// Starts a disk on parts that others may share.
    pub fn over(frozen: Bundle) -> Result<Self> {
        let (live, _) = Part::create(&frozen.folder, Kind::Disk, frozen.next_place())?;
        Ok(Self { frozen, live })
    }

    /// Finds the disk that an earlier guest left in `folder`.
    pub fn find(folder: &Path) -> Result<Self> {
        let (path, mut parts) = (folder.join(Kind::Disk.folder()), Vec::new());
        for entry in fs::read_dir(&path).on("list", &path)? {
            let name = entry.on("list", &path)?.file_name().to_string_lossy().into_owned();
            if name == BASE || name.ends_with(".layer") {
                let kind = if name == BASE { Kind::Base } else { Kind::Disk };
                parts.push(Part::new(kind, name).measured(folder)?);
            }
        }
        parts.sort_by_key(Part::place);
        // A crash in its destruction leaves no live one, and the frozen ones are others' too.
        let is_live = |last: &mut Part| {
            fs::metadata(last.path(folder)).is_ok_and(|file| !file.permissions().readonly())
        };
        let live = parts.pop_if(is_live);
        let frozen = Bundle { folder: folder.to_owned(), parts };
        match live {
            Some(live) => Ok(Self { frozen, live }),
            None => Self::over(frozen),
        }
    }

    /// The base, the frozen layers and the live one.
    pub fn open(&self) -> Result<(Passed, Vec<Passed>, Passed)> {
        let path = self.live.path(&self.frozen.folder);
        let live = File::options().read(true).write(true).open(&path).on("open", &path)?;
        Ok((self.base()?.into(), Passed::all(self.frozen.open(Kind::Disk)?), live.into()))
    }

    /// Has a paused VM go on in a new layer. Returns all that it wrote so far, not yet synced.
    pub fn freeze(&mut self, monitor: &Monitor) -> Result<Bundle> {
        let folder = &self.frozen.folder;
        let (next, file) = Part::create(folder, Kind::Disk, self.live.place() + 1)?;
        monitor
            .order(Order::FreezeDisk { live: file.into() })
            .inspect_err(|_| next.remove(folder))?;
        let frozen = std::mem::replace(&mut self.live, next).measured(folder)?;
        let path = frozen.path(folder);
        self.frozen.parts.push(frozen);
        seal(&path).on("freeze", &path)?;
        // A template's layer is every account's, so a jail must not keep the means to write to it.
        if matches!(monitor, Monitor::Jailed(_)) {
            self.hand_over(monitor)?;
        }
        Ok(self.frozen.clone())
    }

    /// Merges the frozen layers, if there are many. Returns whether it did.
    pub fn compact(&mut self) -> Result<bool> {
        let old = self.frozen.only(&[Kind::Disk]);
        if old.parts.len() <= MAX_FROZEN {
            return Ok(false);
        }
        // It says all that the old ones do, so it may lie anywhere among them until they are gone.
        let (folder, place) = (&old.folder, old.next_place() - 1);
        let aside = tempfile::NamedTempFile::new_in(folder).on("write", folder)?;
        Disk::merge(&self.base()?, &old.open(Kind::Disk)?, aside.as_file())
            .map_err(Error::isolation)?;
        seal(aside.path()).and_then(|()| aside.as_file().sync_data()).on("sync", aside.path())?;
        let merged = Part::named(Kind::Disk, place)?;
        let path = merged.path(folder);
        aside.persist(&path).map_err(io::Error::from).on("create", &path)?;
        self.frozen.parts.retain(|part| part.kind == Kind::Base);
        self.frozen.parts.push(merged.measured(folder)?);
        self.frozen.sync()?;
        old.remove();
        Ok(true)
    }

    /// Has a paused VM trade its frozen layers for those that are here now, open only for reading.
    pub fn hand_over(&self, monitor: &Monitor) -> Result<()> {
        monitor.order(Order::ReplaceFrozen { frozen: Passed::all(self.frozen.open(Kind::Disk)?) })
    }

    /// Unlinks the live layer, which tells the monitor not to sync it when the VM stops.
    pub fn discard(&self) {
        self.live.remove(&self.frozen.folder);
    }

    fn base(&self) -> Result<File> {
        let missing = || Error::Snapshot("its disk has no base".into());
        self.frozen.open(Kind::Base)?.pop().ok_or_else(missing)
    }
}
