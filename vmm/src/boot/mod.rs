//! Direct boot: all that must be in guest memory before the first instruction.

mod kernel;
mod mp_table;
mod source;
mod zero_page;

use std::fs::File;
use std::io;
use std::ops::Range;

use caged_devices::{Buffers, Memory};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryError};

pub(crate) use self::kernel::Kernel;
pub use self::kernel::check_kernel;
use crate::error::Context;
use crate::layout::{self, MIB};
use crate::{Error, vcpu};

/// The highest address at which every kernel accepts an initramfs.
const INITRAMFS_LIMIT: u64 = 2 << 30;
const PAGE: u64 = 4096;

/// What to boot, and on what.
pub(crate) struct Plan<'a> {
    pub(crate) kernel: Kernel<'a>,
    pub(crate) initramfs: Option<&'a File>,
    pub(crate) command_line: String,
    pub(crate) ram_size: u64,
    pub(crate) vcpus: u8,
    pub(crate) virtio_devices: usize,
}

impl Plan<'_> {
    /// Fills `memory`, and returns where the boot vCPU starts.
    pub(crate) fn load(&self, memory: &Memory) -> Result<GuestAddress, Error> {
        let initramfs = self.place_initramfs()?;
        let entry = self.kernel.load(memory)?;
        if let Some(file) = self.initramfs {
            read_into(memory, &initramfs, file).to("read the initramfs")?;
        }
        self.write_tables(memory, &initramfs).map_err(io::Error::other).to("write boot tables")?;
        Ok(entry)
    }

    /// As high as it may go, which is out of the kernel's way.
    fn place_initramfs(&self) -> Result<Range<u64>, Error> {
        let metadata = self.initramfs.map(File::metadata).transpose().to("read the initramfs")?;
        let len = metadata.map_or(0, |metadata| metadata.len());
        let start = self.ram_size.min(INITRAMFS_LIMIT).saturating_sub(len) / PAGE * PAGE;
        if start < self.kernel.end() {
            return Err(Error::Setting(format!(
                "the kernel and initramfs need {} MiB, which does not fit in the first {} MiB of \
                 the VM's memory: give it more, or use smaller ones",
                self.kernel.end().saturating_add(len).div_ceil(MIB),
                self.ram_size.min(INITRAMFS_LIMIT) / MIB,
            )));
        }
        Ok(start..start + len)
    }

    fn write_tables(
        &self,
        memory: &Memory,
        initramfs: &Range<u64>,
    ) -> Result<(), GuestMemoryError> {
        // Fresh memory is zero, which ends the string.
        memory.write_slice(self.command_line.as_bytes(), layout::COMMAND_LINE)?;
        let zero_page = zero_page::build(self.kernel.setup_header(), self.ram_size, initramfs);
        memory.write_obj(zero_page, layout::ZERO_PAGE)?;
        let virtio_irqs = layout::VIRTIO_IRQS.take(self.virtio_devices);
        let irqs = [layout::SERIAL_IRQ].into_iter().chain(virtio_irqs);
        memory.write_slice(&mp_table::build(self.vcpus, irqs), layout::MP_TABLE)?;
        vcpu::write_boot_tables(memory)
    }
}

fn read_into(memory: &Memory, range: &Range<u64>, file: &File) -> io::Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    let len = usize::try_from(range.end - range.start).map_err(io::Error::other)?;
    let room = memory.get_slice(GuestAddress(range.start), len).map_err(io::Error::other)?;
    Buffers::from(room).read_from_file(file, 0)
}
