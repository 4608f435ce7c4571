//! The block device (virtio 1.2, section 5.2), and the disks behind it.
//!
//! A disk's format is what its owner says it is. The base is always raw, and a guest's bytes only
//! ever land in a layer's data pages, so nothing that a guest writes is parsed.

mod device;
mod disk;
mod layer;
mod merge;
mod request;
mod table;
#[cfg(test)]
mod tests;

pub use device::Block;
pub use disk::{Disk, DiskError};

/// The unit of every address and length in a request.
const SECTOR: u64 = 512;
