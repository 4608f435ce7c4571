//! The static programs that Caged embeds, so that it needs no files beside it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;

/// PID 1 of every sandbox.
pub static AGENT: &[u8] = include_bytes!(concat!(env!("PROGRAMS"), "/caged-agent"));

/// The program that builds a container's namespaces, or a jail's.
pub static LAUNCHER: &[u8] = include_bytes!(concat!(env!("PROGRAMS"), "/caged-launcher"));

/// The program that runs a microVM in a jail.
pub static MONITOR: &[u8] = include_bytes!(concat!(env!("PROGRAMS"), "/caged-monitor"));

/// A file in memory that is made on first use, and that nobody can change: not even a container
/// that reaches it through `/proc`.
pub struct SealedFile {
    name: &'static str,
    file: OnceLock<File>,
}

impl SealedFile {
    /// `name` is what `/proc` shows.
    pub const fn new(name: &'static str) -> Self {
        Self { name, file: OnceLock::new() }
    }

    /// Returns the file, filling it with `contents` the first time.
    pub fn get<C: AsRef<[u8]>>(&self, contents: impl FnOnce() -> C) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(match memfd_create(self.name, flags | MemfdFlags::EXEC) {
            // Before Linux 6.3 the flag is unknown, and every such file is executable.
            Err(Errno::INVAL) => memfd_create(self.name, flags),
            result => result,
        }?);
        file.write_all(contents().as_ref())?;
        let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
        fcntl_add_seals(&file, seals)?;
        Ok(self.file.get_or_init(|| file))
    }
}
