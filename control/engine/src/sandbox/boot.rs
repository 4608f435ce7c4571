//! Takes a sandbox from its disk to a guest that is ready.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use caged_images::Image;
use caged_protocol::{Identity, Report, Request, VERSION};

use super::launch::{self, Greeting, Site, Start};
use super::run::{Booted, Resources, Run};
use super::uplink::Uplink;
use super::warden::Warden;
use super::{Sandbox, SandboxInfo, SandboxState, Spec, budget, tools};
use crate::cost::Purse;
use crate::engine::Reservation;
use crate::error::{Error, Result};
use crate::guest::{Changes, Failure, Link, Reports, Watch};
use crate::machine::Template;
use crate::network::Tls;
use crate::operator::Operator;
use crate::progress::Reporter;
use crate::record::entry::{self, Entry};
use crate::record::{Log, Opening, Standing};
use crate::trust::Judge;
use crate::util::{blocking, lock, random};
use crate::{Isolation, Money, Source, network};

/// How long each phase of a sandbox's start took. Building a kernel or an image is not counted.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StartTimes {
    /// Making the disk and the machine, until the vCPUs or the container's launcher run.
    pub allocate: Duration,
    /// Booting or restoring the kernel, or building the container, until the agent speaks.
    pub kernel: Duration,
    /// Mounting a microVM's root file system, unless it was restored.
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
    pub start: Start,
}

/// A machine that runs, and whose agent has not spoken yet.
struct Launched {
    resources: Resources,
    greeting: Greeting,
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
    let (spec, is_first) = (sandbox.spec(), matches!(boot.start, Start::New { .. }));
    let (link, mut reports, socket) = Link::open()?;
    let Launched { mut resources, greeting, uplink, log, warden, tls, began } = {
        let (sandbox, link) = (sandbox.clone(), Arc::clone(&link));
        blocking(move || launch(&sandbox, boot, socket, link)).await?
    };
    let mut stopwatch = Stopwatch(began);
    let mut times = StartTimes { allocate: stopwatch.lap(), ..StartTimes::default() };

