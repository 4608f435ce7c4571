//! What recording costs: the same work in a sandbox, and in the same isolation with no agent.

mod bare;

use anyhow::{Context, Result, ensure};
use caged::Isolation;
use caged_images::{Cache, Image};

use crate::Options;
use crate::engine::Host;
use crate::race::{Contender, race, timed};
use crate::report::Report;

const MEMORY_MIB: u32 = 512;
const COMPILER_IMAGE: &str = "bench-compiler";

/// Runs a script to its end, and fails if that does.
type Shell<'a> = Box<dyn FnMut(&str) -> Result<()> + 'a>;

/// Scripts, of which only `work` is timed.
struct Workload {
    title: &'static str,
    template: &'static str,
    set_up: &'static str,
    work: &'static str,
    /// It fails if the work left nothing.
    clean_up: &'static str,
}

const WORKLOADS: [Workload; 2] = [
    Workload {
        title: "npm install",
        template: "node-20",
        set_up: include_str!("../../../workloads/packages.sh"),
        work: "npm install --offline --no-audit --no-fund --no-update-notifier",
        clean_up: "rm -r node_modules/p40/lib/m24.js node_modules package-lock.json /root/.npm",
    },
    Workload {
        title: "A C build",
        template: COMPILER_IMAGE,
        set_up: include_str!("../../../workloads/sources.sh"),
        work: "make",
        clean_up: "rm unit0 *.o",
    },
];

/// Returns the image of each workload.
pub fn build_images() -> Result<[Image; 2]> {
    let cache = Cache::new(caged_images::default_cache_dir().context("set CAGED_CACHE or HOME")?);
    Ok([
        cache.image(WORKLOADS[0].template, &|_| {})?,
        cache.template_with(COMPILER_IMAGE, &["gcc", "libc6-dev", "make"], &|_| {})?,
    ])
}

pub fn run(isolation: Isolation, options: &Options, report: &mut Report) -> Result<()> {
    let host = Host::new()?;
    for (workload, image) in WORKLOADS.iter().zip(build_images()?) {
        let builder = host.engine.sandbox().isolation(isolation).template(workload.template);
        let (builder, bare) = match isolation {
            // The bare guest boots cold too, so their memory is alike.
            Isolation::Vm => (
                builder.kernel(options.kernel()?).cpus(1).cold_boot(true),
                bare::vm(options, &image)?,
            ),
            _ => (builder, bare::container(&image)?),
        };
        let sandbox = host.runtime.block_on(builder.memory_mib(MEMORY_MIB).create())?;
        let recorded: Shell = Box::new(|script| {
            let output =
                host.runtime.block_on(sandbox.command("sh").args(["-c", script]).output())?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        });
        let contenders = vec![
            workload.contender(format!("Caged {isolation}"), recorded)?,
            workload.contender("No recorder".into(), bare)?,
        ];
        report.add(format!("Recording: {}", workload.title), race(contenders, options.runs)?);
        host.runtime.block_on(sandbox.destroy())?;
    }
    Ok(())
}

impl Workload {
    fn contender<'a>(&'a self, name: String, mut shell: Shell<'a>) -> Result<Contender<'a>> {
        shell("mkdir -p /workspace")?;
        let mut run = move |script| shell(&format!("export HOME=/root; cd /workspace\n{script}"));
        run(self.set_up)?;
        Ok(Contender::new(name, move || {
            let sample = timed(|| run(self.work))?;
            run(self.clean_up).map(|()| sample)
        }))
    }
}
