//! Our monitor, in this process.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use caged_vmm::{Disk, Save, Vm};

use super::console::Console;
use super::{Extent, Guest, Machine, Monitor, PATIENCE, Start};
use crate::memory::Growth;
use crate::race::{Sample, timed};

const SNAPSHOT: &str = "snapshot";
const WRITABLE_DISK: usize = 1;

pub struct Caged;

impl Monitor for Caged {
    fn label(&self) -> String {
        "Caged".into()
    }

    fn boot(&self, guest: &Guest, start: Start) -> Result<(Sample, Box<dyn Machine>)> {
        let (mut console, console_end) = Console::new()?;
        let growth = Growth::from_now()?;

        let launched = Instant::now();
        let [read_only, writable] = disks(guest)?;
        let builder = Vm::builder(File::open(&guest.kernel)?)
            .memory_mib(guest.memory_mib)
            .initramfs(File::open(&guest.initramfs)?)
            .base_kernel_args(guest.kernel_args)
            .disk(read_only)
            .disk(writable)
            .console_stream(console_end);
        let began = match start {
            Start::Launch => launched,
            Start::Order => Instant::now(),
        };
        let vm = builder.boot()?;
        let time = console.wait_for_mark()? - began;
        Ok((Sample { memory_kib: Some(growth.kib()?), ..time.into() }, Box::new(vm)))
    }

    fn restore(&self, guest: &Guest, folder: &Path) -> Result<Sample> {
        let (mut console, console_end) = Console::new()?;
        let growth = Growth::from_now()?;

        // Firecracker opens its files after the order, so that is counted here too.
        let began = Instant::now();
        let [read_only, writable] = disks(guest)?;
        let _vm = Vm::restorer(vec![File::open(folder.join(SNAPSHOT))?])
            .disk(read_only)
            .disk(writable)
            .console_stream(console_end)
            .restore()?;
        let time = console.wait_for_mark()? - began;
        Ok(Sample { memory_kib: Some(growth.kib()?), ..time.into() })
    }
}

impl Machine for Vm {
    fn connect(&self, port: u32) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        self.vsock_connect(port, theirs)?;
        Ok(ours)
    }

    fn snapshot(&self, extent: Extent, folder: &Path) -> Result<Sample> {
        let save = match extent {
            Extent::Whole => Save::Whole,
            Extent::Changes => Save::Changes,
        };
        timed(|| {
            self.pause()?;
            let file = File::create_new(folder.join(SNAPSHOT))?;
            self.save(&file, save)?;
            // Firecracker always syncs, with the guest paused.
            file.sync_all()?;
            self.freeze_disk(WRITABLE_DISK, tempfile::tempfile()?)?;
            Ok(self.resume()?)
        })
    }
}

/// No guest that is restored here has written to its disk, so there is no frozen layer to give.
fn disks(guest: &Guest) -> Result<[Disk; 2]> {
    Ok([
        Disk::read_only(File::open(&guest.read_only_disk)?)?,
        Disk::layered(File::open(&guest.writable_disk)?, Vec::new(), tempfile::tempfile()?)?,
    ])
}