    let (hostname, sensitive) =
        (sandbox.info().hostname(), spec.sensitive_globs(&sandbox.info().workdir));
    let greet = async {
        expect(&mut reports, &Report::Hello { version: VERSION }).await?;
        times.kernel = stopwatch.lap();
        let Greeting::Booted { settings, template } = &greeting else { return Ok(()) };
        expect(&mut reports, &Report::Mounted).await?;
        times.rootfs = stopwatch.lap();
        let settings = caged_protocol::Settings { time: now(), ..(**settings).clone() };
        link.send(&Request::Configure(settings)).await.map_err(|_| Failure::HungUp)?;
        expect(&mut reports, &Report::Ready).await?;
        if template.is_none() {
            return Ok(());
        }
        link.send(&Request::Freeze).await.map_err(|_| Failure::HungUp)?;
        expect(&mut reports, &Report::Frozen).await
    };
    let greeted = tokio::time::timeout(spec.start_timeout, greet).await;
    if let Err(failure) = greeted.unwrap_or(Err(Failure::Unresponsive(spec.start_timeout))) {
        return blocking(move || {
            if let Greeting::Restored { template: Some(template) } = greeting {
                template.discard();
            }
            let (reason, console) = resources.explain(&failure);
            Err(Error::Boot { reason, console })
        })
        .await;
    }
    let is_restored = !matches!(greeting, Greeting::Booted { template: None, .. });
    if let Greeting::Booted { template: Some(template), .. } = greeting {
        resources = keep_template(sandbox, resources, template).await?;
    }
    if is_restored {
        // The agent takes requests in order, so nothing need wait for its answer.
        let identity = Identity { time: now(), hostname: hostname.clone(), seed: random()? };
        link.send(&Request::Become(identity)).await?;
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
        is_restored,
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
    warden.turns.belong_to(sandbox);
    let booted =
        Booted { resources, link, reports, log, warden, changes, watch, start_times: times };
    let run = Run::begin(booted, Arc::clone(&sandbox.0.ledger));
    *lock(&sandbox.0.run) = Some(Arc::clone(&run));
    tokio::spawn(budget::guard(Arc::downgrade(&sandbox.0), Arc::clone(&run)));
    tokio::spawn(tools::serve_guest(Arc::downgrade(&sandbox.0), Arc::clone(&run)));
    // One may have been changed or deleted while no run was there to be told.
    if !spec.secrets.is_empty() {
        let sandbox = sandbox.clone();
        blocking(move || sandbox.reload_secrets()).await?;
    }
    Ok(run)
}

/// Saves a guest that has just booted, and is held. Without that, the next one only starts slower.
async fn keep_template(
    sandbox: &Sandbox,
    resources: Resources,
    template: Template,
) -> Result<Resources> {
    let ledger = Arc::clone(&sandbox.0.ledger);
    blocking(move || {
        if let Err(error) = resources.vm()?.save_held().and_then(|saved| template.keep(&saved)) {
            let notice = format!("the next sandbox will boot cold too, as {error}");
            ledger.update(|info| info.notices.push(notice))?;
        }
        Ok(resources)
    })
    .await
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Does the blocking part.
fn launch(sandbox: &Sandbox, boot: Boot, socket: UnixStream, link: Arc<Link>) -> Result<Launched> {
    let Boot { operator, memory, image, progress, pcap, start } = boot;
    let (state, ledger) = (&sandbox.0.state, &sandbox.0.ledger);
    let (info, spec) = (sandbox.info(), sandbox.spec());
    let held = image.hold().map_err(Error::image)?;
    let uplink = Uplink::new(&operator, &info.network, info.isolation, pcap)?;
    let tls = state.tls(&operator)?;
    let site = Site {
        state,
        info: &info,
        spec: &spec,
        folder: &ledger.folder,
        image: &image,
        interface: uplink.interface,
        tls: &tls,
        progress: &progress,
    };
    let launch::Started { machine, greeting, mut notices, began } =
        site.start(start, socket, link)?;
    // The rest happens while the guest boots.
    notices.extend_from_slice(image.notices());
    notices.retain(|notice| !info.notices.contains(notice));
    ledger.update(|info| {
        info.notices.extend(notices);
        info.image = Some(image.id().to_owned());
        info.started_at = Some(SystemTime::now());
    })?;
    let (log, warden) = open_books(sandbox, &spec, &operator)?;
    let resources = Resources {
        machine,
        egress: None,
        operator,
        setup_hosts: Vec::new(),
        is_cut: false,
        is_stalled: false,
        is_saved: false,
        memory: Some(memory),
        _image: held,
    };
    Ok(Launched { resources, greeting, uplink, log, warden, tls, began })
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
        judge: Judge::new(&info, spec, operator, &state.record.store.policy(&info.account)?),
    };
    let log = Arc::new(Log::begin(Arc::clone(&state.record), opening)?);
    let purse = Purse::open(&state.record, &state.pools, &log, &sandbox.0.ledger, caps)?;
    let warden = Warden::new(purse, &log, spec.record_prompts && operator.record_prompts);
    warden.load_secrets(|| sandbox.open_secrets())?;
    Ok((log, warden))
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
        autonomy: info.autonomy,
        agents: info.agents.clone(),
        secrets: info.secrets.clone(),
        notices: info.notices.clone(),
        forked_from: info.forked_from.clone(),
        mounts: info.mounts.clone(),
    }
}

async fn expect(reports: &mut Reports, expected: &Report) -> Result<(), Failure> {
    loop {
        match reports.next().await? {
            report if report == *expected => return Ok(()),
            Report::Heartbeat => {}
            _ => return Err(Failure::Protocol(format!("something else than {expected:?}"))),
        }
    }
}
