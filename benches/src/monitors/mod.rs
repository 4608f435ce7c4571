//! Our monitor and its peers, behind one interface, so that each suite treats them alike.

mod caged;
mod console;
mod firecracker;
mod guest;
mod order;
mod peer;
mod qemu;

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

pub use self::caged::Caged;
use self::firecracker::Firecracker;
pub use self::guest::Guest;
pub use self::order::Order;
pub use self::qemu::Qemu;
use crate::Options;
use crate::race::{Contender, Sample};
use crate::report::Report;

const PATIENCE: Duration = Duration::from_secs(600);

/// When the clock starts for a boot.
#[derive(Clone, Copy)]
pub enum Start {
    /// Before anything is done for the VM. For a peer, that includes starting its process.
    Launch,
    /// With the monitor running and configured, and only the order to boot left to give.
    Order,
}

/// What a snapshot holds of the guest's memory.
#[derive(Clone, Copy)]
pub enum Extent {
    Whole,
    /// Since the last snapshot.
    Changes,
}

pub trait Monitor {
    fn label(&self) -> String;

    /// Times a boot, up to the init's mark.
    fn boot(&self, guest: &Guest, start: Start) -> Result<(Sample, Box<dyn Machine>)>;

    /// Times a restore of the whole snapshot in `folder`, from the order to the guest's next mark.
    fn restore(&self, guest: &Guest, folder: &Path) -> Result<Sample>;
}

/// A running guest. Dropping it ends it.
pub trait Machine {
    fn connect(&self, port: u32) -> Result<UnixStream>;

    /// Pauses the guest, saves it into the empty `folder`, syncs that, and lets the guest go on.
    /// Returns the time that counts.
    fn snapshot(&self, extent: Extent, folder: &Path) -> Result<Sample>;
}

/// Caged, and then its peers.
pub fn all(options: &Options, report: &mut Report) -> Result<Vec<Box<dyn Monitor>>> {
    let mut monitors = peers(options, report)?;
    monitors.insert(0, Box::new(Caged));
    Ok(monitors)
}

pub fn peers(options: &Options, report: &mut Report) -> Result<Vec<Box<dyn Monitor>>> {
    let Some(binary) = &options.firecracker else {
        report.leave_out("Firecracker, because no --firecracker was given");
        return Ok(Vec::new());
    };
    Ok(Firecracker::variants(binary)?.into_iter().map(|peer| Box::new(peer) as _).collect())
}

/// Makes a contender of each monitor. `prepare` does what is needed once, and returns a run.
pub fn contenders<'a, Run: FnMut() -> Result<Sample> + 'a>(
    monitors: &'a [Box<dyn Monitor>],
    prepare: impl Fn(&'a dyn Monitor) -> Result<Run>,
) -> Result<Vec<Contender<'a>>> {
    monitors.iter().map(|it| Ok(Contender::new(it.label(), prepare(it.as_ref())?))).collect()
}
