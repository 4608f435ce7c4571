//! The network device (virtio 1.2, section 5.1): Ethernet frames, to and from a packet socket.
//!
//! Each message on the socket is the 12-byte `virtio_net_hdr` and then the frame, as on a TAP device.
//! The device reads neither. Whoever holds the other end is the network, and must distrust both.

mod device;
#[cfg(test)]
mod tests;

pub use device::Net;
