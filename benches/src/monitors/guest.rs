//! The guest that every monitor is given.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use caged_vmm::DEFAULT_KERNEL_ARGS;
use tempfile::TempDir;

use crate::Options;

const IDLER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
const WORKER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/worker"));
const DISK_SIZE: u64 = 64 << 20;

/// One vCPU, a read-only and a writable disk, vsock, entropy, and a balloon that reports free pages.
pub struct Guest {
    pub kernel: PathBuf,
    pub kernel_args: &'static str,
    pub initramfs: PathBuf,
    pub memory_mib: u32,
    pub read_only_disk: PathBuf,
    pub writable_disk: PathBuf,
    /// Firecracker must be told before the boot that snapshots of changes will be wanted.
    pub tracks_changes: bool,
    _scratch: TempDir,
}

impl Guest {
    /// Its init writes the mark, and does nothing else.
    pub fn idler(options: &Options) -> Result<Self> {
        Self::new(options, IDLER, 128)
    }

    /// Its init writes the mark once it takes [orders](super::Order).
    pub fn worker(options: &Options, memory_mib: u32) -> Result<Self> {
        Self::new(options, WORKER, memory_mib)
    }

    fn new(options: &Options, init: &[u8], memory_mib: u32) -> Result<Self> {
        let kernel = options.kernel()?;
        caged_vmm::check_kernel(&File::open(&kernel)?)?;
        let scratch = tempfile::tempdir()?;
        let [initramfs, read_only_disk, writable_disk] =
            ["initramfs", "read-only", "writable"].map(|name| scratch.path().join(name));
        fs::write(&initramfs, caged_images::initramfs(init))?;
        for disk in [&read_only_disk, &writable_disk] {
            File::create(disk)?.set_len(DISK_SIZE)?;
        }
        Ok(Self {
            kernel,
            kernel_args: DEFAULT_KERNEL_ARGS,
            initramfs,
            memory_mib,
            read_only_disk,
            writable_disk,
            tracks_changes: false,
            _scratch: scratch,
        })
    }
}
