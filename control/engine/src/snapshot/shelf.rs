//! The snapshots in the state folder. One exists from when its row is stored, which comes last.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Bundle, Kind, Manifest, Parent, Quota, SnapshotInfo};
use crate::error::{OnPath, Result};
use crate::home::create_private;
use crate::record::{Record, Scope};

/// Every call blocks.
pub struct Shelf {
    path: PathBuf,
    record: Arc<Record>,
}

impl Shelf {
    pub fn open(home: &Path, record: Arc<Record>) -> Result<Self> {
        let path = home.join("snapshots");
        create_private(&path).on("create", &path).map(|()| Self { path, record })
    }

    /// Stores a snapshot of the parts that `fill` puts in its folder.
    pub fn add(
        &self,
        mut info: SnapshotInfo,
        quota: &Quota,
        fill: impl FnOnce(&Path, &mut SnapshotInfo) -> Result<Manifest>,
    ) -> Result<SnapshotInfo> {
        // Keeps a sweep from taking the folder before it has its row.
        let all = File::open(&self.path).on("open", &self.path)?;
        all.lock_shared().on("lock", &self.path)?;
        let id = info.id.clone();
        let folder = self.path.join(&id);
        let store = || {
            create_private(&folder).on("create", &folder)?;
            let manifest = fill(&folder, &mut info)?;
            let bundle = Bundle { folder: folder.clone(), parts: manifest.parts.clone() };
            (info.bytes, info.has_memory) = (bundle.bytes(), bundle.has(Kind::Memory));
            bundle.sync()?;
            manifest.write(&folder)?;
            all.sync_all().on("sync", &self.path)?;
            let room = |held: &[_]| quota.make_room(&info, held);
            let dropped = self.record.store.add_snapshot(&info, &bundle.parts, room)?;
            dropped.iter().for_each(|id| self.clear(id));
            Ok(info)
        };
        store().inspect_err(|_| self.clear(&id))
    }

    /// Stores a snapshot of a sandbox's own parts.
    pub fn add_parts(
        &self,
        info: SnapshotInfo,
        quota: &Quota,
        bundles: &[Bundle],
        mut parent: Parent,
    ) -> Result<SnapshotInfo> {
        // A repository's token lasts as long as its sandbox.
        parent.spec.revoke(|grant| grant.own.is_some());
        self.add(info, quota, |folder, _| {
            let mut parts = Vec::new();
            for bundle in bundles {
                parts.extend(bundle.link_into(folder)?.parts);
            }
            Ok(Manifest::new(parts, Some(parent.info.workdir.clone()), Some(parent)))
        })
    }

    pub fn read(&self, id: &str) -> Result<(Manifest, Bundle)> {
        let folder = self.path.join(id);
        let manifest = Manifest::read(&folder)?;
        let parts = manifest.parts.clone();
        Ok((manifest, Bundle { folder, parts }))
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.record.store.delete_snapshot(id).map(|()| self.clear(id))
    }

    /// Removes what a process that died was making or deleting, unless another is at work.
    pub fn sweep(&self) -> Result<()> {
        let all = File::open(&self.path).on("open", &self.path)?;
        if all.try_lock().is_err() {
            return Ok(());
        }
        for entry in fs::read_dir(&self.path).on("list", &self.path)?.flatten() {
            let id = entry.file_name().to_string_lossy().into_owned();
            if id.starts_with("snap_") && !self.has(&id)? {
                self.clear(&id);
            }
        }
        Ok(())
    }

    pub fn has(&self, id: &str) -> Result<bool> {
        Ok(self.record.store.snapshot(&Scope::default(), "", id)?.is_some())
    }

    fn clear(&self, id: &str) {
        // What stays has no row, so the next sweep tries again.
        let _ = fs::remove_dir_all(self.path.join(id));
    }
}
