//! The MultiProcessor Specification 1.4 table, which lists the vCPUs and the interrupt wiring.

use crate::layout;

const REVISION: u8 = 4;
const POINTER_LEN: u32 = 16;
const HEADER_LEN: usize = 44;
const APIC_VERSION: u8 = 0x14;
const ISA_BUS: u8 = 0;
const EVERY_PROCESSOR: u8 = 0xff;

// Entry types.
const PROCESSOR: u8 = 0;
const BUS: u8 = 1;
const IO_APIC: u8 = 2;
const IO_INTERRUPT: u8 = 3;
const LOCAL_INTERRUPT: u8 = 4;
// Interrupt types.
const VECTORED: u8 = 0;
const NMI: u8 = 1;
const EXTERNAL: u8 = 3;
// Flags.
const ENABLED: u8 = 1;
const BOOTS: u8 = 2;

/// Returns the floating pointer and the table after it. Only `irqs` are wired, each to its own pin.
pub(super) fn build(vcpus: u8, irqs: impl Iterator<Item = u8>) -> Vec<u8> {
    let io_apic_id = vcpus;
    let mut entries: Vec<Vec<u8>> = Vec::new();
    for id in 0..vcpus {
        let flags = if id == 0 { ENABLED | BOOTS } else { ENABLED };
        // Linux takes the signature and the features from CPUID instead.
        entries.push([&[PROCESSOR, id, APIC_VERSION, flags][..], &[0; 16]].concat());
    }
    entries.push([&[BUS, ISA_BUS][..], b"ISA   "].concat());
    entries.push(
        [[IO_APIC, io_apic_id, APIC_VERSION, ENABLED], layout::IO_APIC.to_le_bytes()].concat(),
    );
    // Flags of zero mean the bus's default, which is edge-triggered.
    entries
        .extend(irqs.map(|irq| vec![IO_INTERRUPT, VECTORED, 0, 0, ISA_BUS, irq, io_apic_id, irq]));
    entries.push(vec![LOCAL_INTERRUPT, EXTERNAL, 0, 0, ISA_BUS, 0, 0, 0]);
    entries.push(vec![LOCAL_INTERRUPT, NMI, 0, 0, ISA_BUS, 0, EVERY_PROCESSOR, 1]);
    [floating_pointer(), table(&entries)].concat()
}

#[expect(clippy::cast_possible_truncation, reason = "the table lies below 1 MiB")]
fn floating_pointer() -> Vec<u8> {
    let table = layout::MP_TABLE.0 as u32 + POINTER_LEN;
    let paragraphs = 1;
    with_checksum(
        [b"_MP_", &table.to_le_bytes()[..], &[paragraphs, REVISION], &[0; 6]].concat(),
        10,
    )
}

#[expect(clippy::cast_possible_truncation, reason = "the table is shorter than 1 KiB")]
fn table(entries: &[Vec<u8>]) -> Vec<u8> {
    let body = entries.concat();
    let parts: [&[u8]; 9] = [
        b"PCMP",
        &((HEADER_LEN + body.len()) as u16).to_le_bytes(),
        &[REVISION, 0],
        b"CAGED   MICROVM     ",
        // No vendor's table.
        &[0; 6],
        &(entries.len() as u16).to_le_bytes(),
        &layout::LOCAL_APIC.to_le_bytes(),
        // No extended table.
        &[0; 4],
        &body,
    ];
    with_checksum(parts.concat(), 7)
}

/// Sets the byte at `position` so that all of them add up to zero.
fn with_checksum(mut bytes: Vec<u8>, position: usize) -> Vec<u8> {
    bytes[position] = bytes.iter().fold(0, |sum: u8, &byte| sum.wrapping_sub(byte));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_table_fits_its_kib_and_adds_up() {
        let bytes = build(8, 4..=23);
        let (pointer, table) = bytes.split_at(16);
        let sum = |bytes: &[u8]| bytes.iter().fold(0_u8, |sum, &byte| sum.wrapping_add(byte));
        assert!(bytes.len() <= 1024);
        assert_eq!((sum(pointer), sum(table)), (0, 0));
        assert_eq!(usize::from(u16::from_le_bytes([table[4], table[5]])), table.len());
    }
}
