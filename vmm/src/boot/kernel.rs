//! Recognising and loading a kernel image.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use caged_devices::Memory;
use linux_loader::bootparam::{XLF_KERNEL_64, setup_header};
use linux_loader::elf::{EI_CLASS, ELFCLASS64, EM_X86_64, Elf64_Ehdr, Elf64_Phdr, PT_LOAD};
use linux_loader::loader::{BzImage, Elf, KernelLoader};
use vm_memory::{ByteValued, GuestAddress};

use super::source::Source;
use crate::error::Context;
use crate::{Error, layout};

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// Linux links itself into the top 2 GiB of the address space, as no program can.
const KERNEL_SPACE: u64 = 0xffff_ffff_8000_0000;

const SETUP_HEADER_OFFSET: u64 = 0x1f1;
pub(super) const SETUP_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
/// The first boot protocol that can say whether there is a 64-bit entry point.
const PROTOCOL_2_12: u16 = 0x020c;
const ENTRY_64_OFFSET: u64 = 0x200;

const NOT_A_KERNEL: Error = Error::Kernel("file is not a Linux kernel");
const CUT_SHORT: Error = Error::Kernel("file is cut short");

/// A file whose headers are those of a kernel that the monitor can boot.
pub(crate) struct Kernel<'a> {
    file: &'a File,
    /// Only a bzImage has one.
    setup_header: Option<setup_header>,
    end: u64,
}

/// Checks, from its headers alone, that `kernel` is an x86-64 Linux `vmlinux` or `bzImage`.
pub fn check_kernel(kernel: &File) -> Result<(), Error> {
    Kernel::inspect(kernel).map(drop)
}

impl<'a> Kernel<'a> {
    pub(crate) fn inspect(file: &'a File) -> Result<Self, Error> {
        let metadata = file.metadata().to("read the kernel")?;
        if !metadata.is_file() {
            return Err(Error::Kernel("is not a regular file"));
        }
        let elf: Elf64_Ehdr = read(file, 0)?.ok_or(NOT_A_KERNEL)?;
        let (setup_header, (start, end)) = if elf.e_ident.starts_with(&ELF_MAGIC) {
            (None, vmlinux_extent(file, metadata.len(), &elf)?)
        } else {
            let header = read(file, SETUP_HEADER_OFFSET)?.ok_or(NOT_A_KERNEL)?;
            (Some(header), bzimage_extent(metadata.len(), &header)?)
        };
        if start < layout::HIGH_MEMORY.0 || end > layout::IDENTITY_MAPPED {
            return Err(Error::Kernel("does not load between 1 MiB and 1 GiB"));
        }
        Ok(Self { file, setup_header, end })
    }

    /// The end of the memory that the kernel uses before it reads the memory map.
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn setup_header(&self) -> Option<setup_header> {
        self.setup_header
    }

    /// Copies the kernel into `memory`, and returns its 64-bit entry point.
    pub(super) fn load(&self, memory: &Memory) -> Result<GuestAddress, Error> {
        let mut source = Source::new(self.file);
        match self.setup_header {
            None => Elf::load(memory, None, &mut source, None).map(|loaded| loaded.kernel_load),
            Some(header) => {
                BzImage::load(memory, Some(GuestAddress(header.pref_address)), &mut source, None)
                    .map(|loaded| GuestAddress(loaded.kernel_load.0 + ENTRY_64_OFFSET))
            }
        }
        .map_err(io::Error::other)
        .to("load the kernel")
    }
}

fn vmlinux_extent(file: &File, file_len: u64, elf: &Elf64_Ehdr) -> Result<(u64, u64), Error> {
    if elf.e_ident[EI_CLASS] != ELFCLASS64 || elf.e_machine != EM_X86_64 {
        return Err(Error::Kernel("is for another architecture"));
    }
    let (mut start, mut end, mut in_kernel_space) = (u64::MAX, 0, false);
    for index in 0..u64::from(elf.e_phnum) {
        let offset = elf.e_phoff.min(file_len) + index * size_of::<Elf64_Phdr>() as u64;
        let segment: Elf64_Phdr = read(file, offset)?.ok_or(CUT_SHORT)?;
        if segment.p_type == PT_LOAD {
            if segment.p_offset.saturating_add(segment.p_filesz) > file_len {
                return Err(CUT_SHORT);
            }
            start = start.min(segment.p_paddr);
            end = end.max(segment.p_paddr.saturating_add(segment.p_memsz));
            in_kernel_space |= segment.p_vaddr >= KERNEL_SPACE;
        }
    }
    if !in_kernel_space {
        return Err(Error::Kernel("file is an ordinary program"));
    }
    Ok((start, end))
}

fn bzimage_extent(file_len: u64, header: &setup_header) -> Result<(u64, u64), Error> {
    if header.header != SETUP_MAGIC {
        return Err(NOT_A_KERNEL);
    }
    if header.version < PROTOCOL_2_12 || header.xloadflags & XLF_KERNEL_64 == 0 {
        return Err(Error::Kernel("has no 64-bit entry point"));
    }
    let payload_end = u64::from(header.payload_offset) + u64::from(header.payload_length);
    if (u64::from(header.setup_sects) + 1) * 512 + payload_end > file_len {
        return Err(CUT_SHORT);
    }
    let len = file_len.max(header.init_size.into());
    Ok((header.pref_address, header.pref_address.saturating_add(len)))
}

/// Returns `None` if the file ends too early.
fn read<T: ByteValued + Default>(file: &File, offset: u64) -> Result<Option<T>, Error> {
    let mut value = T::default();
    match file.read_exact_at(value.as_mut_slice(), offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => result.map(|()| Some(value)).to("read the kernel"),
    }
}
