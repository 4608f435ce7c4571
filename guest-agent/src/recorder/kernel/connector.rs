//! The kernel's process connector: a netlink broadcast of every fork, exec and exit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use caged_protocol::Status;
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::sys::process::Pid;

/// Room for some 20,000 events. Memory is used only while they wait.
const QUEUE_BYTES: usize = 8 << 20;
const EVENTS_PER_READ: usize = 32_768;

/// In 32-bit words: `nlmsghdr` and `cn_msg` come before a `proc_event`, whose data follows its
/// kind, CPU and time.
const KIND: usize = 9;
const DATA: usize = KIND + 4;

#[derive(Debug, PartialEq)]
pub enum ProcessEvent {
    Forked { parent: Pid, child: Pid },
    ThreadStarted { process: Pid },
    Executed { process: Pid },
    ThreadEnded { process: Pid, status: Status },
    Overflowed,
}

pub struct Connector(OwnedFd);

impl Connector {
    pub fn open() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let protocol = Some(netlink::CONNECTOR);
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
        sockopt::set_socket_recv_buffer_size_force(&socket, QUEUE_BYTES)?;
        net::bind(&socket, &SocketAddrNetlink::new(0, libc::CN_IDX_PROC))?;

        let netlink_header = [40, libc::NLMSG_DONE.cast_unsigned(), 0, 0];
        let connector_header = [libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0, 4];
        let words = netlink_header.into_iter().chain(connector_header);
        let listen: Vec<u8> =
            words.chain([libc::PROC_CN_MCAST_LISTEN]).flat_map(u32::to_le_bytes).collect();
        net::send(&socket, &listen, SendFlags::empty())?;
        // The kernel acknowledges within the call, unless it was built without process events.
        net::recv(&socket, &mut [0; 128], RecvFlags::empty())?;
        Ok(Self(socket))
    }

    /// Takes the events that are queued.
    pub fn read(&self) -> io::Result<Vec<ProcessEvent>> {
        let mut events = Vec::new();
        let mut message = [0; 128];
        for _ in 0..EVENTS_PER_READ {
            match net::recvfrom(&self.0, &mut message, RecvFlags::empty()) {
                Ok((len, _, sender)) => {
                    // Root can broadcast too, but only the kernel sends from port 0.
                    let sender = sender.and_then(|any| SocketAddrNetlink::try_from(any).ok());
                    if sender.is_some_and(|sender| sender.pid() == 0) {
                        events.extend(parse(&message[..len]));
                    }
                }
                Err(Errno::NOBUFS) => events.push(ProcessEvent::Overflowed),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(events)
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn parse(message: &[u8]) -> Option<ProcessEvent> {
    let (words, _) = message.as_chunks::<4>();
    let kind = u32::from_le_bytes(*words.get(KIND)?);
    let data = words.get(DATA..)?.first_chunk::<4>()?.map(i32::from_le_bytes);
    Some(match (kind, data) {
        (libc::PROC_EVENT_FORK, [_, parent, thread, child]) if thread == child => {
            ProcessEvent::Forked { parent, child }
        }
        (libc::PROC_EVENT_FORK, [.., process]) => ProcessEvent::ThreadStarted { process },
        (libc::PROC_EVENT_EXEC, [_, process, ..]) => ProcessEvent::Executed { process },
        (libc::PROC_EVENT_EXIT, [_, process, status, _]) => {
            ProcessEvent::ThreadEnded { process, status: Status::from_wait(status) }
        }
        _ => return None,
    })
}
