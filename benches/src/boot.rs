//! Boot to init. Every monitor gets the same guest, and the same byte on its console ends the run.

use anyhow::Result;
use caged_vmm::DEFAULT_KERNEL_ARGS;

use crate::Options;
use crate::monitors::{self, Guest, Qemu, Start};
use crate::race::{Contender, race};
use crate::report::Report;

/// Only what it takes to have a console, and an end after a panic.
const PLAIN_KERNEL_ARGS: &str = "console=ttyS0 quiet reboot=k panic=-1";

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let mut guest = Guest::idler(options)?;
    let monitors = monitors::all(options, report)?;
    let qemu = (!options.no_qemu).then(Qemu::new).transpose()?;
    if qemu.is_none() {
        report.leave_out("QEMU, as asked");
    }

    for (title, start, args) in [
        ("Boot to init, from the order to boot", Start::Order, DEFAULT_KERNEL_ARGS),
        ("The same, with an untuned kernel command line", Start::Order, PLAIN_KERNEL_ARGS),
        ("Boot to init, from launch", Start::Launch, DEFAULT_KERNEL_ARGS),
    ] {
        guest.kernel_args = args;
        let guest = &guest;
        let mut contenders =
            monitors::contenders(&monitors, |it| Ok(move || Ok(it.boot(guest, start)?.0)))?;
        // QEMU has no state in which it is configured but has not begun to build the VM.
        if let (Some(peer), Start::Launch) = (&qemu, start) {
            contenders.push(Contender::new(peer.label(), move || peer.boot(guest)));
        }
        report.add(title, race(contenders, options.runs)?);
    }
    Ok(())
}
