//! The memory balloon (virtio 1.2, section 5.5), for free page reporting alone.
//!
//! The guest lends the device blocks of memory that it has no use for, and the host takes their
//! pages away before it gives them back. The balloon itself is never asked to inflate.

mod device;
#[cfg(test)]
mod tests;

pub use device::Balloon;
