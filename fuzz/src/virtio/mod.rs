//! Each device, through its registers and its virtqueues.

mod driver;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::time::Duration;

use arbitrary::Arbitrary;
use caged_devices::balloon::Balloon;
use caged_devices::block::{Block, Disk};
use caged_devices::entropy::Entropy;
use caged_devices::fs::{Daemon, SharedFolder};
use caged_devices::net::Net;
use caged_devices::vsock::Vsock;
use caged_devices::{Device, Memory};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use vm_memory::GuestAddress;

use self::driver::{Driver, Mischief};
use crate::words::Few;
use crate::{Number, each, file_with};

#[derive(Arbitrary)]
enum Step<'a, Own> {
    /// What only this device has.
    Own(Own),
    Offer {
        queue: u8,
        content: Option<Few<'a, 255>>,
        room: Option<u16>,
    },
    Mischief(Mischief),
}

fn drive<'a, Own: Arbitrary<'a>>(
    device: impl Device,
    input: &'a [u8],
    mut own: impl FnMut(&mut Driver, Own),
) {
    let mut driver = Driver::new(device);
    for step in each(input) {
        match step {
            Step::Own(step) => own(&mut driver, step),
            Step::Offer { queue, content, room } => {
                driver.offer(queue, content.map(|it| it.0).as_slice(), room.as_slice());
            }
            Step::Mischief(mischief) => driver.misbehave(&mischief),
        }
        driver.serve();
        if driver.has_faulted {
            return;
        }
    }
}

#[derive(Arbitrary)]
struct BlockRequest {
    kind: Number,
    sector: Number,
    payload: Payload,
}

#[derive(Arbitrary)]
enum Payload {
    None,
    Out {
        sectors: u8,
    },
    In {
        sectors: u8,
    },
    /// What a discard names.
    Range {
        sector: Number,
        sectors: Number,
        flags: Number,
    },
}

/// A layered disk, which must open again afterwards.
pub fn block(input: &[u8]) {
    let (base, live) = (file_with(&[7; 8192]), file_with(&[]));
    base.set_len(40 << 20).unwrap();
    let open = || Disk::layered(base.try_clone().unwrap(), Vec::new(), live.try_clone().unwrap());
    drive(Block::new(open().unwrap()), input, |driver, BlockRequest { kind, sector, payload }| {
        let header = [kind.get().into(), sector.wide()].map(u64::to_le_bytes).concat();
        let len = |sectors: u8| u16::from(sectors % 32) * 512;
        match payload {
            Payload::None => driver.offer(0, &[&header], &[1]),
            Payload::Out { sectors } => {
                driver.offer(0, &[&header, &vec![sectors; len(sectors).into()]], &[1]);
            }
            Payload::In { sectors } => driver.offer(0, &[&header], &[len(sectors), 1]),
            Payload::Range { sector, sectors, flags } => {
                let rest = [sectors, flags].map(|it| it.get().to_le_bytes()).concat();
                driver.offer(0, &[&header, &sector.wide().to_le_bytes(), &rest], &[1]);
            }
        }
    });
    open().unwrap();
}

#[derive(Arbitrary)]
enum Wire {
    ToGuest { len: u16 },
    FromGuest { len: u16 },
    Drain,
}

/// The network card, which must pass on no frame over its MTU.
pub fn net(input: &[u8]) {
    const MTU: u16 = 9000;
    const HEADERS: usize = 12 + 14;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
    let (wire, mut buffer) = (UnixDatagram::from(ours), vec![0; 1 << 16]);
    drive(Net::new(theirs, MTU), input, |driver, step| match step {
        Wire::ToGuest { len } => drop(wire.send(&buffer[..usize::from(len).max(1)])),
        Wire::FromGuest { len } => driver.offer(1, &[&[0; 12], &buffer[..len.into()]], &[]),
        Wire::Drain => {
            while let Ok(len @ 1..) = wire.recv(&mut buffer) {
                assert!(len <= usize::from(MTU) + HEADERS);
            }
        }
    });
}

#[derive(Arbitrary)]
enum Talk {
    Packet { ports: [Number; 2], op: u8, fields: [Number; 3], len: Number, carried: u16 },
    Dial { port: Number },
    Write { stream: u8, len: u16 },
    Read { stream: u8 },
    Shut { stream: u8, writing: bool },
}

/// Vsock, with connections from both sides.
pub fn vsock(input: &[u8]) {
    let (mut streams, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    let open = |streams: &mut Vec<_>| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        streams.push(ours);
        theirs
    };
    let (device, dialler) = Vsock::new(BTreeMap::from([(1, open(&mut streams))]));
    drive(device, input, |driver, step| {
        let pick = |number: u8| &streams[usize::from(number) % streams.len()];
        match step {
            Talk::Packet { ports, op, fields, len, carried } => {
                let words =
                    |all: &[Number]| all.iter().flat_map(|it| it.get().to_le_bytes()).collect();
                let cids = [3, 2].map(u64::to_le_bytes).concat();
                let header =
                    [cids, words(&ports), words(&[len]), vec![1, 0, op % 9, 0], words(&fields)];
                driver.offer(1, &[&header.concat(), &buffer[..carried.into()]], &[]);
            }
            Talk::Dial { port } if streams.len() < 16 => {
                dialler.dial(port.get(), open(&mut streams))
            }
            Talk::Dial { .. } => {}
            Talk::Write { stream, len } => drop(pick(stream).write(&buffer[..len.into()])),
            Talk::Read { stream } => drop(pick(stream).read(&mut buffer)),
            Talk::Shut { stream, writing } => {
                drop(pick(stream).shutdown(if writing { Shutdown::Write } else { Shutdown::Read }));
            }
        }
    });
}

/// The devices that parse no requests: the balloon, entropy, and a folder, whose daemon does.
pub fn small_devices(input: &[u8]) {
    let release = |block: std::ops::Range<usize>| assert!(block.len() <= 1 << 20);
    drive(Balloon::new(release), input, |_, (): ()| {});
    drive(Entropy, input, |_, (): ()| {});
    let (daemon, _its_socket) = deaf_daemon();
    drive(SharedFolder::new("tag".into(), daemon), input, |_, (): ()| {});
}

/// A `virtiofsd` that offers every feature, and then reads nothing.
fn deaf_daemon() -> (Daemon, UnixStream) {
    let (mut theirs, ours) = UnixStream::pair().unwrap();
    let (get_features, is_reply, len) = (1, 5, 8);
    let reply = [get_features, is_reply, len, u32::MAX, u32::MAX].map(u32::to_le_bytes);
    theirs.write_all(reply.as_flattened()).unwrap();
    let memory = Memory::from_ranges(&[(GuestAddress(0), 4096)]).unwrap();
    (Daemon::greet(ours, &memory, &file_with(&[]), Duration::MAX).unwrap(), theirs)
}
