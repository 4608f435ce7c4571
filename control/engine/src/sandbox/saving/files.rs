//! Has a guest's agent pack its files, or unpack others. The host never reads a guest's disk.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caged_protocol::FileTask;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{History, Keeper};
use crate::Source;
use crate::error::{Error, OnPath, Result};
use crate::record::entry::{Entry, Fault};
use crate::sandbox::files::Work;
use crate::sandbox::run::Run;
use crate::sandbox::{OutputStream, Sandbox, SandboxState};
use crate::snapshot::{Bundle, Kind, Part, Quota, layers};
use crate::util::{blocking, lock, to_completion};

/// How long a guest gets for either.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

const MAX_INDEX: u64 = 64 << 20;
const CHUNK: usize = 256 << 10;

/// A layer that goes unless it is finished, also if its future is dropped.
struct Unfinished(Option<PathBuf>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // If it stays, it goes when the guest stops.
        let _ = self.0.take().map(std::fs::remove_file);
    }
}

impl History {
    pub(super) fn is_whole(&self) -> bool {
        !self.layers.parts.is_empty()
    }

    /// Where the agent's description of the files in the layers is kept.
    fn index(&self) -> PathBuf {
        self.layers.folder.join(Kind::Files.folder()).join("index")
    }

    /// Empties it, so that the next layer is a whole one.
    fn take(&mut self) -> Bundle {
        let empty = Bundle::empty(&self.layers.folder);
        std::mem::replace(&mut self.layers, empty)
    }
}

impl Keeper {
    /// Brings the layers up to date.
    pub(super) async fn pack(&self, history: &mut History, for_checkpoint: bool) -> Result<()> {
        if self.run.is_paused() {
            let refusal = || self.run.ledger.info.borrow().refusal();
            let is_current = *lock(&self.run.packed_at) == Some(self.run.changes.count());
            return if is_current { Ok(()) } else { Err(refusal()) };
        }
        let state = Arc::clone(&self.state);
        let quota = blocking(move || state.quota()).await?;
        self.add_layer(history, (quota, for_checkpoint)).await?;
        if history.layers.bytes() <= quota.bytes(for_checkpoint) {
            return Ok(());
        }
        // Much of that may have been replaced or deleted since.
        history.take().remove();
        self.add_layer(history, (quota, for_checkpoint)).await
    }

    async fn add_layer(&self, history: &mut History, limit: (Quota, bool)) -> Result<()> {
        let work = Work::snapshot(&self.run, "save");
        let packing = async {
            tokio::select! {
                packed = receive(&work, history, limit) => packed,
                // Others would wait for the history until it wakes.
                () = self.run.paused() => Err(work.failed(io::Error::other("it went to sleep"))),
            }
        };
        let Some((layer, index)) = timeout(PATIENCE, packing).await.map_err(too_slow)?? else {
            return Ok(());
        };
        // Should this be cut short, the history is empty, and not wrong.
        let (path, mut layers) = (history.index(), history.take());
        history.checkpoint = None;
        history.layers = blocking(move || {
            layers.parts.push(layer);
            let added = std::fs::write(&path, index).on("write", &path);
            added.and_then(|()| layers::compact(&mut layers)).inspect_err(|_| layers.remove())?;
            Ok(layers)
        })
        .await?;
        Ok(())
    }
}

/// Returns the next layer and its index, unless nothing has changed.
async fn receive(
    work: &Work,
    history: &History,
    limit: (Quota, bool),
) -> Result<Option<(Part, Vec<u8>)>> {
    let (folder, path) = (&history.layers.folder, history.index());
    let known =
        if history.is_whole() { tokio::fs::read(&path).await.on("read", &path)? } else { vec![] };
    let (part, file) = Part::create(folder, Kind::Files, history.layers.next_place())?;
    let path = part.path(folder);
    let mut unfinished = Unfinished(Some(path.clone()));

    let mut process = work.start(FileTask::Pack).await?;
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take())
    else {
        return Err(work.failed(io::ErrorKind::BrokenPipe.into()));
    };
    // An agent that stops reading says why when it exits.
    let give = async move { Ok(stdin.write_all(&known).await.ok()) };
    let describe = async {
        let mut index = Vec::new();
        match stderr.take(MAX_INDEX).read_to_end(&mut index).await {
            Ok(len) if (len as u64) < MAX_INDEX => Ok(index),
            Ok(_) => Err(Error::TooLarge("the sandbox has changed too many files to save".into())),
            Err(error) => Err(work.failed(error)),
        }
    };
    let (_, index, len) = tokio::try_join!(give, describe, compress(stdout, file, path, limit))?;
    work.check(process.wait().await?)?;
    if len == caged_archive::EMPTY_LEN && history.is_whole() {
        return Ok(None);
    }
    let part = part.measured(folder)?;
    unfinished.0 = None;
    Ok(Some((part, index)))
}

