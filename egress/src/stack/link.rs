//! The wire to the guest: virtio and Ethernet headers, and a short queue for when it is busy.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv4HeaderSlice};
use rustix::io::Errno;
use smoltcp::wire::checksum;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::capture::Capture;
use crate::MTU;

const VIRTIO_HEADER: usize = 12;
pub const ETHERNET_HEADER: usize = Ethernet2Header::LEN;
pub const MAX_MESSAGE: usize = VIRTIO_HEADER + ETHERNET_HEADER + u16::MAX as usize;

/// The gateway's hardware address, from the locally administered range.
pub const GATEWAY_MAC: [u8; 6] = [0x02, 0xca, 0x9e, 0xd0, 0x00, 0x01];

const NEEDS_CHECKSUM: u8 = 1;
const TCP_CHECKSUM_OFFSET: u16 = 16;

/// TCP stops at the first frame that has to wait. What else arrives past this is dropped.
const MAX_BACKLOG_BYTES: usize = 1 << 20;

pub struct Link {
    frames: AsyncFd<OwnedFd>,
    guest_mac: Cell<[u8; 6]>,
    scratch: RefCell<Vec<u8>>,
    backlog: RefCell<VecDeque<Vec<u8>>>,
    backlog_bytes: Cell<usize>,
    backlogged: Notify,
    capture: Option<RefCell<Capture>>,
}

impl Link {
    pub fn new(frames: OwnedFd, capture: Option<Capture>) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&frames, true)?;
        #[expect(unsafe_code, reason = "Tokio cannot tell that a descriptor is owned")]
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` holds it.
        let frames = unsafe { AsyncFd::register(frames) }?;
        Ok(Self {
            frames,
            guest_mac: Cell::new([0xff; 6]),
            scratch: RefCell::new(vec![0; MAX_MESSAGE]),
            backlog: RefCell::default(),
            backlog_bytes: Cell::new(0),
            backlogged: Notify::new(),
            capture: capture.map(RefCell::new),
        })
    }

    pub async fn readable(&self) -> io::Result<()> {
        self.frames.readable().await.map(drop)
    }

    /// Takes a frame without blocking. `None` means that the guest is gone.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        let read = self.frames.try_io(Interest::READABLE, |fd| {
            match rustix::io::read(fd, &mut *buffer) {
                // A closed socket with unread frames, or a TAP device that was deleted.
                Err(Errno::CONNRESET | Errno::BADFD | Errno::FAULT) => Ok(0),
                result => Ok(result?),
            }
        })?;
        // The header can only say that a checksum is unfinished, and none is checked.
        let frame = buffer.get(VIRTIO_HEADER..read).unwrap_or_default();
        if let Some(capture) = self.capture.as_ref().filter(|_| !frame.is_empty()) {
            capture.borrow_mut().write(frame);
        }
        Ok((read > 0).then_some(frame))
    }

    pub fn learn_guest(&self, frame: &[u8]) {
        if let Ok((header, _)) = Ethernet2Header::from_slice(frame) {
            self.guest_mac.set(header.source);
        }
    }

    pub fn is_busy(&self) -> bool {
        self.backlog_bytes.get() > 0
    }

    /// Sends a packet whose checksums are complete.
    pub fn send(&self, ether_type: EtherType, packet: &[u8]) {
        if packet.len() <= MTU.into() {
            self.send_with(ether_type, packet.len(), |room| room.copy_from_slice(packet));
        }
    }

    /// Sends a packet of `len` bytes, at most the MTU, that `fill` writes. A TCP checksum is left
    /// unfinished, as Linux leaves it on loopback.
    pub fn send_with<R>(
        &self,
        ether_type: EtherType,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let mut scratch = self.scratch.borrow_mut();
        let message = &mut scratch[..VIRTIO_HEADER + ETHERNET_HEADER + len];
        let (virtio, frame) = message.split_at_mut(VIRTIO_HEADER);
        let (ethernet, packet) = frame.split_at_mut(ETHERNET_HEADER);
        let result = fill(packet);
        let header =
            Ethernet2Header { source: GATEWAY_MAC, destination: self.guest_mac.get(), ether_type };
        ethernet.copy_from_slice(&header.to_bytes());
        virtio.copy_from_slice(&offload_checksum(packet).unwrap_or_default());

        if let Some(capture) = &self.capture {
            capture.borrow_mut().write(frame);
        }
        let bytes = self.backlog_bytes.get();
        if (bytes > 0 || self.write(message).is_err()) && bytes < MAX_BACKLOG_BYTES {
            self.backlog.borrow_mut().push_back(message.to_vec());
            self.backlog_bytes.set(bytes + message.len());
            self.backlogged.notify_one();
        }
        result
    }

    /// Waits for a backlog, and returns once it has been sent.
    pub async fn drain_backlog(&self) -> io::Result<()> {
        self.backlogged.notified().await;
        let send_all = |_: &OwnedFd| {
            let mut backlog = self.backlog.borrow_mut();
            while let Some(message) = backlog.front() {
                self.write(message)?;
                self.backlog_bytes.set(self.backlog_bytes.get() - message.len());
                backlog.pop_front();
            }
            Ok(())
        };
        self.frames.async_io(Interest::WRITABLE, send_all).await
    }

    /// Fails only if the link is busy. A frame for an interface that is down is simply lost.
    fn write(&self, message: &[u8]) -> io::Result<()> {
        match rustix::io::write(&self.frames, message) {
            Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        }
    }
}

/// For TCP, puts the pseudo-header's sum in the checksum, and returns the header that says so. The
/// guest then trusts the packet, and finishes the sum only if it forwards it.
fn offload_checksum(packet: &mut [u8]) -> Option<[u8; VIRTIO_HEADER]> {
    let ip =
        Ipv4HeaderSlice::from_slice(packet).ok().filter(|ip| ip.protocol() == IpNumber::TCP)?;
    let (source, destination) = (ip.source_addr(), ip.destination_addr());
    let sum = checksum::pseudo_header_v4(
        &source,
        &destination,
        IpNumber::TCP.0.into(),
        ip.payload_len().ok()?.into(),
    );
    let header_len = ip.slice().len();
    let field =
        packet.get_mut(header_len + usize::from(TCP_CHECKSUM_OFFSET)..)?.first_chunk_mut()?;
    *field = sum.to_be_bytes();

    let [start_low, start_high] = u16::try_from(ETHERNET_HEADER + header_len).ok()?.to_le_bytes();
    let [offset_low, offset_high] = TCP_CHECKSUM_OFFSET.to_le_bytes();
    Some([NEEDS_CHECKSUM, 0, 0, 0, 0, 0, start_low, start_high, offset_low, offset_high, 0, 0])
}
