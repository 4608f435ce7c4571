//! The host's end of a connection: a Unix stream that never blocks the device.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use event_manager::{EventOps, EventSet, Events};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::{Buffers, Fault};

/// It is watched by edge, so a stream that the guest has no room for costs nothing while it waits.
#[derive(Debug)]
pub(super) struct Stream {
    socket: UnixStream,
    /// What the guest sent and the socket has not taken yet.
    backlog: VecDeque<u8>,
    /// What the guest has credit for and has not been given yet. Its buffers are a page each, and
    /// copying into them is cheaper than a system call for each.
    read_ahead: VecDeque<u8>,
    readable: bool,
    writable: bool,
    /// The other end will read no more.
    deaf: bool,
    watched: Option<EventSet>,
}

impl Stream {
    pub(super) fn new(socket: UnixStream) -> Self {
        let (backlog, read_ahead) = Default::default();
        Self {
            socket,
            backlog,
            read_ahead,
            readable: true,
            writable: true,
            deaf: false,
            watched: None,
        }
    }

    pub(super) fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    pub(super) fn backlog(&self) -> u64 {
        self.backlog.len() as u64
    }

    pub(super) fn is_deaf(&self) -> bool {
        self.deaf
    }

    pub(super) fn note(&mut self, events: EventSet) {
        self.readable = true;
        self.writable = true;
        if events.contains(EventSet::HANG_UP) {
            self.give_up_sending();
        }
    }

    /// Puts at most `limit` bytes in `room`. Returns how many, zero if no more will ever come, or
    /// `None` if none is waiting.
    pub(super) fn receive(&mut self, room: &mut Buffers, limit: usize) -> Option<usize> {
        if self.read_ahead.is_empty() {
            self.read_ahead = self.read(limit)?.into();
        }
        let waiting = self.read_ahead.as_slices().0;
        let len = waiting.len().min(limit).min(usize::try_from(room.len()).unwrap_or(limit));
        room.write(waiting.get(..len)?);
        self.read_ahead.drain(..len);
        Some(len)
    }

    /// Returns no bytes at the end of file.
    fn read(&mut self, limit: usize) -> Option<Vec<u8>> {
        // An idle stream keeps no buffer.
        self.read_ahead = VecDeque::new();
        if !self.readable {
            return None;
        }
        let mut bytes = Vec::with_capacity(limit);
        let result = recv(&self.socket, spare_capacity(&mut bytes), RecvFlags::DONTWAIT);
        self.readable = result != Err(Errno::WOULDBLOCK);
        self.readable.then_some(bytes)
    }

    /// Sends `data` or keeps it for later. The caller bounds the backlog.
    pub(super) fn send(&mut self, mut data: Buffers) {
        if self.backlog.is_empty() && !self.deaf {
            let sent = data.send_to(&self.socket);
            data.skip(self.sent(sent));
        }
        while !data.is_empty() && !self.deaf {
            let mut chunk = [0; 4096];
            let len = usize::try_from(data.len()).unwrap_or(usize::MAX).min(chunk.len());
            let Some(chunk) = chunk.get_mut(..len) else { return };
            data.read_exact(chunk);
            self.backlog.extend(&*chunk);
        }
    }

    /// Sends as much of the backlog as the socket takes.
    pub(super) fn flush(&mut self) {
        while self.writable && !self.backlog.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let result = send(&self.socket, self.backlog.as_slices().0, flags);
            let sent = self.sent(result.map_err(io::Error::from));
            self.backlog.drain(..sent);
        }
    }

    pub(super) fn shut_down(&self, how: Shutdown) {
        // It only fails if the other end is gone already.
        let _ = self.socket.shutdown(how);
    }

    pub(super) fn watch(&mut self, ops: &mut EventOps) -> Result<(), Fault> {
        let mut wanted = EventSet::IN | EventSet::EDGE_TRIGGERED;
        wanted.set(EventSet::OUT, !self.backlog.is_empty());
        let events = Events::new(&self.socket, wanted);
        match self.watched.replace(wanted) {
            Some(watched) if watched == wanted => Ok(()),
            Some(_) => ops.modify(events),
            None => ops.add(events),
        }
        .map_err(Fault::event_loop)
    }

    pub(super) fn close(self, ops: &mut EventOps) -> Result<(), Fault> {
        match self.watched {
            Some(_) => ops.remove(Events::empty(&self.socket)).map_err(Fault::event_loop),
            None => Ok(()),
        }
    }

    fn sent<T: Default>(&mut self, result: io::Result<T>) -> T {
        result.unwrap_or_else(|error| {
            match error.kind() {
                ErrorKind::WouldBlock => self.writable = false,
                _ => self.give_up_sending(),
            }
            T::default()
        })
    }

    fn give_up_sending(&mut self) {
        self.deaf = true;
        self.backlog = VecDeque::new();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Closing with unread bytes would show the other end a reset instead of end of file. After
        // the shutdown no more can arrive, so the loop ends.
        if self.socket.shutdown(Shutdown::Both).is_ok() {
            let mut unread = [0; 4096];
            while matches!(recv(&self.socket, &mut unread, RecvFlags::DONTWAIT), Ok((1.., _))) {}
        }
    }
}
