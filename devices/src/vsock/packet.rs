//! The header of a vsock packet.

use crate::Buffers;
use crate::fields::Fields;

pub(super) const HOST_CID: u64 = 2;
/// The same in every VM: these addresses never meet.
pub(super) const GUEST_CID: u64 = 3;

pub(super) const HEADER_LEN: usize = 44;
pub(super) const TYPE_STREAM: u16 = 1;

/// The values of [`Header::op`].
pub(super) mod op {
    pub const REQUEST: u16 = 1;
    pub const RESPONSE: u16 = 2;
    pub const RST: u16 = 3;
    pub const SHUTDOWN: u16 = 4;
    pub const RW: u16 = 5;
    pub const CREDIT_UPDATE: u16 = 6;
    pub const CREDIT_REQUEST: u16 = 7;
}

/// The flags of a shutdown, which say what its sender will no longer do.
pub(super) mod shutdown {
    pub const RECEIVE: u32 = 1;
    pub const SEND: u32 = 2;
}

/// `struct virtio_vsock_hdr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) src_cid: u64,
    pub(super) dst_cid: u64,
    pub(super) src_port: u32,
    pub(super) dst_port: u32,
    pub(super) len: u32,
    pub(super) kind: u16,
    pub(super) op: u16,
    pub(super) flags: u32,
    pub(super) buf_alloc: u32,
    pub(super) fwd_cnt: u32,
}

impl Header {
    pub(super) fn read(from: &mut Buffers) -> Option<Self> {
        Self::decode(&from.read_array::<HEADER_LEN>()?)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        Some(Self {
            src_cid: fields.u64()?,
            dst_cid: fields.u64()?,
            src_port: fields.u32()?,
            dst_port: fields.u32()?,
            len: fields.u32()?,
            kind: fields.u16()?,
            op: fields.u16()?,
            flags: fields.u32()?,
            buf_alloc: fields.u32()?,
            fwd_cnt: fields.u32()?,
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [
            &self.src_cid.to_le_bytes()[..],
            &self.dst_cid.to_le_bytes(),
            &self.src_port.to_le_bytes(),
            &self.dst_port.to_le_bytes(),
            &self.len.to_le_bytes(),
            &self.kind.to_le_bytes(),
            &self.op.to_le_bytes(),
            &self.flags.to_le_bytes(),
            &self.buf_alloc.to_le_bytes(),
            &self.fwd_cnt.to_le_bytes(),
        ]
        .concat()
    }

    /// The reset that answers this packet when it belongs to no connection.
    pub(super) fn refusal(&self) -> Self {
        Self {
            src_cid: self.dst_cid,
            dst_cid: self.src_cid,
            src_port: self.dst_port,
            dst_port: self.src_port,
            kind: self.kind,
            op: op::RST,
            ..Self::default()
        }
    }
}
