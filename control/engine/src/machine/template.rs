//! Booted microVMs that have run nothing, from which new sandboxes are restored.
//!
//! They are a cache: one that is missing or unusable is made again. Every call blocks.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use caged_images::Image;
use caged_protocol::{Request, Settings};
use sha2::{Digest, Sha256};

use super::memory::check_restorable;
use crate::error::{Error, OnPath, Result};
use crate::home::create_private;
use crate::sandbox::Size;
use crate::snapshot::{Bundle, Manifest};

/// How many are kept. Each takes some tens of MiB.
const KEPT: usize = 16;

static AGENT: LazyLock<[u8; 32]> = LazyLock::new(|| Sha256::digest(caged_binaries::AGENT).into());

#[derive(Clone)]
pub struct Template(PathBuf);

impl Template {
    /// The one for guests that boot from all this. `roots` stands for those in the settings.
    pub fn of(
        home: &Path,
        (kernel, image, size): (&Path, &Image, Size),
        settings: &Settings,
        roots: [u8; 32],
    ) -> Result<Self> {
        let file = fs::metadata(kernel).on("open the kernel", kernel)?;
        let file = (file.len(), file.mtime(), file.mtime_nsec());
        let machine = (kernel, file, caged_vmm::DEFAULT_KERNEL_ARGS, image.id(), size);
        let settings = caged_protocol::encode(&Request::Configure(settings.clone()));
        let key = Sha256::new()
            .chain_update(*AGENT)
            .chain_update(roots)
            .chain_update(settings.map_err(Error::isolation)?)
            .chain_update(format!("{machine:?}"))
            .finalize();
        Ok(Self(home.join("booted").join(hex::encode(&key[..16]))))
    }

    /// Gives `folder` its parts, if it is there and can be used.
    pub fn link_into(&self, folder: &Path) -> Option<Bundle> {
        let used = File::open(&self.0).ok()?;
        let link = || {
            let bundle = Bundle { folder: self.0.clone(), parts: Manifest::read(&self.0)?.parts };
            check_restorable(&bundle)?;
            let own = Bundle { folder: folder.to_owned(), ..bundle.clone() };
            bundle.link_into(folder).inspect_err(|_| own.remove())
        };
        // Its age only decides which one goes first.
        let _ = used.set_modified(SystemTime::now());
        link().inspect_err(|_| self.discard()).ok()
    }

    /// Of two that are made at once, the first stays.
    pub fn keep(&self, saved: &Bundle) -> Result<()> {
        let all = self.0.with_file_name("");
        create_private(&all).on("create", &all)?;
        let aside = tempfile::tempdir_in(&all).on("write", &all)?;
        saved.link_into(aside.path())?.sync()?;
        Manifest::new(saved.parts.clone(), None, None).write(aside.path())?;
        if fs::rename(aside.path(), &self.0).is_ok() {
            trim(&all);
        }
        Ok(())
    }

    pub fn discard(&self) {
        // What stays is found wanting again, and so is never used.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Drops those that were used longest ago. What a crash left half made ages with them.
fn trim(all: &Path) {
    let used = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut templates: Vec<_> =
        fs::read_dir(all).into_iter().flatten().flatten().filter_map(used).collect();
    templates.sort_unstable();
    templates.into_iter().rev().skip(KEPT).for_each(|(_, path)| Template(path).discard());
}
