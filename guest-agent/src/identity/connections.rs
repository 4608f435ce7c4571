//! Resets the TCP connections whose other end a restore has lost, through `sock_diag(7)`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

const LIST: u16 = 20;
const DESTROY: u16 = 21;
const REQUEST: u16 = 0x1;
const DUMP: u16 = 0x300;
const HEADER_LEN: usize = 16;
/// All but `TIME_WAIT`, `CLOSE` and `LISTEN`.
const CONNECTED: u32 = 0xfff & !(1 << 6 | 1 << 7 | 1 << 10);

/// `struct inet_diag_sockid`: two ports, two addresses of 16 bytes, an interface and a cookie.
type SocketId = [u8; 48];

pub fn reset_remote() -> io::Result<()> {
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        let (kind, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC);
        let diag = socket_with(AddressFamily::NETLINK, kind, flags, Some(netlink::SOCK_DIAG))?;
        for id in list(&diag, family)?.into_iter().filter(|id| is_remote(family, id)) {
            ask(&diag, DESTROY, REQUEST, family, id)?;
        }
    }
    Ok(())
}

fn list(diag: &OwnedFd, family: AddressFamily) -> io::Result<Vec<SocketId>> {
    ask(diag, LIST, REQUEST | DUMP, family, [0; 48])?;
    let (mut buffer, mut ids) = (vec![0; 32 << 10], Vec::new());
    loop {
        // The kernel has each part ready by the time that it is asked for.
        let (len, _) = recv(diag, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut rest = &buffer[..len];
        while let Some(&[l0, l1, l2, l3, k0, k1]) = rest.first_chunk() {
            let id = rest.get(HEADER_LEN + 4..).and_then(<[u8]>::first_chunk);
            let Some(&id) = id.filter(|_| u16::from_ne_bytes([k0, k1]) == LIST) else {
                return Ok(ids);
            };
            ids.push(id);
            let len = (u32::from_ne_bytes([l0, l1, l2, l3]) as usize).max(HEADER_LEN);
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Sends an `inet_diag_req_v2`.
fn ask(
    diag: &OwnedFd,
    kind: u16,
    flags: u16,
    family: AddressFamily,
    id: SocketId,
) -> io::Result<()> {
    const LEN: u32 = 72;
    const TCP: u8 = 6;
    let header = [&LEN.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]];
    let body = [&[family.as_raw().to_le_bytes()[0], TCP, 0, 0][..], &CONNECTED.to_ne_bytes(), &id];
    Ok(send(diag, &[header.concat(), body.concat()].concat(), SendFlags::empty()).map(drop)?)
}

/// Both ends of a connection within the guest were saved.
fn is_remote(family: AddressFamily, id: &SocketId) -> bool {
    let address = |at: usize| {
        let bytes: [u8; 16] = std::array::from_fn(|index| id[at + index]);
        match family {
            AddressFamily::INET => Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3]).into(),
            _ => IpAddr::V6(Ipv6Addr::from(bytes)).to_canonical(),
        }
    };
    let (own, peer) = (address(4), address(20));
    !peer.is_loopback() && peer != own
}
