//! Closes a connection without resetting it.
//!
//! A socket that closes with unread bytes sends a reset. A client that is still sending a body
//! which has been refused would then see a broken pipe, and not the refusal.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use crate::crowding::Seat;

/// How long the rest of a request is read and thrown away.
const LINGER: Duration = Duration::from_secs(10);

pub struct Lingering(Option<(TcpStream, Seat)>);

impl Lingering {
    pub fn new(stream: TcpStream, seat: Seat) -> Self {
        Self(Some((stream, seat)))
    }

    fn with<T>(
        self: Pin<&mut Self>,
        poll: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let gone = || Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
        self.get_mut().0.as_mut().map(|(stream, _)| Pin::new(stream)).map_or_else(gone, poll)
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let (Some((mut stream, seat)), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(async move {
                let _seat = seat;
                stream.shutdown().await?;
                let mut sink = tokio::io::sink();
                tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut sink)).await?
            });
        }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|stream| stream.poll_write_vectored(cx, pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|stream| stream.poll_shutdown(cx))
    }
}
