//! Follows a guest's writes: records the new contents of text files, and has a kept disk synced.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use caged_protocol::{Content, FileTask, Survey};
use tokio::time::{sleep, timeout};

use super::files::Work;
use super::run::Run;
use crate::error::{Error, Result};
use crate::record::entry::{Entry, Fault, FileOp, Operation};
use crate::record::{BlobKind, Stamp};
use crate::{Isolation, Source};

/// How long writes are gathered before the files are read.
const QUIET: Duration = Duration::from_millis(300);

/// The longest that writes which never pause go without a sync.
const SYNC_INTERVAL: Duration = Duration::from_secs(5);

/// How long a guest may keep a command, a sleep or its own end waiting for its contents.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(2);

/// How long it gets for any one job of ours.
const JOB_PATIENCE: Duration = Duration::from_secs(30);

/// How many files one job reads.
const BATCH: usize = 128;

impl Run {
    pub async fn keep_contents(self: &Arc<Self>) -> Infallible {
        loop {
            self.changes.written.notified().await;
            let since = Instant::now();
            loop {
                sleep(QUIET).await;
                self.capture().await;
                let more = timeout(Duration::ZERO, self.changes.written.notified()).await.is_ok();
                if !more || since.elapsed() > SYNC_INTERVAL {
                    break;
                }
            }
            self.sync_disk().await;
        }
    }

    /// Records what has changed so far, so that what comes next cannot overwrite it unseen.
    pub async fn settle_contents(self: &Arc<Self>) {
        if !self.changes.is_empty() || self.capturing.try_lock().is_err() {
            let run = Arc::clone(self);
            let _ =
                timeout(CAPTURE_PATIENCE, tokio::spawn(async move { run.capture().await })).await;
        }
    }

    /// Moves a microVM's writes from its memory to its disk, where they outlast this process.
    pub async fn sync_disk(self: &Arc<Self>) {
        let wanted = {
            let info = self.ledger.info.borrow();
            (info.persistent || info.budget.is_some()) && info.isolation == Isolation::Vm
        };
        if wanted {
            self.sync_disk_now().await;
        }
    }

    pub async fn sync_disk_now(self: &Arc<Self>) {
        // A guest that cannot sync only risks its own files.
        let _ = timeout(JOB_PATIENCE, Work::upkeep(self, "sync").collect(FileTask::Sync)).await;
    }

    pub async fn survey(self: &Arc<Self>) -> Result<Survey> {
        let work = Work::upkeep(self, "survey");
        let silent =
            |_| Error::State("the sandbox does not say what it runs; stop it, and wake it".into());
        timeout(JOB_PATIENCE, work.receive_one(FileTask::Survey)).await.map_err(silent)?
    }

    async fn capture(self: &Arc<Self>) {
        let _capturing = self.capturing.lock().await;
        for files in self.changes.take().chunks(BATCH) {
            for Content { index, text } in self.read(files).await.into_iter().take(files.len()) {
                let Some((path, by)) = files.get(index) else { continue };
                self.log.with_judge(|judge| judge.read_file(path, &text));
                self.log.push_blob((BlobKind::File, text.as_bytes()), *by, |command, blob| {
                    let operation = Operation::Content { blob, size: text.len() };
                    Entry::File(FileOp { operation, path: path.clone(), pid: None, command })
                });
            }
        }
    }

    /// It tries twice, since a workload that kills all its processes kills the reader too.
    async fn read(self: &Arc<Self>, files: &[(String, Option<Stamp>)]) -> Vec<Content> {
        let work = Work::upkeep(self, "read");
        for _ in 0..2 {
            let paths = files.iter().map(|(path, _)| path.clone()).collect();
            match timeout(JOB_PATIENCE, work.receive(FileTask::Capture { paths })).await {
                Ok(Ok(contents)) => return contents,
                _ if self.is_ending() || self.link.check_alive().is_err() => return Vec::new(),
                _ => {}
            }
        }
        let message = format!("the contents of {} changed files could not be read", files.len());
        self.log.push_fault(Source::Host, Fault::RecordingLoss, message);
        Vec::new()
    }
}
