//! Our monitor, in this process.

use std::fs::File;
use std::time::Instant;

use anyhow::Result;
use caged_vmm::{Disk, Vm};

use super::{Console, Guest, MEMORY_MIB, Start};
use crate::memory::Growth;
use crate::race::Sample;

pub fn boot(guest: &Guest, kernel_args: &str, start: Start) -> Result<Sample> {
    let (mut console, console_end) = Console::new()?;
    let growth = Growth::from_now()?;

    let launched = Instant::now();
    let live_layer = tempfile::tempfile_in(&guest.scratch)?;
    let builder = Vm::builder(File::open(&guest.kernel)?)
        .memory_mib(MEMORY_MIB)
        .initramfs(File::open(&guest.initramfs)?)
        .base_kernel_args(kernel_args)
        .disk(Disk::read_only(File::open(&guest.read_only_disk)?)?)
        .disk(Disk::layered(File::open(&guest.writable_disk)?, Vec::new(), live_layer)?)
        .console_stream(console_end);
    let began = match start {
        Start::Launch => launched,
        Start::Order => Instant::now(),
    };
    let _vm = builder.boot()?;
    let time = console.wait_for_init()? - began;
    Ok(Sample { time, phases: Vec::new(), memory_kib: Some(growth.kib()?) })
}
