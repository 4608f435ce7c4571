//! A metered response's body, between the task that follows it and a client that may be slow.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::sync::{Notify, mpsc};

use super::Error;
use super::allowance::{Allowance, Share};

/// About what a queued piece costs beside its bytes.
const PIECE_OVERHEAD: usize = 256;

enum Piece {
    Data(Bytes, Share),
    /// With the trailers, or the reason that it is no orderly one.
    End(Result<Option<Frame<Bytes>>, String>),
}

pub struct Queue {
    pieces: mpsc::UnboundedSender<Piece>,
    has_overflowed: Cell<bool>,
    overflow: Notify,
}

pub struct Queued {
    pieces: mpsc::UnboundedReceiver<Piece>,
    has_ended: bool,
}

pub fn new() -> (Queue, Queued) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let queue = Queue { pieces: sender, has_overflowed: Cell::new(false), overflow: Notify::new() };
    (queue, Queued { pieces: receiver, has_ended: false })
}

impl Queue {
    /// A client that is further behind than its allowance loses the rest.
    pub fn push(&self, data: Bytes, allowance: &Allowance) {
        if data.is_empty() || self.has_overflowed.get() {
            return;
        }
        if let Some(share) = allowance.take(data.len() + PIECE_OVERHEAD) {
            return drop(self.pieces.send(Piece::Data(data, share)));
        }
        self.has_overflowed.set(true);
        self.overflow.notify_one();
        self.end(Err("the client reads too slowly".into()));
    }

    /// Only the first end counts.
    pub fn end(&self, end: Result<Option<Frame<Bytes>>, String>) {
        let _ = self.pieces.send(Piece::End(end));
    }

    /// Returns once nothing more will reach the client.
    pub async fn abandoned(&self) {
        tokio::select! {
            () = self.pieces.closed() => {}
            () = self.overflow.notified() => {}
        }
    }
}

impl Body for Queued {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let end = match ready!(self.pieces.poll_recv(context)) {
            Some(Piece::Data(data, _share)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Piece::End(end)) => end,
            None => Err("the call was cut off".into()),
        };
        self.has_ended = true;
        Poll::Ready(end.map_err(Into::into).transpose())
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[tokio::test]
    async fn a_client_that_falls_too_far_behind_gets_an_error_and_no_gap() {
        let (allowance, (queue, mut queued)) = (Allowance::new(1000), new());
        for len in [500, 500, 1] {
            queue.push(vec![0; len].into(), &allowance);
        }
        queue.abandoned().await;
        queue.end(Ok(None));
        assert_eq!(queued.frame().await.unwrap().unwrap().into_data().unwrap().len(), 500);
        assert!(queued.frame().await.unwrap().unwrap_err().to_string().contains("too slowly"));
        assert!(allowance.take(1000).is_some());
    }
}