/// Returns how many bytes came.
async fn compress(
    mut tar: OutputStream,
    file: File,
    path: PathBuf,
    (quota, for_checkpoint): (Quota, bool),
) -> Result<u64> {
    let (mut gzip, mut total) = (layers::compressor(file), 0);
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let read = (&mut tar).take(CHUNK as u64).read_to_end(&mut chunk).await;
        let len = read.map_err(|error| Error::Ended(error.to_string()))?;
        total += len as u64;
        let path = path.clone();
        gzip = blocking(move || {
            gzip.write_all(&chunk)
                .and_then(|()| if len < CHUNK { gzip.try_finish() } else { Ok(()) })
                .on("write", &path)?;
            let stored = gzip.get_ref().metadata().on("write", &path)?.len();
            let fits = stored <= quota.bytes(for_checkpoint) && total <= layers::MAX_UNPACKED;
            if fits { Ok(gzip) } else { Err(quota.too_large(for_checkpoint)) }
        })
        .await?;
        if len < CHUNK {
            return Ok(total);
        }
    }
}

impl Sandbox {
    /// Puts the files of the snapshot `id` in place of its own, and records that.
    pub(crate) async fn restore_files(&self, id: String, layers: Vec<File>) -> Result<()> {
        let run = self.running().await?;
        to_completion(async move {
            // No snapshot is to catch it halfway.
            let _history = run.history.lock().await;
            run.settle_contents().await;
            run.unpack(layers).await.inspect_err(|error| {
                let message = format!("restoring {id} failed, and may have changed files: {error}");
                run.log.push_fault(Source::Host, Fault::SnapshotFailed, message);
            })?;
            run.log
                .push(Source::Host, &Entry::Restore { state: SandboxState::Running, restored: id });
            run.log.store().await
        })
        .await
    }
}

impl Run {
    pub(in crate::sandbox) async fn unpack(self: &Arc<Self>, layers: Vec<File>) -> Result<()> {
        let (sender, mut chunks) = mpsc::channel(4);
        let flatten = blocking(move || {
            let mut out = BufWriter::with_capacity(CHUNK, Chunks(sender));
            match layers::flatten(&layers, None, &mut out) {
                // The guest's own error is the one to tell.
                Err(error) if error.is_output() => Ok(()),
                outcome => outcome.map(|_| drop(out.flush())).map_err(layers::damaged),
            }
        });
        let work = Work::snapshot(self, "restore");
        let feed = async move {
            // Nothing comes until the layers are known to be sound.
            let Some(first) = chunks.recv().await else { return Ok(()) };
            let mut process = work.start(FileTask::Unpack).await?;
            let (mut stdin, mut next) = (process.stdin.take(), Some(first));
            while let (Some(stdin), Some(chunk)) = (&mut stdin, next)
                && stdin.write_all(&chunk).await.is_ok()
            {
                next = chunks.recv().await;
            }
            drop((stdin, chunks));
            work.check(process.wait().await?)
        };
        let (read, written) = tokio::join!(flatten, timeout(PATIENCE, feed));
        self.changes.written.notify_one();
        read.and(written.map_err(too_slow)?)
    }
}

/// Passes what blocking code writes to a task.
struct Chunks(mpsc::Sender<Vec<u8>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_slow(_: tokio::time::error::Elapsed) -> Error {
    Error::State("the sandbox took over 30 minutes on its files; stop it, and wake it".into())
}
