//! Packs and unpacks the sandbox's files, in a child that is not confined: it reads the overlay's
//! layers, which no workload may.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::RawFd;

use caged_archive::Overlay;
use caged_protocol::Settings;

use super::Context;
use crate::{boot, identity, roots};

/// These are the sandbox's own, whatever an archive says.
const KEPT: [&str; 2] = ["etc/hostname", "etc/resolv.conf"];

/// The agent's descriptors for the parts of its root, which no path leads to.
#[derive(Clone, Copy)]
pub struct Layers {
    pub image: RawFd,
    pub upper: RawFd,
    /// overlayfs's index, which only a microVM has.
    pub links: Option<RawFd>,
}

impl Layers {
    /// A child has none of the agent's descriptors, but is in its procfs.
    fn open(self) -> io::Result<Overlay> {
        let open = |fd| File::open(format!("1/fd/{fd}"));
        Ok(Overlay {
            root: File::open("/")?,
            upper: open(self.upper)?,
            image: open(self.image)?,
            links: self.links.map(open).transpose()?,
        })
    }
}

pub fn pack(layers: Layers, stdout: File) -> io::Result<()> {
    let mut earlier = Vec::new();
    io::stdin().read_to_end(&mut earlier)?;
    let index = layers.open()?.pack(&earlier, &mapped_files()?, stdout)?;
    io::stderr().write_all(&index)
}

pub fn unpack(context: &Context) -> io::Result<()> {
    let unpacked = context.layers.open()?.unpack(io::stdin(), &KEPT);
    // What follows goes by paths, where the workload may have put links.
    context.confinement.enter()?;
    // One that failed may have changed some files all the same.
    unpacked.and(keep_identity(&context.settings))
}

fn keep_identity(settings: &Settings) -> io::Result<()> {
    let host = rustix::system::uname();
    let name = host.nodename().to_string_lossy();
    // An archive may have put anything in these places, and is restored all the same.
    let _ = identity::keep_name(&name);
    let _ = boot::keep_login_path();
    boot::keep_folders(settings);
    roots::add(&settings.roots)
}

/// The files that some process can write through shared memory.
fn mapped_files() -> io::Result<HashSet<Vec<u8>>> {
    let mut paths = HashSet::new();
    for entry in fs::read_dir(".")? {
        let process = entry?.path();
        if !process.as_os_str().as_encoded_bytes().last().is_some_and(u8::is_ascii_digit) {
            continue;
        }
        // A process may end meanwhile.
        let maps = fs::read(process.join("maps")).unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let mut halves = line.splitn(2, |&byte| byte == b'/');
            let access = halves.next().and_then(|fields| fields.split(|&byte| byte == b' ').nth(1));
            if let Some([_, b'w', _, b's']) = access {
                paths.extend(halves.next().map(<[u8]>::to_vec));
            }
        }
    }
    Ok(paths)
}
