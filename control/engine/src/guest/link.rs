//! Sends requests to an agent.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc as std_mpsc};
use std::time::Duration;

use caged_protocol::{Request, encode};
use tokio::sync::{Notify, mpsc};
use tokio::task::AbortHandle;

use super::jobs::Jobs;
use super::wire::{self, Reports};
use crate::error::{Error, Result};
use crate::util::lock;

/// How many requests may wait for a guest that does not read. Then their senders wait.
const QUEUED_REQUESTS: usize = 64;

const FREEZE_PATIENCE: Duration = Duration::from_secs(30);

/// The sending half of the connection, and the jobs that wait for answers.
pub struct Link {
    frames: mpsc::Sender<Vec<u8>>,
    writer: AbortHandle,
    pub(super) jobs: Mutex<Jobs>,
    frozen: Mutex<Option<std_mpsc::Sender<()>>>,
    is_held: AtomicBool,
    /// Wakes when a connection for the tools waits in the guest.
    pub knocks: Notify,
    ended: OnceLock<String>,
}

impl Link {
    /// Makes a connection. Also returns its receiving half, and the socket for the guest.
    pub fn open() -> Result<(Arc<Self>, Reports, UnixStream)> {
        let connect = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            Ok::<_, std::io::Error>((tokio::net::UnixStream::from_std(ours)?, theirs))
        };
        let (ours, theirs) = connect().map_err(Error::isolation)?;
        let (reader, writer) = ours.into_split();
        let (frames, queue) = mpsc::channel(QUEUED_REQUESTS);
        let link = Self {
            frames,
            writer: tokio::spawn(wire::write_frames(queue, writer)).abort_handle(),
            jobs: Mutex::default(),
            frozen: Mutex::default(),
            is_held: AtomicBool::new(false),
            knocks: Notify::new(),
            ended: OnceLock::new(),
        };
        Ok((Arc::new(link), Reports::new(reader), theirs))
    }

    pub async fn send(&self, request: &Request) -> Result<()> {
        let frame = frame(request)?;
        self.reserve().await?.send(frame);
        Ok(())
    }

    /// Waits for room in the queue, so that the caller can act and send without a gap between.
    pub(super) async fn reserve(&self) -> Result<mpsc::Permit<'_, Vec<u8>>> {
        self.check_alive()?;
        self.frames.reserve().await.map_err(|_| self.gone())
    }

    /// Has a container's agent hold every process. It blocks.
    pub fn freeze(&self) -> Result<()> {
        let (sender, frozen) = std_mpsc::channel();
        *lock(&self.frozen) = Some(sender);
        self.send_blocking(&Request::Freeze)?;
        frozen.recv_timeout(FREEZE_PATIENCE).or_else(|_| {
            // The sandbox counts as running, so a late answer must not leave it frozen.
            self.thaw()?;
            Err(Error::isolation("the container's agent did not pause it; destroy it instead"))
        })
    }

    pub fn thaw(&self) -> Result<()> {
        self.send_blocking(&Request::Thaw)
    }

    /// Asks a microVM's agent to hold every process, and blocks for at most `patience`. Returns
    /// whether it did.
    pub fn hold(&self, patience: Duration) -> bool {
        let (sender, frozen) = std_mpsc::channel();
        *lock(&self.frozen) = Some(sender);
        let is_sent = frame(&Request::Freeze).is_ok_and(|it| self.frames.try_send(it).is_ok());
        let is_confirmed = is_sent && frozen.recv_timeout(patience).is_ok();
        self.is_held.store(true, Ordering::Relaxed);
        is_confirmed
    }

    /// Undoes [`Self::hold`], without waiting for a guest that does not read.
    pub fn release(&self) {
        self.is_held.store(false, Ordering::Relaxed);
        let Ok(frame) = frame(&Request::Thaw) else { return };
        if let Err(mpsc::error::TrySendError::Full(frame)) = self.frames.try_send(frame) {
            let frames = self.frames.clone();
            tokio::spawn(async move { frames.send(frame).await });
        }
    }

    /// Whether the monitor has paused the guest, so that its silence means nothing.
    pub(super) fn is_held(&self) -> bool {
        self.is_held.load(Ordering::Relaxed)
    }

    fn send_blocking(&self, request: &Request) -> Result<()> {
        self.check_alive()?;
        self.frames.blocking_send(frame(request)?).map_err(|_| self.gone())
    }

    pub(super) fn confirm_frozen(&self) {
        if let Some(waiter) = lock(&self.frozen).take() {
            let _ = waiter.send(());
        }
    }

    /// Fails all that waits on the guest, now and later, with the first `reason` given.
    pub fn end(&self, reason: &str) {
        self.ended.get_or_init(|| reason.to_owned());
        self.writer.abort();
        lock(&self.frozen).take();
        lock(&self.jobs).abandon();
    }

    pub fn check_alive(&self) -> Result<()> {
        if self.ended.get().is_some() { Err(self.gone()) } else { Ok(()) }
    }

    /// The error for an answer that will never come.
    pub fn gone(&self) -> Error {
        Error::Ended(self.ended.get().map_or("its agent hung up", String::as_str).to_owned())
    }
}

pub(super) fn frame(request: &Request) -> Result<Vec<u8>> {
    encode(request).map_err(|error| {
        Error::Invalid(format!(
            "the command is too long to send ({error}); pass its data as a file"
        ))
    })
}
