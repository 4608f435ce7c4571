//! Takes a sandbox from its settings to a guest that is ready.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use caged_protocol::{Report, Request, VERSION};

use super::lifecycle::{Lifecycle, Resources};
use super::uplink::Uplink;
use super::{Sandbox, SandboxBuilder};
use crate::engine::State;
use crate::error::{Error, Result};
use crate::guest::{Failure, Link, Reports};
use crate::machine::{ContainerMachine, ContainerPlan, Machine, VmMachine, VmPlan};
use crate::record::Log;
use crate::record::entry::{self, Entry};
use crate::util::{blocking, new_id};
use crate::{Isolation, Source, network};

/// How long each phase of a sandbox's start took. Building a kernel or an image is not counted.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StartTimes {
    /// Making the disk and the machine, until the vCPUs or the container's launcher run.
    pub allocate: Duration,
    /// Booting the kernel, or building the container, until the agent speaks.
    pub kernel: Duration,
    /// Mounting a microVM's root file system.
    pub rootfs: Duration,
    /// Applying the settings, starting the recorder and opening the session.
    pub ready: Duration,
}

/// A machine that runs, and whose agent has not spoken yet.
struct Launched {
    resources: Resources,
    settings: entry::Settings,
    uplink: Uplink,
    began: Instant,
}

enum Plan {
    Vm(VmPlan),
    Container(ContainerPlan),
}

/// Times one phase after another.
struct Stopwatch(Instant);

impl Stopwatch {
    fn lap(&mut self) -> Duration {
        let began = std::mem::replace(&mut self.0, Instant::now());
        self.0 - began
    }
}

pub async fn start(builder: SandboxBuilder) -> Result<Sandbox> {
    let id = new_id("cage")?;
    let (link, mut reports, socket) = Link::open()?;
    let Launched { mut resources, settings, uplink, began } = {
        let (engine, builder, id, link) =
            (&builder.engine, builder.clone(), id.clone(), Arc::clone(&link));
        engine.with_state(move |state| launch(state, &builder, &id, socket, link)).await?
    };
    let mut stopwatch = Stopwatch(began);
    let mut times = StartTimes { allocate: stopwatch.lap(), ..StartTimes::default() };

    let hostname = builder.name.as_deref().unwrap_or(&id).replace('_', "-");
    let greeting = async {
        expect(&mut reports, &Report::Hello { version: VERSION }).await?;
        times.kernel = stopwatch.lap();
        expect(&mut reports, &Report::Mounted).await?;
        times.rootfs = stopwatch.lap();
        let configure = Request::Configure(guest_settings(&builder, &hostname, &uplink));
        link.send(&configure).await.map_err(|_| Failure::HungUp)?;
        expect(&mut reports, &Report::Ready).await
    };
    let greeted = tokio::time::timeout(builder.start_timeout, greeting).await;
    if let Err(failure) = greeted.unwrap_or(Err(Failure::Unresponsive(builder.start_timeout))) {
        return blocking(move || {
            let (reason, console) = resources.explain(&failure);
            Err(Error::Boot { reason, console })
        })
        .await;
    }

    // Only now does the session exist, so a start that fails leaves none behind.
    let (isolation, notices) = (settings.isolation, settings.notices.clone());
    let record = Arc::clone(&builder.engine.0.record);
    let log = Arc::new(Log::begin(record, &id, builder.name.as_deref(), isolation)?);
    let state = entry::State::Running;
    log.push(Source::Host, &Entry::Lifecycle { state, settings: Some(settings) });
    if let Some(frames) = resources.machine.take_frames() {
        resources.egress = Some(uplink.start(&builder, hostname, frames, &log)?);
    }
    log.store().await?;
    let life = Lifecycle::begin(resources, link, reports, log, builder.watch);
    times.ready = stopwatch.lap();
    let SandboxBuilder { engine, env, workdir, size, .. } = builder;
    let disk_bytes = u64::from(size.disk_gib) << 30;
    Ok(Sandbox {
        engine,
        id,
        isolation,
        notices,
        start_times: times,
        env,
        workdir,
        disk_bytes,
        life,
    })
}

/// Does the blocking part. All that can be refused is, before anything is built or created.
fn launch(
    state: &State,
    builder: &SandboxBuilder,
    id: &str,
    socket: UnixStream,
    link: Arc<Link>,
) -> Result<Launched> {
    let size = builder.size;
    let kernel = builder.kernel.as_deref().map(VmPlan::open_kernel).transpose()?;
    let (isolation, fallback) = builder.isolation.resolve(caged_vmm::probe)?;
    let uplink = Uplink::new(builder, isolation)?;
    let image = || state.template(&builder.template);
    let (plan, image) = if isolation == Isolation::Vm {
        let image = image()?;
        (Plan::Vm(VmPlan::prepare(state, kernel, &image, size)?), image)
    } else if kernel.is_some() {
        let why = fallback.unwrap_or_else(|| "a container shares the host's kernel".into());
        return Err(Error::Invalid(format!("{why}; leave the kernel out, or use a microVM")));
    } else {
        let (plan, image) = ContainerPlan::prepare(state, uplink.interface.is_some(), image)?;
        (Plan::Container(plan), image)
    };

    let began = Instant::now();
    let folder = state.home.claim(id)?;
    let mut notices = Vec::from_iter(fallback.into_iter().chain(uplink.notice.clone()));
    let machine: Box<dyn Machine> = match plan {
        Plan::Vm(plan) => Box::new(VmMachine::start(plan, size, &folder, socket)?),
        Plan::Container(plan) => {
            let container = ContainerMachine::start(&plan, id, size, &folder, socket, link)?;
            notices.extend(container.notices());
            Box::new(container)
        }
    };
    let settings = entry::Settings {
        isolation,
        template: builder.template.clone(),
        image: image.id().to_owned(),
        cpus: size.cpus,
        memory_mb: size.memory_mib,
        disk_gb: size.disk_gib,
        mode: network::describe(&uplink.policy),
        notices,
    };
    // The first call reads files, which can happen while the guest boots.
    state.operator.roots();
    Ok(Launched { resources: Resources { machine, egress: None, folder }, settings, uplink, began })
}

fn guest_settings(
    builder: &SandboxBuilder,
    hostname: &str,
    uplink: &Uplink,
) -> caged_protocol::Settings {
    let anchored = |glob: &String| match glob.strip_prefix("./") {
        Some(rest) => format!("{}/{rest}", builder.workdir.to_string_lossy().trim_end_matches('/')),
        None if glob.starts_with('/') => glob.clone(),
        None => {
            glob.strip_prefix("~/").map_or(format!("**/{glob}"), |rest| format!("/root/{rest}"))
        }
    };
    caged_protocol::Settings {
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        hostname: hostname.to_owned(),
        interface: uplink.interface,
        roots: builder.engine.0.operator.roots().to_vec(),
        workdir: builder.workdir.clone().into(),
        sensitive_paths: builder.sensitive_paths.iter().map(anchored).collect(),
        summarised_folders: builder.summarised_folders.clone(),
    }
}

async fn expect(reports: &mut Reports, expected: &Report) -> Result<(), Failure> {
    if reports.next().await? == *expected {
        return Ok(());
    }
    Err(Failure::Protocol(format!("something else than {expected:?}")))
}
