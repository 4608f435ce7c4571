//! The disks that a VM can be given.

use std::fs::File;

use caged_devices::block;

use crate::Error;

/// A virtio disk, made of open files. Images are raw: their content is never interpreted.
#[derive(Debug)]
pub struct Disk(pub(crate) block::Disk);

impl Disk {
    /// An image that the guest can only read. Its size must be a multiple of 512 bytes.
    pub fn read_only(image: File) -> Result<Self, Error> {
        block::Disk::read_only(image).map(Self).map_err(Error::disk)
    }

    /// A writable disk: a `live` copy-on-write layer over `frozen` ones, oldest first, over `base`.
    ///
    /// The disk is as large as `base`, which must be a multiple of 4 KiB. Only `live` is written,
    /// and an empty file becomes a new layer. Once its VM has been stopped or dropped, a live layer
    /// can be used again, live or frozen, over the same files.
    ///
    /// Stopping a VM syncs what the guest left unflushed. If the layer is to be thrown away, unlink
    /// it first and the sync is skipped.
    pub fn layered(base: File, frozen: Vec<File>, live: File) -> Result<Self, Error> {
        block::Disk::layered(base, frozen, live).map(Self).map_err(Error::disk)
    }

    /// Writes into the empty file `into` one frozen layer that equals `frozen`, oldest first, over
    /// `base`. VMs may go on using those meanwhile.
    pub fn merge(base: &File, frozen: &[File], into: &File) -> Result<(), Error> {
        block::Disk::merge(base, frozen, into).map_err(Error::disk)
    }
}
