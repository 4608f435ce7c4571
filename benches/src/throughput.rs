//! Block and vsock I/O, timed by the host from the order to the answer.

use std::io::{Read, Write};

use anyhow::Result;

use crate::Options;
use crate::monitors::{self, Guest, Machine, Order, Start};
use crate::race::{Contender, Sample, race, timed};
use crate::report::Report;

/// A title, the worker's verb, and how many MiB or requests. The first fills the disk for the rest.
const WORKS: [(&str, &str, usize); 6] = [
    ("Block: 64 MiB overwritten in order", "write", 64),
    ("Block: 64 MiB read in order", "read", 64),
    ("Block: 500 random writes of 4 KiB", "random-write", 500),
    ("Block: 500 random reads of 4 KiB", "random-read", 500),
    ("Vsock: 16 MiB out of the guest", "send", 16),
    ("Vsock: 16 MiB into the guest", "receive", 16),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let monitors = monitors::all(options, report)?;
    let first_writes = monitors::contenders(&monitors, |monitor| {
        Ok(move || {
            let guest = Guest::worker(options, 128)?;
            work(&*monitor.boot(&guest, Start::Order)?.1, "write", 64)
        })
    })?;
    report.add("Block: 64 MiB written to a new disk", race(first_writes, options.runs)?);

    let mut machines = Vec::new();
    for monitor in monitors {
        // Firecracker writes to the disk's file, so each has its own.
        let guest = Guest::worker(options, 128)?;
        let machine = monitor.boot(&guest, Start::Order)?.1;
        machines.push((machine, monitor, guest));
    }
    for (title, verb, amount) in WORKS {
        let contenders = machines.iter().map(|(machine, monitor, _)| {
            Contender::new(monitor.label(), move || work(&**machine, verb, amount))
        });
        report.add(title, race(contenders.collect(), options.runs)?);
    }
    Ok(())
}

fn work(machine: &dyn Machine, verb: &str, amount: usize) -> Result<Sample> {
    let mut mib = vec![1; 1 << 20];
    timed(|| {
        let mut order = Order::give(machine, verb, amount)?;
        match verb {
            "send" => (0..amount).try_for_each(|_| order.0.read_exact(&mut mib))?,
            "receive" => {
                order.wait()?;
                (0..amount).try_for_each(|_| order.0.write_all(&mib))?;
            }
            _ => {}
        }
        order.wait()
    })
}
