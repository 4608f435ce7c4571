//! Carries a connection between the host and a socket in the guest.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::thread;

use caged_protocol::MAX_CHUNK;
use rustix::event::{PollFd, PollFlags, poll};

/// Relays until both directions have ended. This is a child of the agent, so it may have threads.
pub fn relay(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            // If the server has stopped reading, its side of the connection says why.
            let _ = io::copy(&mut io::stdin(), &mut &*socket);
            let _ = socket.shutdown(Shutdown::Write);
        });
        let received = to_host(socket);
        // The host must see this direction end while the other may go on.
        rustix::stdio::dup2_stdout(io::stderr())?;
        received
    })
}

fn to_host(mut socket: &TcpStream) -> io::Result<()> {
    let mut host = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut buffer = vec![0; MAX_CHUNK];
    loop {
        // A pipe with no reader polls as an error, however silent the server is.
        let mut fds = [PollFd::new(socket, PollFlags::IN), PollFd::new(&host, PollFlags::empty())];
        poll(&mut fds, None)?;
        if !fds[1].revents().is_empty() {
            return Ok(());
        }
        match socket.read(&mut buffer)? {
            0 => return Ok(()),
            len => host.write_all(&buffer[..len])?,
        }
    }
}
