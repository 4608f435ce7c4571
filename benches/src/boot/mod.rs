//! Boot to init. Every monitor gets the same guest, and the same byte on its console ends the run.

mod caged;
mod firecracker;
mod peer;
mod qemu;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use caged_vmm::DEFAULT_KERNEL_ARGS;
use tempfile::TempDir;

use self::firecracker::{Firecracker, Pages};
use self::qemu::Qemu;
use crate::Options;
use crate::race::{Contender, race};
use crate::report::Report;

const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
/// What the init writes to the console.
const END_MARK: u8 = 0x06;
/// Only what it takes to have a console, and an end after a panic.
const PLAIN_KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1";
const MEMORY_MIB: u32 = 128;
const DISK_SIZE: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(120);

/// One vCPU, a read-only and a writable disk, vsock and entropy.
struct Guest {
    kernel: PathBuf,
    initramfs: PathBuf,
    read_only_disk: PathBuf,
    writable_disk: PathBuf,
    scratch: TempDir,
}

/// When the clock starts.
#[derive(Clone, Copy)]
enum Start {
    /// Before anything is done for the VM. For a peer, that includes starting its process.
    Launch,
    /// With the monitor running and configured, and only the order to boot left to give.
    Order,
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let guest = &Guest::prepare(options.kernel()?)?;
    let firecracker = options.firecracker.as_deref().map(Firecracker::new).transpose()?;
    let qemu = (!options.no_qemu).then(Qemu::new).transpose()?;
    if firecracker.is_none() {
        report.leave_out("Firecracker, because no --firecracker was given");
    }
    if qemu.is_none() {
        report.leave_out("QEMU, as asked");
    }
    let pages = firecracker.as_ref().map_or(Ok(Vec::new()), Firecracker::page_sizes)?;

    for (title, start, args) in [
        ("Boot to init, from the order to boot", Start::Order, DEFAULT_KERNEL_ARGS),
        ("The same, with an untuned kernel command line", Start::Order, PLAIN_KERNEL_ARGS),
        ("Boot to init, from launch", Start::Launch, DEFAULT_KERNEL_ARGS),
    ] {
        let mut contenders = vec![Contender::new("Caged", move || caged::boot(guest, args, start))];
        if let Some(peer) = &firecracker {
            contenders.extend(pages.iter().map(|&pages: &Pages| {
                Contender::new(peer.label(pages), move || peer.boot(guest, args, start, pages))
            }));
        }
        // QEMU has no state in which it is configured but has not begun to build the VM.
        if let (Some(peer), Start::Launch) = (&qemu, start) {
            contenders.push(Contender::new(peer.label(), move || peer.boot(guest, args)));
        }
        report.add(title, race(contenders, options.runs)?);
    }
    Ok(())
}

impl Guest {
    fn prepare(kernel: PathBuf) -> Result<Self> {
        caged_vmm::check_kernel(&File::open(&kernel)?)?;
        let scratch = tempfile::tempdir()?;
        let [initramfs, read_only_disk, writable_disk] =
            ["initramfs", "read-only", "writable"].map(|name| scratch.path().join(name));
        fs::write(&initramfs, caged_images::initramfs(INIT))?;
        for disk in [&read_only_disk, &writable_disk] {
            File::create(disk)?.set_len(DISK_SIZE)?;
        }
        Ok(Self { kernel, initramfs, read_only_disk, writable_disk, scratch })
    }
}

/// The reading end of a guest's serial port.
struct Console(UnixStream);

impl Console {
    /// Also returns the monitor's end.
    fn new() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        Ok((Self(ours), theirs))
    }

    /// Returns when the init's mark arrived.
    fn wait_for_init(&mut self) -> Result<Instant> {
        let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(len @ 1..) = self.0.read(&mut chunk) {
            if chunk[..len].contains(&END_MARK) {
                return Ok(Instant::now());
            }
            output.extend(&chunk[..len]);
        }
        bail!("the guest never reached its init:\n{}", String::from_utf8_lossy(&output));
    }
}
