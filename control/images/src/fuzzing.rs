//! The way in for a fuzzer, which cannot afford a cache entry for each input.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use crate::erofs;
use crate::rootfs::Rootfs;

/// Does what a pull does with uncompressed `layers`, in the folder `scratch`.
#[doc(hidden)]
pub fn convert_layers(layers: &[Vec<u8>], scratch: &Path) -> io::Result<()> {
    let (mut rootfs, tar) = (Rootfs::new(scratch)?, scratch.join("rootfs.tar"));
    layers.iter().try_for_each(|layer| rootfs.add_layer(&layer[..]))?;
    rootfs.write(File::create(&tar)?)?;
    erofs::write(BufReader::new(File::open(&tar)?), &tempfile::tempfile_in(scratch)?, [1; 16])
}
