//! The packet tap: every frame in both directions, as a pcap file.

use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::Arc;
use std::time::SystemTime;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

use crate::Sink;

/// The guest decides how much there is to capture, and must not fill the host's disk.
const MAX_BYTES: usize = 4 << 30;

/// More than any frame, and the most that Wireshark accepts.
const SNAPSHOT_LEN: u32 = 262_144;

pub struct Capture {
    /// `None` once it has stopped.
    writer: Option<PcapWriter<BufWriter<File>>>,
    written: usize,
    sink: Arc<dyn Sink>,
}

impl Capture {
    pub fn new(file: File, sink: &Arc<dyn Sink>) -> io::Result<Self> {
        let header = PcapHeader { snaplen: SNAPSHOT_LEN, ..PcapHeader::default() };
        let mut writer =
            PcapWriter::with_header(BufWriter::new(file), header).map_err(io::Error::other)?;
        writer.flush().map_err(io::Error::other)?;
        Ok(Self { writer: Some(writer), written: 0, sink: Arc::clone(sink) })
    }

    pub fn write(&mut self, frame: &[u8]) {
        if let Err(error) = self.try_write(frame) {
            self.writer = None;
            self.sink.failed(&format!("the packet capture has stopped: {error}"));
        }
    }

    fn try_write(&mut self, frame: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let mut frame = frame.to_vec();
        if let Some((offset, sum)) = transport_checksum(&frame) {
            frame[offset..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        self.written +=
            writer.write_packet(&PcapPacket::new(now, frame.len().try_into()?, frame)?)?;
        // So that the file can be followed, and is whole after a crash.
        writer.flush()?;
        if self.written > MAX_BYTES { Err("it has reached 4 GiB".into()) } else { Ok(()) }
    }
}

/// Where a frame's checksum is, and what it would be on a wire. Both sides leave it unfinished.
fn transport_checksum(frame: &[u8]) -> Option<(usize, u16)> {
    let parsed = SlicedPacket::from_ethernet(frame).ok()?;
    let Some(NetSlice::Ipv4(ip)) = &parsed.net else { return None };
    let (source, destination) = (ip.header().source(), ip.header().destination());
    let start = ip.payload().payload.as_ptr().addr() - frame.as_ptr().addr();
    match parsed.transport? {
        TransportSlice::Tcp(tcp) => {
            Some((start + 16, tcp.calc_checksum_ipv4(source, destination).ok()?))
        }
        TransportSlice::Udp(udp) => {
            let sum = udp.to_header().calc_checksum_ipv4_raw(source, destination, udp.payload());
            Some((start + 6, sum.ok()?))
        }
        _ => None,
    }
}
