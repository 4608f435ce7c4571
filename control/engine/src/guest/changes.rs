//! The workspace files whose new contents are yet to be recorded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

use crate::record::Stamp;
use crate::util::lock;

/// The most that waits, in bytes of paths. Past it, changes are recorded without their contents.
const MAX_WAITING: usize = 16 << 20;

/// Linux's own limit.
const MAX_PATH: usize = 4096;

#[derive(Default)]
pub struct Changes {
    workspace: PathBuf,
    /// Globs of the files whose contents never enter the record.
    sensitive: Vec<String>,
    /// Names of the folders whose contents are not worth it.
    summarised: Vec<String>,
    /// Each path with the command that wrote it last, and the length of all paths.
    waiting: Mutex<(BTreeMap<String, Option<Stamp>>, usize)>,
    /// Told of every change to the disk, in the workspace or not.
    pub written: Notify,
    count: AtomicU64,
}

impl Changes {
    /// Notes a file event, which may be a mere read.
    pub fn note(&self, is_change: bool) {
        self.count.fetch_add(is_change.into(), Ordering::Relaxed);
        self.written.notify_one();
    }

    /// How many changes have been noted.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    pub fn new(workspace: PathBuf, sensitive: Vec<String>, summarised: Vec<String>) -> Self {
        Self { workspace, sensitive, summarised, ..Self::default() }
    }

    pub fn add(&self, path: &str, command: Option<Stamp>) {
        let Ok(inside) = Path::new(path).strip_prefix(&self.workspace) else { return };
        let mut folders = inside.parent().into_iter().flatten();
        let wanted = path.len() <= MAX_PATH
            && !folders
                .any(|name| name == ".git" || self.summarised.iter().any(|it| name == &**it))
            && !self.sensitive.iter().any(|glob| fast_glob::glob_match(glob, path));
        let (paths, bytes) = &mut *lock(&self.waiting);
        if wanted && *bytes < MAX_WAITING && paths.insert(path.to_owned(), command).is_none() {
            *bytes += path.len();
        }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.waiting).0.is_empty()
    }

    pub fn take(&self) -> Vec<(String, Option<Stamp>)> {
        std::mem::take(&mut *lock(&self.waiting)).0.into_iter().collect()
    }
}
