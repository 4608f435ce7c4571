//! vsock and network interfaces.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::check;

/// Connects to a vsock port of the host.
pub fn connect_to_host(port: u32) -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = libc::sockaddr_vm {
        svm_family: AddressFamily::VSOCK.as_raw(),
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: libc::VMADDR_CID_HOST,
        svm_zero: [0; 4],
    };
    let len = size_of_val(&address).try_into().map_err(io::Error::other)?;
    // SAFETY: `address` is readable for `len` bytes.
    check(unsafe { libc::connect(socket.as_raw_fd(), (&raw const address).cast(), len) })?;
    Ok(socket)
}

/// Configures network interfaces, by the calls that `ifconfig` and `route` use.
pub struct Interfaces(OwnedFd);

impl Interfaces {
    pub fn open() -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?))
    }

    pub fn raise(&self, name: &str) -> io::Result<()> {
        const IFF_UP: libc::c_short = 1;
        self.set(name, libc::SIOCSIFFLAGS, |request| request.ifr_ifru.ifru_flags = IFF_UP)
    }

    pub fn set_mtu(&self, name: &str, mtu: u16) -> io::Result<()> {
        self.set(name, libc::SIOCSIFMTU, |request| request.ifr_ifru.ifru_mtu = mtu.into())
    }

    pub fn set_address(&self, name: &str, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
        self.set(name, libc::SIOCSIFADDR, |request| {
            request.ifr_ifru.ifru_addr = sockaddr(address)
        })?;
        self.set(name, libc::SIOCSIFNETMASK, |request| request.ifr_ifru.ifru_addr = sockaddr(mask))
    }

    pub fn add_default_route(&self, gateway: Ipv4Addr) -> io::Result<()> {
        // SAFETY: all zeroes is a valid `rtentry`.
        let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
        route.rt_dst = sockaddr(Ipv4Addr::UNSPECIFIED);
        route.rt_genmask = sockaddr(Ipv4Addr::UNSPECIFIED);
        route.rt_gateway = sockaddr(gateway);
        route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
        // SAFETY: this request reads one `rtentry`, whose only pointer is null.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCADDRT, &route) }).map(drop)
    }

    fn set(
        &self,
        name: &str,
        call: libc::Ioctl,
        fill: impl FnOnce(&mut libc::ifreq),
    ) -> io::Result<()> {
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request
            .ifr_name
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(to, byte)| *to = byte.cast_signed());
        fill(&mut request);
        // SAFETY: every caller names a request that reads one `ifreq` and follows no pointer in it.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), call, &request) }).map(drop)
    }
}

/// A `sockaddr_in` with port 0.
fn sockaddr(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(u8::cast_signed));
    libc::sockaddr { sa_family: AddressFamily::INET.as_raw(), sa_data }
}
