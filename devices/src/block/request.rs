//! Block requests, parsed and checked against the disk's size.

use std::ops::Range;

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_T_DISCARD, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
    VIRTIO_BLK_T_WRITE_ZEROES, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP,
};

use super::SECTOR;
use crate::fields::Fields;
use crate::{Buffers, queue};

/// A chain also holds the header and the status.
pub(super) const MAX_SEGMENTS: u32 = queue::MAX_SIZE as u32 - 2;
pub(super) const MAX_SEGMENT_BYTES: u32 = 256 << 10;
/// Descriptors may overlap, so without this one request could move gigabytes.
const MAX_TRANSFER: u64 = MAX_SEGMENTS as u64 * MAX_SEGMENT_BYTES as u64;
/// 1 GiB.
pub(super) const MAX_ZEROED_SECTORS: u32 = 1 << 21;

pub(super) enum Request<'m> {
    Read {
        offset: u64,
        into: Buffers<'m>,
    },
    Write {
        offset: u64,
        from: Buffers<'m>,
    },
    Flush,
    /// Both discard and write-zeroes. `release` allows the host's space to be given back.
    Zero {
        range: Range<u64>,
        release: bool,
    },
}

/// How a request failed. The values are the status bytes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    IoError = 1,
    Unsupported = 2,
}

impl<'m> Request<'m> {
    /// Parses a chain from which the status byte has been taken.
    pub(super) fn parse(
        mut readable: Buffers<'m>,
        writable: Buffers<'m>,
        disk_size: u64,
    ) -> Result<Self, Refusal> {
        let (kind, sector) = read_header(&mut readable).ok_or(Refusal::IoError)?;
        let transfer = |data: &Buffers| match byte_range(sector, data.len(), disk_size) {
            Some(range) if data.len() <= MAX_TRANSFER => Ok(range.start),
            _ => Err(Refusal::IoError),
        };
        match kind {
            VIRTIO_BLK_T_IN => Ok(Self::Read { offset: transfer(&writable)?, into: writable }),
            VIRTIO_BLK_T_OUT => Ok(Self::Write { offset: transfer(&readable)?, from: readable }),
            VIRTIO_BLK_T_FLUSH => Ok(Self::Flush),
            VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES => {
                let (sector, count, flags) = read_segment(readable).ok_or(Refusal::IoError)?;
                let release = match (kind, flags) {
                    (VIRTIO_BLK_T_DISCARD, 0) => true,
                    (VIRTIO_BLK_T_WRITE_ZEROES, 0) => false,
                    (VIRTIO_BLK_T_WRITE_ZEROES, VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP) => true,
                    _ => return Err(Refusal::Unsupported),
                };
                match byte_range(sector, u64::from(count).saturating_mul(SECTOR), disk_size) {
                    Some(range) if count <= MAX_ZEROED_SECTORS => Ok(Self::Zero { range, release }),
                    _ => Err(Refusal::IoError),
                }
            }
            _ => Err(Refusal::Unsupported),
        }
    }
}

/// Returns the type and the first sector.
fn read_header(readable: &mut Buffers) -> Option<(u32, u64)> {
    let header = readable.read_array::<16>()?;
    let mut fields = Fields(&header);
    let (kind, _reserved, sector) = (fields.u32()?, fields.u32()?, fields.u64()?);
    Some((kind, sector))
}

/// Returns the first sector, the count and the flags of the one segment that a request may have.
fn read_segment(mut readable: Buffers) -> Option<(u64, u32, u32)> {
    let segment = readable.read_array::<16>().filter(|_| readable.is_empty())?;
    let mut fields = Fields(&segment);
    Some((fields.u64()?, fields.u32()?, fields.u32()?))
}

fn byte_range(sector: u64, len: u64, disk_size: u64) -> Option<Range<u64>> {
    let start = sector.checked_mul(SECTOR)?;
    let end = start.checked_add(len)?;
    (len.is_multiple_of(SECTOR) && end <= disk_size).then_some(start..end)
}
