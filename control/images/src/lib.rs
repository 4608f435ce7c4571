//! Root images and guest kernels, built once and cached.

mod initramfs;

pub use initramfs::initramfs;
