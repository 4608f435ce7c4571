//! The files that stages hand on. Each is a tar archive, which only guests pack and unpack.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use caged::{Error, OutputStream};
use caged_api::Artifact;
use caged_common::clock::{millis, now_millis};
use caged_common::ids::new_uuid;
use caged_common::{Result, Rows};
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Load, Pipelines};

const MAX_GIB: u64 = 2;
const MAX_ACCOUNT_GIB: u64 = 10;
const KEPT: Duration = Duration::from_hours(7 * 24);

/// How the name of a file starts while no run has it.
const LOOSE: &str = "loose-";

/// An artifact that is on the disk. It is deleted with this, unless it is kept.
pub struct Packed {
    name: String,
    path: TempPath,
    bytes: u64,
    sha256: String,
    load: Arc<Load>,
}

impl Drop for Packed {
    fn drop(&mut self) {
        self.load.loose_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub fn make_folder(home: &Path) -> Result<PathBuf> {
    let folder = home.join("artifacts");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(failed)?;
    Ok(folder)
}

fn failed(error: io::Error) -> Error {
    Error::Record(error.into())
}

impl Pipelines {
    /// A run's artifacts, by name. They are deleted 7 days after its end.
    pub async fn artifacts(&self, pipeline: &str, run: &str) -> Result<Vec<Artifact>> {
        self.with_run(pipeline, run, |_, rows, id| {
            let sql = "SELECT name, bytes, sha256 FROM artifacts WHERE run = ? ORDER BY name";
            let describe = |(name, bytes, sha256): (_, i64, _)| Artifact {
                name,
                size_bytes: bytes.unsigned_abs(),
                sha256,
            };
            Ok(rows.all(sql, [id])?.into_iter().map(describe).collect())
        })
        .await
    }

    /// Opens one. It is a tar archive that a guest made, so unpack it with care.
    pub async fn artifact(&self, pipeline: &str, run: &str, name: &str) -> Result<File> {
        let name = name.to_owned();
        self.with_run(pipeline, run, move |this, rows, id| this.open_artifact(rows, id, &name))
            .await
    }

    pub(crate) fn open_artifact(&self, rows: &Rows<'_>, run: &str, name: &str) -> Result<File> {
        let sql = "SELECT file FROM artifacts WHERE run = ? AND name = ?";
        let file = rows.column::<String>(sql, [run, name])?.pop().ok_or_else(|| {
            Error::NotFound(format!("the run has no artifact {name:?}, or that has expired"))
        })?;
        File::open(self.shared.artifacts.join(file)).map_err(failed)
    }

    /// Stores a stream, if it fits beside the account's artifacts and those on their way.
    pub(crate) async fn receive_artifact(
        &self,
        name: &str,
        mut archive: OutputStream,
    ) -> Result<Packed> {
        let room = self.transact(|this, rows| this.room_for_artifacts(rows)).await?;
        let file = tempfile::Builder::new().prefix(LOOSE).tempfile_in(&self.shared.artifacts);
        let (file, path) = file.map_err(failed)?.into_parts();
        let (mut file, mut buffer) = (tokio::fs::File::from_std(file), vec![0; 256 << 10]);
        let (name, load, mut hash) = (name.into(), self.load(), Sha256::new());
        let mut packed = Packed { name, path, bytes: 0, sha256: String::new(), load };
        while let len @ 1.. = archive.read(&mut buffer).await.map_err(failed)? {
            packed.bytes += len as u64;
            let loose = packed.load.loose_bytes.fetch_add(len as u64, Ordering::Relaxed);
            if packed.bytes > MAX_GIB << 30 || loose > room {
                return Err(too_large(&packed.name));
            }
            hash.update(&buffer[..len]);
            file.write_all(&buffer[..len]).await.map_err(failed)?;
        }
        file.flush().await.and(file.sync_all().await).map_err(failed)?;
        packed.sha256 = hex::encode(hash.finalize());
        Ok(packed)
    }

    pub(crate) fn keep_artifact(&self, rows: &Rows<'_>, run: &str, packed: &Packed) -> Result<()> {
        if packed.bytes > self.room_for_artifacts(rows)? {
            return Err(too_large(&packed.name));
        }
        let (folder, file) = (&self.shared.artifacts, new_uuid());
        fs::hard_link(&packed.path, folder.join(&file)).map_err(failed)?;
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        let values = (run, &packed.name, file, packed.bytes.cast_signed(), &packed.sha256);
        rows.execute("INSERT OR REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    fn room_for_artifacts(&self, rows: &Rows<'_>) -> Result<u64> {
        let sql = "SELECT sum(bytes) FROM artifacts JOIN runs ON id = run WHERE account = ?";
        let used = rows.number(sql, [self.engine.account()])?.unsigned_abs();
        Ok((MAX_ACCOUNT_GIB << 30).saturating_sub(used))
    }

    /// Deletes those that have expired, and the files that no run has.
    pub(crate) fn sweep_artifacts(&self, rows: &Rows<'_>) -> Result<()> {
        let sql = "DELETE FROM artifacts WHERE (SELECT ended FROM runs WHERE id = run) < ?";
        rows.execute(sql, [now_millis() - millis(KEPT)])?;
        let kept = HashSet::<String>::from_iter(rows.column("SELECT file FROM artifacts", [])?);
        let folder = self.shared.artifacts.clone();
        rows.afterwards(move || {
            remove(&folder, |name| !name.starts_with(LOOSE) && !kept.contains(name))
        });
        Ok(())
    }

    /// Deletes what a crash left half written. No attempt may be under way.
    pub(crate) fn sweep_loose_artifacts(&self) {
        remove(&self.shared.artifacts, |name| name.starts_with(LOOSE));
    }
}

/// What cannot be removed now is found again by the next sweep.
fn remove(folder: &Path, is_litter: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_litter(&entry.file_name().to_string_lossy()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn too_large(name: &str) -> Error {
    Error::TooLarge(format!(
        "the artifact {name} is over {MAX_GIB} GiB, or the account's are over {MAX_ACCOUNT_GIB}; hand \
         on less, or delete old runs with `caged pipeline prune`"
    ))
}
