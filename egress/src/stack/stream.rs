//! One of the guest's connections, as its flow's task sees it.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use smoltcp::socket::tcp::{Socket, State};

use super::Ends;
use super::packets::{self, Unreachable};
use super::tcp::{Connection, Loss, Shared, Tcp};

/// A request for a connection, which has no answer yet. So the guest can get the server's own.
pub struct Knock {
    stream: Stream,
    pub ends: Ends,
    syn: Vec<u8>,
}

impl Knock {
    pub(super) fn new(tcp: Rc<Tcp>, shared: Shared, ends: Ends, syn: Vec<u8>) -> Self {
        Self { stream: Stream { tcp, shared }, ends, syn }
    }

    /// Whether the guest has so many connections that this one should take little memory.
    pub fn is_crowded(&self) -> bool {
        self.stream.tcp.is_crowded()
    }

    pub fn accept(self) -> Stream {
        self.stream.tcp.accept(&self.stream.shared, &self.syn);
        self.stream
    }

    /// The guest sees "Connection refused".
    pub fn refuse(self) {
        self.stream.tcp.reset(&self.syn);
    }

    /// The guest sees "No route to host".
    pub fn fail(self) {
        packets::send_unreachable(&self.stream.tcp.link, &self.syn, Unreachable::Host);
    }
}

/// An accepted connection, for one task. Dropping it resets it, unless it has closed in order.
pub struct Stream {
    tcp: Rc<Tcp>,
    shared: Shared,
}

impl Stream {
    /// Waits for bytes. Returns false at their orderly end.
    pub async fn readable(&self) -> io::Result<bool> {
        self.until(|connection| {
            let loss = connection.loss;
            match connection.socket().filter(|_| loss != Some(Loss::Aborted)) {
                None => Some(Err(reset())),
                Some(socket) if socket.can_recv() => Some(Ok(true)),
                Some(socket) if socket.may_recv() || socket.state() == State::SynReceived => None,
                Some(_) => Some(Ok(false)),
            }
        })
        .await
    }

    /// Lends the next bytes to `take`, which says how many it has taken.
    pub fn consume<E: From<io::Error>>(
        &self,
        take: impl FnOnce(&[u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let taken = self.with_socket(|socket| socket.recv(|bytes| settle(take(bytes))).ok())??;
        let start = &mut self.shared.borrow_mut().buffer_start;
        *start = start.wrapping_add(taken.try_into().map_err(io::Error::other)?);
        Ok(taken)
    }

    /// Waits for room to send.
    pub async fn writable(&self) -> io::Result<()> {
        self.until(|connection| match connection.loss {
            Some(_) => Some(Err(reset())),
            None => connection.socket()?.can_send().then_some(Ok(())),
        })
        .await
    }

    /// Lends room to `fill`, which says how much it has used.
    pub fn produce<E: From<io::Error>>(
        &self,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        self.with_socket(|socket| socket.send(|room| settle(fill(room))).ok())?
    }

    /// Fills `buffer`, or fails if the stream ends first.
    pub async fn read_exact(&self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            if !self.readable().await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.consume(|bytes| io::Write::write(&mut buffer, bytes))?;
        }
        Ok(())
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.writable().await?;
            self.produce(|room| io::Read::read(&mut bytes, room))?;
        }
        Ok(())
    }

    /// Ends our direction, after what is queued.
    pub async fn shut_down(&self) -> io::Result<()> {
        // smoltcp cannot close a connection whose handshake is unfinished.
        self.until(|connection| match connection.loss {
            Some(_) => Some(Err(reset())),
            None => (connection.state() != Some(State::SynReceived)).then_some(Ok(())),
        })
        .await?;
        self.with_socket(|socket| {
            socket.close();
            Some(())
        })
    }

    /// Waits until the guest has all that was sent, or is gone.
    pub async fn delivered(&self) {
        self.until(|connection| {
            let lost = connection.loss.is_some();
            let sending = |socket: &mut Socket<'_>| {
                socket.send_queue() > 0
                    || matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck)
            };
            (lost || !connection.socket().is_some_and(sending)).then_some(())
        })
        .await;
    }

    /// Returns once the guest can receive nothing more.
    pub async fn lost(&self) {
        self.until(|connection| connection.loss.map(drop)).await;
    }

    /// Returns once the guest has also given up on what it sent.
    pub async fn aborted(&self) {
        self.until(|connection| (connection.loss == Some(Loss::Aborted)).then_some(())).await;
    }

    async fn until<T>(&self, mut ready: impl FnMut(&mut Connection) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut connection = self.shared.borrow_mut();
            ready(&mut connection).map_or_else(
                || {
                    connection.waker = Some(context.waker().clone());
                    Poll::Pending
                },
                Poll::Ready,
            )
        })
        .await
    }

    fn with_socket<T>(
        &self,
        action: impl FnOnce(&mut Socket<'static>) -> Option<T>,
    ) -> io::Result<T> {
        let result = self.shared.borrow_mut().socket().and_then(action).ok_or_else(reset);
        if self.shared.borrow_mut().state() != Some(State::TimeWait) {
            self.tcp.send(&self.shared);
        }
        result
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.tcp.release(&self.shared);
    }
}

/// smoltcp wants a count of bytes even from a call that failed.
fn settle<E>(result: Result<usize, E>) -> (usize, Result<usize, E>) {
    (*result.as_ref().unwrap_or(&0), result)
}

fn reset() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the sandbox reset the connection")
}
