//! Where the workload asks for the host's tools. Each connection becomes a job, when the host agrees.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;

use caged_protocol::{Report, TOOLS_ADDRESS};
use rustix::event::{PollFd, PollFlags};

use crate::channel::Channel;

pub struct Door {
    listener: TcpListener,
    /// Whether the host has been told of a connection, and has yet to take it.
    has_knocked: bool,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let listener = TcpListener::bind(TOOLS_ADDRESS)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, has_knocked: false })
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        (!self.has_knocked).then(|| PollFd::new(&self.listener, PollFlags::IN))
    }

    pub fn knock(&mut self, channel: &mut Channel) {
        self.has_knocked = true;
        channel.send(&Report::Knock);
    }

    /// For a new host, which has heard no knock.
    pub fn forget_knock(&mut self) {
        self.has_knocked = false;
    }

    pub fn accept(&mut self) -> io::Result<OwnedFd> {
        self.forget_knock();
        self.listener.accept().map(|(socket, _)| socket.into())
    }
}
