//! Requests, as a driver makes them.

use std::fs::File;

use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_mmio::{VIRTIO_MMIO_CONFIG, VIRTIO_MMIO_STATUS};

use super::{content_of, file_with, share};
use crate::block::{Block, Disk};
use crate::testing::{Driver, HEAP, NEXT, Part, WRITE, pattern, rings_of};

const SIZE: usize = 64 << 10;
const SECTORS: u64 = SIZE as u64 / 512;
const OK: u8 = 0;
const IO_ERROR: u8 = 1;
const UNSUPPORTED: u8 = 2;

fn device_on(live: &File) -> Block {
    Block::new(Disk::layered(file_with(&pattern(1, SIZE)), vec![], share(live)).unwrap())
}

fn writable() -> Driver {
    Driver::started(device_on(&file_with(&[])))
}

fn header(kind: u32, sector: u64) -> Vec<u8> {
    [u64::from(kind).to_le_bytes(), sector.to_le_bytes()].concat()
}

fn segment(sector: u64, count: u32, flags: u32) -> Vec<u8> {
    [&sector.to_le_bytes()[..], &count.to_le_bytes(), &flags.to_le_bytes()].concat()
}

fn send(driver: &mut Driver, kind: u32, sector: u64, data: &[u8]) -> u8 {
    driver.offer(0, &[Part::Out(&header(kind, sector)), Part::Out(data), Part::In(1)]);
    driver.take(0).unwrap().1[0]
}

fn read(driver: &mut Driver, sector: u64, len: u32) -> Result<Vec<u8>, u8> {
    driver.offer(0, &[Part::Out(&header(VIRTIO_BLK_T_IN, sector)), Part::In(len), Part::In(1)]);
    let (written, mut bytes) = driver.take(0).unwrap();
    match bytes.pop().unwrap() {
        OK if written == bytes.len() + 1 => Ok(bytes),
        status => Err(status),
    }
}

/// What the disk would hold if the host died now, with all that has reached `live`.
fn first_sector_after_crash(live: &File) -> Vec<u8> {
    read(&mut Driver::started(device_on(&file_with(&content_of(live)))), 0, 512).unwrap()
}

#[test]
fn the_configuration_has_the_specified_layout() {
    let driver = writable();
    let field = |offset: usize| driver.get(VIRTIO_MMIO_CONFIG + u32::try_from(offset).unwrap());
    assert_eq!(u64::from(field(0)), SECTORS);
    assert_eq!(field(std::mem::offset_of!(virtio_blk_config, seg_max)), 254);
    assert_eq!(field(std::mem::offset_of!(virtio_blk_config, max_discard_sectors)), 1 << 21);
    assert_eq!(field(std::mem::offset_of!(virtio_blk_config, write_zeroes_may_unmap)), 1);
}

#[test]
fn a_request_may_be_cut_into_descriptors_anywhere() {
    let (mut driver, data) = (writable(), pattern(2, 1024));
    let message = [header(VIRTIO_BLK_T_OUT, 7), data.clone()].concat();
    let parts = [&message[..5], &message[5..700], &message[700..]].map(Part::Out);
    driver.offer(0, &parts.into_iter().chain([Part::In(1)]).collect::<Vec<_>>());
    assert_eq!(driver.take(0), Some((1, vec![OK])));

    driver.offer(0, &[Part::Out(&header(VIRTIO_BLK_T_IN, 7)), Part::In(3), Part::In(1022)]);
    assert_eq!(driver.take(0), Some((1025, [data, vec![OK]].concat())));
}

#[test]
fn transfers_beyond_the_disk_or_of_part_sectors_fail() {
    let mut driver = writable();
    for (sector, len) in
        [(SECTORS, 512), (SECTORS - 1, 1024), (u64::MAX, 512), (1 << 55, 512), (0, 100)]
    {
        assert_eq!(read(&mut driver, sector, len), Err(IO_ERROR));
        assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, sector, &vec![0; len as usize]), IO_ERROR);
    }
    assert_eq!(read(&mut driver, SECTORS - 1, 512).unwrap(), pattern(1, SIZE)[SIZE - 512..]);
}

#[test]
fn overlapping_buffers_cannot_multiply_the_work() {
    let base = file_with(&[]);
    base.set_len(8 << 30).unwrap();
    let mut driver = Driver::started(Block::new(Disk::read_only(base).unwrap()));
    let mut chain = vec![(driver.allocate(&header(VIRTIO_BLK_T_IN, 0)), 16, NEXT, 1)];
    chain.extend((2..250).map(|next| (HEAP + 16, 8 << 20, WRITE | NEXT, next)));
    chain.push((HEAP, 1, WRITE, 0));
    driver.describe(rings_of(0)[0], &chain);
    driver.publish(0, 0);
    assert_eq!(driver.take(0).unwrap().0, 1);
}

#[test]
fn a_read_only_disk_refuses_changes() {
    let image = file_with(&pattern(1, SIZE));
    let mut driver = Driver::started(Block::new(Disk::read_only(share(&image)).unwrap()));
    assert_ne!(driver.offered_features() & 1 << VIRTIO_BLK_F_RO, 0);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[0; 512]), IO_ERROR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_DISCARD, 0, &segment(0, 8, 0)), IO_ERROR);
    assert!(content_of(&image) == pattern(1, SIZE));
}

#[test]
fn odd_requests_are_refused_and_change_nothing() {
    let mut driver = writable();
    for (kind, data, status) in [
        (99, vec![], UNSUPPORTED),
        (VIRTIO_BLK_T_DISCARD, segment(0, 8, 1), UNSUPPORTED),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(0, 8, 2), UNSUPPORTED),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(1, u32::MAX, 0), IO_ERROR),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(0, 8, 0).repeat(2), IO_ERROR),
        (VIRTIO_BLK_T_WRITE_ZEROES, vec![0; 15], IO_ERROR),
    ] {
        assert_eq!(send(&mut driver, kind, 0, &data), status, "{kind} {data:?}");
    }
    driver.offer(0, &[Part::Out(&[0; 15]), Part::In(1)]);
    assert_eq!(driver.take(0), Some((1, vec![IO_ERROR])));
    assert!(read(&mut driver, 0, 8192).unwrap() == pattern(1, 8192));
}

#[test]
fn a_request_without_a_status_byte_is_a_fault() {
    let mut driver = writable();
    driver.offer(0, &[Part::Out(&header(VIRTIO_BLK_T_FLUSH, 0))]);
    assert!(driver.worker.settle().unwrap_err().to_string().contains("no room for its status"));
}

#[test]
fn a_write_is_saved_by_a_flush() {
    let live = file_with(&[]);
    let mut driver = Driver::started(device_on(&live));
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[7; 512]), OK);
    assert_eq!(first_sector_after_crash(&live), pattern(1, 512));
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[]), OK);
    assert_eq!(first_sector_after_crash(&live), [7; 512]);
}

#[test]
fn a_driver_that_cannot_flush_has_every_write_saved() {
    let live = file_with(&[]);
    let mut driver = Driver::new(device_on(&live));
    driver.configure(driver.offered_features() & !(1 << VIRTIO_BLK_F_FLUSH));
    driver.set(VIRTIO_MMIO_STATUS, 15);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[7; 512]), OK);
    assert_eq!(first_sector_after_crash(&live), [7; 512]);
}

#[test]
fn closing_the_device_saves_unflushed_writes() {
    let live = file_with(&[]);
    let mut driver = Driver::started(device_on(&live));
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[7; 512]), OK);
    driver.worker.close().unwrap();
    assert_eq!(first_sector_after_crash(&live), [7; 512]);
}
