//! Takes a sandbox from its disk to a guest that is ready.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use caged_images::Image;
use caged_protocol::{Report, Request, VERSION};

use super::run::{Booted, Resources, Run};
use super::uplink::Uplink;
use super::warden::Warden;
use super::{Sandbox, SandboxInfo, SandboxState, Size, Spec, budget};
use crate::cost::Purse;
use crate::engine::Reservation;
use crate::error::{Error, Result};
use crate::guest::{Changes, Failure, Link, Reports, Watch};
use crate::machine::{ContainerMachine, ContainerPlan, Machine, VmMachine, VmPlan};
use crate::network::Tls;
use crate::operator::Operator;
use crate::progress::Reporter;
use crate::record::entry::{self, Entry};
use crate::record::{Log, Opening, Standing};
use crate::trust::Judge;
use crate::util::{blocking, lock};
use crate::{Isolation, Money, Source, network};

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

/// What one boot takes, beside the sandbox.
pub struct Boot {
    pub operator: Operator,
    pub memory: Reservation,
    pub image: Image,
    pub progress: Reporter,
    pub pcap: Option<PathBuf>,
    pub first: bool,
}

/// A machine that runs, and whose agent has not spoken yet.
struct Launched {
    resources: Resources,
    settings: caged_protocol::Settings,
    uplink: Uplink,
    log: Arc<Log>,
    warden: Arc<Warden>,
    tls: Tls,
    began: Instant,
}

/// Times one phase after another.
struct Stopwatch(Instant);

impl Stopwatch {
    fn lap(&mut self) -> Duration {
        let began = std::mem::replace(&mut self.0, Instant::now());
        self.0 - began
    }
}

/// Boots the sandbox and opens a session. The caller has the turn, and sets the state.
pub async fn boot(sandbox: &Sandbox, boot: Boot) -> Result<Arc<Run>> {
    let (spec, is_first) = (sandbox.spec(), boot.first);
    let (link, mut reports, socket) = Link::open()?;
    let Launched { mut resources, settings, uplink, log, warden, tls, began } = {
        let (sandbox, link) = (sandbox.clone(), Arc::clone(&link));
        blocking(move || launch(&sandbox, boot, socket, link)).await?
    };
    let mut stopwatch = Stopwatch(began);
    let mut times = StartTimes { allocate: stopwatch.lap(), ..StartTimes::default() };

    let (hostname, sensitive) = (settings.hostname.clone(), settings.sensitive_paths.clone());
    let greeting = async {
        expect(&mut reports, &Report::Hello { version: VERSION }).await?;
        times.kernel = stopwatch.lap();
        expect(&mut reports, &Report::Mounted).await?;
        times.rootfs = stopwatch.lap();
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let configure = Request::Configure(caged_protocol::Settings { time, ..settings });
        link.send(&configure).await.map_err(|_| Failure::HungUp)?;
        expect(&mut reports, &Report::Ready).await
    };
    let greeted = tokio::time::timeout(spec.start_timeout, greeting).await;
    if let Err(failure) = greeted.unwrap_or(Err(Failure::Unresponsive(spec.start_timeout))) {
        return blocking(move || {
            let (reason, console) = resources.explain(&failure);
            Err(Error::Boot { reason, console })
        })
        .await;
    }

    // Only now does the session exist, so a start that fails leaves none behind.
    let info = sandbox.info();
    let (state, settings) = (SandboxState::Running, Some(describe(&info, &uplink)));
    log.push(Source::Host, &Entry::Lifecycle { state, settings, reason: None });
    if let Some(frames) = resources.machine.take_frames() {
        resources.egress =
            Some(uplink.start(&resources.operator, hostname, frames, &log, &warden, tls)?);
    }
    log.store_blocking()?;
    times.ready = stopwatch.lap();

    let watch = Watch {
        silence: spec.heartbeat_timeout,
        record_mib: spec.record_mib,
        memory_mib: info.memory_mib,
        disk_gib: (info.isolation == Isolation::Vm).then_some(info.disk_gib),
    };
    let changes =
        Arc::new(Changes::new(info.workspace().to_owned(), sensitive, spec.summarised_folders));
    if !is_first {
        // The trust score needs what they declare, and this session has not seen them written.
        for folder in [info.workspace(), &info.workdir] {
            let manifests = caged_trust::MANIFESTS.map(|name| folder.join(name));
            manifests.iter().for_each(|path| changes.add(&path.to_string_lossy(), None));
        }
    }
    let booted =
        Booted { resources, link, reports, log, warden, changes, watch, start_times: times };
    let run = Run::begin(booted, Arc::clone(&sandbox.0.ledger));
    *lock(&sandbox.0.run) = Some(Arc::clone(&run));
    tokio::spawn(budget::guard(Arc::downgrade(&sandbox.0), Arc::clone(&run)));
    // One may have been changed or deleted while no run was there to be told.
    if !spec.secrets.is_empty() {
        let sandbox = sandbox.clone();
        blocking(move || sandbox.reload_secrets()).await?;
    }
    Ok(run)
}

