//! The vhost-user conversation with a `virtiofsd`.
//!
//! No protocol feature is negotiated. So only the first request has a reply, and the rings are
//! enabled as soon as they are set up. All requests together are far less than a socket holds.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_queue::QueueState;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::Memory;
use crate::mmio::COMMON_FEATURES;

/// One for urgent requests, and one for the rest.
pub(super) const QUEUES: usize = 2;

/// A `virtiofsd` that has been given a guest's RAM.
pub struct Daemon {
    frontend: Frontend,
    pub(super) socket: UnixStream,
    pub(super) kicks: [EventFd; QUEUES],
    /// The daemon writes to this when any queue wants an interrupt.
    pub(super) call: EventFd,
}

impl Daemon {
    /// Greets the daemon on `socket`, and waits at most `patience` for its answer.
    ///
    /// The regions of `memory` must be shared mappings of `ram`, one after another.
    pub fn greet(
        socket: UnixStream,
        memory: &Memory,
        ram: &File,
        patience: Duration,
    ) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        let frontend = Frontend::from_stream(socket.try_clone()?, QUEUES as u64);
        let offered = within(patience, &socket, || frontend.get_features())?.map_err(gone)?;
        if offered & COMMON_FEATURES != COMMON_FEATURES {
            return Err(io::Error::other("it lacks features of virtio 1.0, so upgrade it"));
        }
        frontend.set_owner().map_err(gone)?;
        frontend.set_mem_table(&regions(memory, ram)).map_err(gone)?;
        let event = || EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK);
        Ok(Self { frontend, socket, kicks: [event()?, event()?], call: event()? })
    }

    /// Gives the daemon the queues, which have been checked.
    pub(super) fn hand_over(
        &self,
        memory: &Memory,
        features: u64,
        queues: impl Iterator<Item = QueueState>,
    ) -> io::Result<()> {
        self.frontend.set_features(features).map_err(gone)?;
        let address = |guest| {
            let host = memory.get_host_address(GuestAddress(guest)).map_err(io::Error::other)?;
            io::Result::Ok(host.addr() as u64)
        };
        for (index, (queue, kick)) in queues.zip(&self.kicks).enumerate() {
            if !queue.ready {
                continue;
            }
            let rings = VringConfigData {
                queue_max_size: queue.max_size,
                queue_size: queue.size,
                desc_table_addr: address(queue.desc_table)?,
                avail_ring_addr: address(queue.avail_ring)?,
                used_ring_addr: address(queue.used_ring)?,
                ..VringConfigData::default()
            };
            self.frontend.set_vring_num(index, queue.size).map_err(gone)?;
            self.frontend.set_vring_addr(index, &rings).map_err(gone)?;
            self.frontend.set_vring_base(index, queue.next_avail).map_err(gone)?;
            self.frontend.set_vring_call(index, &self.call).map_err(gone)?;
            // Last, because this starts the ring.
            self.frontend.set_vring_kick(index, kick).map_err(gone)?;
        }
        Ok(())
    }

    /// The daemon ends when it sees this.
    pub(super) fn hang_up(&self) {
        // It only fails if the daemon is gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn regions(memory: &Memory, ram: &File) -> Vec<VhostUserMemoryRegionInfo> {
    let regions = memory.iter().scan(0_u64, |next_offset, region| {
        let mmap_offset = *next_offset;
        *next_offset = mmap_offset.saturating_add(region.len());
        Some(VhostUserMemoryRegionInfo {
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr().addr() as u64,
            mmap_offset,
            mmap_handle: ram.as_raw_fd(),
        })
    });
    regions.collect()
}

/// `vhost` tries again when a socket times out, so only a shutdown ends its wait.
fn within<T>(patience: Duration, socket: &UnixStream, work: impl FnOnce() -> T) -> io::Result<T> {
    let (working, finished) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watchdog = thread::Builder::new().spawn_scoped(scope, move || {
            finished.recv_timeout(patience) == Err(RecvTimeoutError::Timeout)
                && socket.shutdown(Shutdown::Both).is_ok()
        })?;
        let outcome = work();
        drop(working);
        match watchdog.join() {
            Ok(false) => Ok(outcome),
            _ => Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer")),
        }
    })
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn gone(error: vhost::Error) -> io::Error {
    io::Error::other(format!("it has ended, or does not speak vhost-user ({error})"))
}
