//! What runs a guest: a microVM or a container, behind one trait.

mod container;
mod disk;
mod jail;
mod memory;
mod monitor;
mod template;
mod virtiofs;
mod vm;

use std::os::fd::OwnedFd;
use std::time::Duration;

pub use self::container::{ContainerMachine, ContainerPlan, unenforced_notice};
pub use self::disk::{Layers, blank as blank_disk};
pub use self::jail::{Cell, Jailed};
pub use self::memory::check_restorable;
pub use self::template::Template;
pub use self::virtiofs::{find as find_virtiofsd, tag as mount_tag};
pub use self::vm::{VmMachine, VmPlan, open_kernel};
use crate::error::Result;

/// How much of a console an `error` event keeps.
const CONSOLE_LINES: usize = 50;
const CONSOLE_BYTES: usize = 8 << 10;

/// A running guest, whose agent talks on the socket that it was started with. Every call blocks.
pub trait Machine: Send + Sync {
    /// Takes the host's end of the guest's Ethernet link, once its agent has spoken.
    fn take_frames(&mut self) -> Option<OwnedFd>;

    /// Stops all of the workload's processes from running.
    fn pause(&self) -> Result<()>;

    fn resume(&self) -> Result<()>;

    /// The microVM, if it is one. Only that can be saved whole.
    fn as_vm(&self) -> Option<&VmMachine> {
        None
    }

    /// Explains a guest that has hung up, after waiting up to `patience` for it to end.
    fn post_mortem(&self, patience: Duration) -> PostMortem;

    /// Counts the out-of-memory kills that only the host can see.
    fn oom_counter(&self) -> OomCounter;

    /// Ends the guest without its help.
    fn stop(&self, keep_disk: bool);
}

pub type OomCounter = Box<dyn Fn() -> u64 + Send + Sync>;

pub struct PostMortem {
    /// Why the guest ended, if it has and the machine knows.
    pub cause: Option<String>,
    /// The console's last lines.
    pub console: String,
}

fn last_lines(console: &str) -> String {
    let tail = &console[console.ceil_char_boundary(console.len().saturating_sub(CONSOLE_BYTES))..];
    let lines: Vec<_> = tail.lines().collect();
    lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n")
}