/// Does the blocking part.
fn launch(sandbox: &Sandbox, boot: Boot, socket: UnixStream, link: Arc<Link>) -> Result<Launched> {
    let Boot { operator, memory, image, progress, pcap, first } = boot;
    let (state, ledger) = (&sandbox.0.state, &sandbox.0.ledger);
    let (info, spec) = (sandbox.info(), sandbox.spec());
    let size = Size { cpus: info.cpus, memory_mib: info.memory_mib, disk_gib: info.disk_gib };
    let held = image.hold().map_err(Error::image)?;
    let uplink = Uplink::new(&operator, &info.network, info.isolation, pcap)?;

    let (began, mut notices);
    let machine: Box<dyn Machine> = if info.isolation == Isolation::Vm {
        let kernel = spec.kernel.clone().map_or_else(|| state.kernel(None, &progress), Ok)?;
        let plan = VmPlan::prepare(state, &kernel, &image, size)?;
        (began, notices) = (Instant::now(), Vec::new());
        Box::new(VmMachine::start(plan, size, &ledger.folder, socket)?)
    } else {
        let plan = ContainerPlan::prepare(state, uplink.interface.is_some(), &image)?;
        began = Instant::now();
        let container =
            ContainerMachine::start(&plan, &info.id, size, &ledger.folder, socket, link)?;
        notices = container.notices().collect();
        Box::new(container)
    };
    // The rest happens while the guest boots.
    notices.extend_from_slice(image.notices());
    notices.retain(|notice| !info.notices.contains(notice));
    ledger.update(|info| {
        info.notices.extend(notices);
        info.image = Some(image.id().to_owned());
        info.started_at = Some(SystemTime::now());
    })?;
    let (log, warden) = open_books(sandbox, &spec, &operator)?;
    let tls = state.tls(&operator)?;
    let settings = caged_protocol::Settings {
        first_boot: first,
        interface: uplink.interface,
        roots: tls.for_guest(info.installs_for.is_some()),
        ..guest_settings(&info, spec)
    };
    let resources = Resources {
        machine,
        egress: None,
        operator,
        setup_hosts: Vec::new(),
        is_cut: false,
        _memory: memory,
        _image: held,
    };
    Ok(Launched { resources, settings, uplink, log, warden, tls, began })
}

/// Prepares its session, and what its proxy asks.
fn open_books(
    sandbox: &Sandbox,
    spec: &Spec,
    operator: &Operator,
) -> Result<(Arc<Log>, Arc<Warden>)> {
    let (state, info) = (&sandbox.0.state, sandbox.info());
    let (caps, tier) =
        (budget::caps_for(state, &info)?, operator.prices.compute(info.cpus, info.memory_mib));
    let SandboxInfo { usage, trust_score, trust_lowest, .. } = info;
    let opening = Opening {
        sandbox_id: info.id.clone(),
        name: info.name.clone(),
        isolation: info.isolation,
        earlier: Standing { usage, trust_score, trust_lowest },
        budget: caps.confine(info.budget),
        // The sandbox that waits for these packages is pending, which is free.
        per_minute: if info.installs_for.is_some() { Money::ZERO } else { tier.per_minute },
        agent_type: info.agents.first().cloned(),
        judge: Judge::new(&info, spec, operator),
    };
    let log = Arc::new(Log::begin(Arc::clone(&state.record), opening)?);
    let purse = Purse::open(&state.record, &state.pools, &log, &sandbox.0.ledger, caps)?;
    let warden = Warden::new(purse, &log, spec.record_prompts && operator.record_prompts);
    warden.load_secrets(|| sandbox.open_secrets())?;
    Ok((log, warden))
}

fn guest_settings(info: &SandboxInfo, spec: Spec) -> caged_protocol::Settings {
    // A clone wants an empty folder, and brings the working one with it.
    let workdir = if info.repo.is_some() { info.workspace() } else { &info.workdir };
    caged_protocol::Settings {
        hostname: info.name.as_deref().unwrap_or(&info.id).replace('_', "-"),
        workdir: workdir.into(),
        sensitive_paths: spec.sensitive_globs(&info.workdir),
        user: spec.user,
        summarised_folders: spec.summarised_folders,
        ..Default::default()
    }
}

fn describe(info: &SandboxInfo, uplink: &Uplink) -> entry::Settings {
    entry::Settings {
        isolation: info.isolation,
        template: info.template.clone(),
        image: info.image.clone().unwrap_or_default(),
        cpus: info.cpus,
        memory_mb: info.memory_mib,
        disk_gb: info.disk_gib,
        mode: network::describe(&uplink.policy),
        agents: info.agents.clone(),
        secrets: info.secrets.clone(),
        notices: info.notices.clone(),
    }
}

async fn expect(reports: &mut Reports, expected: &Report) -> Result<(), Failure> {
    if reports.next().await? == *expected {
        return Ok(());
    }
    Err(Failure::Protocol(format!("something else than {expected:?}")))
}
