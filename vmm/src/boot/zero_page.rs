//! `struct boot_params`, from which Linux learns its command line, initramfs and memory map.

use std::ops::Range;

use linux_loader::bootparam::{boot_e820_entry, boot_params, setup_header};

use super::kernel::SETUP_MAGIC;
use crate::layout;

const BOOT_FLAG: u16 = 0xaa55;
const UNREGISTERED_LOADER: u8 = 0xff;
const E820_RAM: u32 = 1;

#[expect(clippy::cast_possible_truncation, reason = "all of these lie below 2 GiB")]
pub(super) fn build(
    header: Option<setup_header>,
    ram_size: u64,
    initramfs: &Range<u64>,
) -> boot_params {
    let hdr = setup_header {
        boot_flag: BOOT_FLAG,
        header: SETUP_MAGIC,
        type_of_loader: UNREGISTERED_LOADER,
        cmd_line_ptr: layout::COMMAND_LINE.0 as u32,
        ramdisk_image: initramfs.start as u32,
        ramdisk_size: (initramfs.end - initramfs.start) as u32,
        ..header.unwrap_or_default()
    };
    let mut params = boot_params { hdr, ..Default::default() };
    for (entry, range) in params.e820_table.iter_mut().zip(usable_ram(ram_size)) {
        *entry =
            boot_e820_entry { addr: range.start, size: range.end - range.start, r#type: E820_RAM };
        params.e820_entries += 1;
    }
    params
}

/// All RAM except the MP table and the legacy area above it.
fn usable_ram(ram_size: u64) -> impl Iterator<Item = Range<u64>> {
    let high = layout::ram_ranges(ram_size)
        .map(|(start, len)| start.0.max(layout::HIGH_MEMORY.0)..start.0 + len);
    std::iter::once(0..layout::MP_TABLE.0).chain(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_map_leaves_out_the_tables_and_the_hole() {
        let map: Vec<_> = usable_ram(5 << 30).collect();
        assert_eq!(map, [0..0x9_fc00, 1 << 20..3 << 30, 4 << 30..6 << 30]);
        assert_eq!(usable_ram(3 << 30).count(), 2);
    }
}
