//! A microVM monitor for x86-64 Linux guests that runs inside your process.
//!
//! A [`Vm`] boots a kernel directly, with a serial console and virtio devices, and can be saved
//! and restored any number of times. It is a few threads, each under a seccomp filter, and it takes
//! open files, never paths.
//! Whatever a guest does ends that VM at most: the library never exits the process.
//!
//! ```no_run
//! use std::fs::File;
//! use std::io::Read;
//! use std::os::unix::net::UnixStream;
//!
//! use caged_vmm::{Disk, Vm};
//!
//! let (mut host, guest) = UnixStream::pair()?;
//! let vm = Vm::builder(File::open("vmlinux")?)
//!     .vcpus(2)
//!     .memory_mib(512)
//!     .initramfs(File::open("initramfs.cpio")?)
//!     .disk(Disk::read_only(File::open("root.erofs")?)?)
//!     .vsock_accept(1024, guest)
//!     .boot()?;
//!
//! let mut report = String::new();
//! host.read_to_string(&mut report)?;
//! println!("{report}\n{}", vm.wait());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library's only process-wide state is an empty handler for the signal `SIGRTMIN + 4`.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod attachments;
mod boot;
mod builder;
mod bus;
mod console;
mod control;
mod disk;
mod error;
mod exit;
mod host;
mod layout;
mod machine;
mod mapping;
mod probe;
mod ram;
mod restorer;
mod seccomp;
mod signals;
mod snapshot;
mod threads;
mod vcpu;
mod vm;

pub use boot::check_kernel;
pub use builder::{DEFAULT_KERNEL_ARGS, VmBuilder};
pub use disk::Disk;
pub use error::Error;
pub use exit::Exit;
pub use host::Host;
pub use probe::{KvmUnavailable, probe};
pub use restorer::VmRestorer;
pub use snapshot::{Save, check_snapshot, merge_snapshots};
pub use vm::Vm;
