//! What one more warm microVM sandbox, of the default size, costs the host in memory.

use anyhow::{Result, ensure};
use caged::{Isolation, Sandbox};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Options;
use crate::engine::Host;
use crate::memory::sum_kib;
use crate::report::Report;

const SANDBOXES: u32 = 50;

/// A name, and the file and field in which the kernel counts it. KVM's tables belong to no process.
const PARTS: [(&str, &str, &str); 3] = [
    ("PSS", "/proc/self/smaps_rollup", "Pss:"),
    ("page tables", "/proc/self/status", "VmPTE:"),
    ("KVM's page tables", "/proc/meminfo", "SecPageTables:"),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    // As the server does. Each sandbox holds some tens of descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let (host, kernel) = (Host::new()?, options.kernel()?);
    let start = || -> Result<Sandbox> {
        let builder = host.engine.sandbox().isolation(Isolation::Vm).kernel(&kernel);
        let sandbox = host.runtime.block_on(builder.create())?;
        let output = host.runtime.block_on(sandbox.command("echo").arg("hi").output())?;
        ensure!(output.stdout == b"hi\n", "echo went wrong");
        Ok(sandbox)
    };
    // This makes the template. Its pages are counted below, as the sandboxes map them.
    host.runtime.block_on(start()?.destroy())?;

    let before = measure()?;
    let sandboxes = (0..SANDBOXES).map(|_| start()).collect::<Result<Vec<_>>>()?;
    let each = (measure()?.into_iter().zip(before))
        .map(|(after, before)| after.saturating_sub(before) as f64 / 1024.0 / f64::from(SANDBOXES));
    let mut total = 0.0;
    for ((name, ..), mib) in PARTS.into_iter().zip(each) {
        report.add_figure(format!("MiB for each of {SANDBOXES} warm sandboxes, {name}"), mib);
        total += mib;
    }
    report.add_figure(format!("MiB for each of {SANDBOXES} warm sandboxes, in all"), total);
    Ok(sandboxes.iter().try_for_each(|it| host.runtime.block_on(it.destroy()).map(drop))?)
}

fn measure() -> Result<Vec<u64>> {
    PARTS.into_iter().map(|(_, path, field)| sum_kib(path, &[field])).collect()
}
