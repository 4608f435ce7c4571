//! The socket device (virtio 1.2, section 5.10), joining guest streams to Unix streams.
//!
//! Both sides exchange packets, each of which says how much buffer its sender has (`buf_alloc`) and
//! how many bytes it has passed on to their reader (`fwd_cnt`). Nobody may send more than the other
//! has room for, so a slow reader holds up its own connection and no other.
//!
//! The host supplies the Unix stream of every connection, so a guest cannot make the device open
//! anything. No state waits on a clock: a connection is forgotten as soon as its reset is sent.

mod connection;
mod device;
mod packet;
mod reset;
mod stream;
#[cfg(test)]
mod tests;

pub use device::{Dialler, Vsock};
