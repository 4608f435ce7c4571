//! Saving a guest of 512 MiB, and restoring it.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::Options;
use crate::monitors::{self, Extent, Guest, Machine, Order, Start};
use crate::race::{Sample, race};
use crate::report::Report;

const MEMORY_MIB: u32 = 512;
const CHANGED_MIB: u32 = 8;
/// For the guest to go back to sleep after an answer.
const DOZE: Duration = Duration::from_millis(20);

pub fn run_restore(options: &Options, report: &mut Report) -> Result<()> {
    let (guest, monitors) = (&Guest::worker(options, MEMORY_MIB)?, monitors::all(options, report)?);
    let contenders = monitors::contenders(&monitors, |monitor| {
        let (machine, folder) = (monitor.boot(guest, Start::Order)?.1, tempfile::tempdir()?);
        // The guest sleeps in a read. A restore resets that connection, and it then writes the mark.
        let order = Order::give(&*machine, "await-reset", "")?;
        order.wait()?;
        thread::sleep(DOZE);
        machine.snapshot(Extent::Whole, folder.path())?;
        Ok(move || monitor.restore(guest, folder.path()))
    })?;
    report.add("Restore, to the guest's first output", race(contenders, options.runs)?);
    Ok(())
}

pub fn run_first(options: &Options, report: &mut Report) -> Result<()> {
    let (guest, monitors) = (&Guest::worker(options, MEMORY_MIB)?, monitors::all(options, report)?);
    for (title, mib) in [("First snapshot, idle", 0), ("First snapshot, 256 MiB touched", 256)] {
        let contenders = monitors::contenders(&monitors, |monitor| {
            Ok(move || touch_and_save(&*monitor.boot(guest, Start::Order)?.1, mib, Extent::Whole))
        })?;
        report.add(title, race(contenders, options.runs)?);
    }
    Ok(())
}

pub fn run_checkpoint(options: &Options, report: &mut Report) -> Result<()> {
    let (mut guest, monitors) =
        (Guest::worker(options, MEMORY_MIB)?, monitors::all(options, report)?);
    guest.tracks_changes = true;
    let contenders = monitors::contenders(&monitors, |monitor| {
        let machine = monitor.boot(&guest, Start::Order)?.1;
        touch_and_save(&*machine, CHANGED_MIB, Extent::Whole)?;
        Ok(move || touch_and_save(&*machine, CHANGED_MIB, Extent::Changes))
    })?;
    let title = format!("Pause for a checkpoint, {CHANGED_MIB} MiB changed");
    report.add(title, race(contenders, options.runs)?);
    Ok(())
}

/// Has the guest give every byte of `mib` a new value that is not zero, and times a snapshot.
fn touch_and_save(machine: &dyn Machine, mib: u32, extent: Extent) -> Result<Sample> {
    Order::give(machine, "touch", mib)?.wait()?;
    thread::sleep(DOZE);
    let folder = tempfile::tempdir()?;
    machine.snapshot(extent, folder.path())
}
