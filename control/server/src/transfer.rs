//! Carries archives and exports between HTTP bodies and the engine, which reads and writes them on threads.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use caged_common::lock;
use futures_util::{StreamExt, future, stream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::problem::{Refusal, Result};

/// Each takes a thread, and an import some disk, for as long as its client dawdles.
const PER_ACCOUNT: usize = 4;

/// How many chunks wait for the slower side.
const BACKLOG: usize = 4;

/// How much of a download exists before its status is sent.
const HEAD: usize = 64 << 10;

/// How long a client may neither send nor read, since it holds a turn.
const STALL: Duration = Duration::from_secs(60);

/// How long the rest of a refused upload is read, so that its client gets to see why.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Transfers(Mutex<HashMap<String, Arc<Semaphore>>>);

/// The right to one transfer. It lasts for as long as the thread has its end.
pub type Turn = OwnedSemaphorePermit;

impl Transfers {
    pub async fn turn(&self, account: &str) -> Result<Turn> {
        let new = || Arc::new(Semaphore::new(PER_ACCOUNT));
        let turns = Arc::clone(lock(&self.0).entry(account.to_owned()).or_insert_with(new));
        turns.acquire_owned().await.map_err(|error| Refusal::internal(&error))
    }
}

/// The thread's end of a download.
pub struct Outgoing {
    chunks: mpsc::Sender<Bytes>,
    _turn: Turn,
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.chunks.send_timeout(Bytes::copy_from_slice(bytes), STALL);
        Handle::current().block_on(sent).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The body that `write` makes. An early failure is a refusal, and a late one cuts the connection.
pub async fn send<F>(turn: Turn, write: impl FnOnce(Outgoing) -> F) -> Result<Body>
where
    F: Future<Output = Result<(), caged::Error>> + Send + 'static,
{
    let (sender, mut chunks) = mpsc::channel(BACKLOG);
    let writing = tokio::spawn(write(Outgoing { chunks: sender, _turn: turn }));
    let outcome = async { writing.await.map_err(|error| Refusal::internal(&error)) };
    let mut head = Vec::new();
    while head.len() < HEAD {
        let Some(chunk) = chunks.recv().await else {
            outcome.await??;
            return Ok(head.into());
        };
        head.extend_from_slice(&chunk);
    }
    let rest = stream::poll_fn(move |context| chunks.poll_recv(context));
    let failure = stream::once(outcome).filter_map(|outcome| {
        let refusal = outcome.and_then(|written| Ok(written?)).err();
        future::ready(refusal.map(|refusal| Err(io::Error::other(refusal.into_problem()))))
    });
    Ok(Body::from_stream(stream::iter([Bytes::from(head)]).chain(rest).map(Ok).chain(failure)))
}

/// The thread's end of an upload. Half of an archive can look whole, so its end is announced.
pub struct Incoming {
    chunks: mpsc::Receiver<Option<Bytes>>,
    /// What is left of the latest chunk, until the end.
    current: Option<Bytes>,
    _turn: Turn,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            self.current = self.chunks.blocking_recv().ok_or(io::ErrorKind::ConnectionAborted)?;
        }
        let Some(chunk) = &mut self.current else { return Ok(0) };
        let len = chunk.len().min(buffer.len());
        buffer[..len].copy_from_slice(&chunk.split_to(len));
        Ok(len)
    }
}

/// Has `read` take in a body, of any length.
pub async fn receive<T, F>(turn: Turn, body: Body, read: impl FnOnce(Incoming) -> F) -> Result<T>
where
    F: Future<Output = Result<T, caged::Error>>,
{
    let (sender, chunks) = mpsc::channel(BACKLOG);
    let reading = read(Incoming { chunks, current: Some(Bytes::new()), _turn: turn });
    let mut body = body.into_data_stream().fuse();
    let feed = async {
        loop {
            let next = tokio::time::timeout(STALL, body.next()).await;
            let next = next.unwrap_or_else(|stalled| Some(Err(axum::Error::new(stalled))));
            let next = next.transpose().map_err(|error| {
                Refusal::invalid(format!("the upload broke off ({error}); send it again"))
            })?;
            let is_end = next.is_none();
            // A reader that has stopped says why.
            if sender.send(next).await.is_err() || is_end {
                return Ok::<_, Refusal>(());
            }
        }
    };
    let outcome = tokio::try_join!(feed, async { Ok(reading.await?) });
    let rest = body.take_while(|chunk| future::ready(chunk.is_ok())).count();
    tokio::spawn(tokio::time::timeout(LINGER, rest));
    outcome.map(|((), result)| result)
}
