//! Makes a sandbox: first its place, then its first boot.

use std::sync::Arc;
use std::time::SystemTime;

use caged_images::Image;

use super::boot::{self, Boot};
use super::builder::DEFAULT_TEMPLATE;
use super::launch::Start;
use super::saving::SetupCache;
use super::uplink::Uplink;
use super::{
    Ledger, Sandbox, SandboxBuilder, SandboxInfo, SandboxState, agents, budget, mount, setup, tools,
};
use crate::engine::Reservation;
use crate::error::{Error, Result};
use crate::machine::{find_virtiofsd, open_kernel};
use crate::operator::Operator;
use crate::record::{Scope, Standing};
use crate::secrets::{self, Vault};
use crate::snapshot::{Bundle, Kind};
use crate::util::{blocking, lock, new_id};
use crate::{Checkpoints, Engine, Isolation, Network, progress};

/// How many of an account's sandboxes are looked through for an image that it has used.
const RECENT: u32 = 1000;

/// A sandbox that has its id, its name and its share of the host, and has yet to boot. Dropping it
/// gives those up.
#[must_use]
pub struct PendingSandbox {
    sandbox: Sandbox,
    builder: SandboxBuilder,
    operator: Operator,
    memory: Reservation,
    /// What it has of its origin, in its own folder.
    inherited: Option<Bundle>,
}

impl PendingSandbox {
    /// It blocks. All that can be refused is, before anything is built or created.
    pub(super) fn declare(mut builder: SandboxBuilder) -> Result<Self> {
        let exposed = exposed_keys(&builder);
        grant_secrets(&mut builder)?;
        tools::equip_desktop(&mut builder);
        let (engine, size) = (&builder.engine, builder.size);
        let operator = engine.state.operator()?;
        operator.limits.check(size)?;
        let (isolation, network, mut notices) = settle_isolation(&builder)?;
        notices.extend(exposed);
        let network = network.unwrap_or_else(|| operator.widest_network());
        if builder.installs_for.is_none() {
            operator.check(&network)?;
        }
        Uplink::new(&operator, &network, isolation, builder.pcap.clone())?;
        let memory = engine.state.reserve(size.memory_mib, &operator.limits)?;

        let created_at = SystemTime::now();
        let Standing { usage, trust_score, trust_lowest } = Standing::default();
        let mut info = SandboxInfo {
            id: new_id("cage")?,
            name: builder.name.clone(),
            account: engine.account.clone(),
            member: engine.member.clone(),
            state: SandboxState::Pending,
            reason: None,
            wakes_on_use: false,
            is_over_budget: false,
            is_paged_out: false,
            suspended: None,
            // Until it is whole, nothing of it is worth keeping.
            persistent: false,
            template: builder.template.as_deref().unwrap_or(DEFAULT_TEMPLATE).into(),
            image: None,
            isolation,
            cpus: size.cpus,
            memory_mib: size.memory_mib,
            disk_gib: size.disk_gib,
            network,
            workdir: builder.resolved_workdir(),
            repo: builder
                .repo
                .as_ref()
                .map(|repo| repo.public_url())
                .transpose()?
                .or_else(|| builder.reads.as_ref()?.repo.clone()),
            installs_for: builder.installs_for.as_ref().map(|(id, _)| id.clone()),
            reads_snapshot_of: builder.reads.as_ref().map(|of| of.id.clone()),
            has_last_snapshot: false,
            forked_from: None,
            mounts: mount::settle(engine, &builder.mounts)?,
            autonomy: builder.autonomy.unwrap_or_default(),
            agents: builder.agents.clone(),
            secrets: builder
                .spec
                .secrets
                .iter()
                .filter(|it| it.own.is_none())
                .map(|it| it.name.clone())
                .collect(),
            budget: None,
            shares_budget_of: None,
            on_budget: builder.on_budget,
            usage,
            trust_score,
            trust_lowest,
            idle_timeout: builder.idle_timeout,
            notices,
            created_at,
            started_at: None,
            stopped_at: None,
            expires_at: builder.lifetime.and_then(|lifetime| created_at.checked_add(lifetime)),
        };
        check_saving(&builder, &info)?;
        let origin = builder.origin.as_deref();
        let parts = origin.map(|origin| origin.parts_for(&builder, &info)).transpose()?;
        origin.map_or(Ok(()), |origin| origin.bequeath(&builder, &mut info))?;
        settle_budget(&builder, &mut info)?;
        let gone = || Error::NotFound("that snapshot's folder is gone".into());
        let snapshot = info.reads_snapshot_of.as_ref();
        let snapshot =
            snapshot.map(|id| engine.state.home.last_snapshot(id)?.ok_or_else(gone)).transpose()?;
        // The folder comes first, so a sandbox without one has no owner.
        let folder = engine.state.home.claim(&info.id)?.borrowing(snapshot);
        let record = Arc::clone(&engine.state.record);
        let enter = || {
            let inherited = parts.map(|parts| parts.link_into(folder.guest_files())).transpose()?;
            let root = info.shares_budget_of.as_ref();
            root.map_or(Ok(()), |root| record.store.share_budget(root, &info.id))?;
            record.save_sandbox(&info).map(|()| inherited)
        };
        let inherited = enter().inspect_err(|_| drop(folder.remove()))?;
        let ledger = Ledger::new(record, folder, info);
        let sandbox = Sandbox::new(&engine.state, ledger, builder.spec.clone());
        Ok(Self { sandbox, builder, operator, memory, inherited })
    }

    /// Its id, and the settings that it has been given.
    pub fn info(&self) -> SandboxInfo {
        self.sandbox.info()
    }

    /// Boots it and sets it up. The first use of an image or of Caged's kernel can take minutes.
    ///
    /// On an error, or if the future is dropped, only its record is left, if it got as far as that.
    pub async fn start(self) -> Result<Sandbox> {
        let sandbox = self.sandbox.clone();
        let turn = sandbox.0.turn.lock().await;
        let mut abandon = sandbox.0.abandon.subscribe();
        let abandoned = async { abandon.wait_for(Option::is_some).await.ok()?.clone() };
        let outcome = tokio::select! {
            biased;
            Some(reason) = abandoned => Err(Error::Ended(reason)),
            outcome = self.first_boot() => outcome,
        };
        if let Err(error) = outcome {
            // The first error is the one to tell.
            let _ = sandbox.destroy_in_turn(Some(error.to_string())).await;
            return Err(error);
        }
        drop(turn);
        Ok(sandbox)
    }

    async fn first_boot(self) -> Result<()> {
        let Self { sandbox, builder, operator, mut memory, mut inherited } = self;
        let has_memory = |parts: &Bundle| parts.has(Kind::Memory);
        let mut image =
            base_image(&sandbox, &builder, inherited.as_ref().is_some_and(has_memory)).await?;
        if !(builder.packages.is_empty() && builder.agents.is_empty()) {
            // The sandbox that installs them takes this one's share of the host.
            drop(memory);
            image = setup::with_packages(&builder, &sandbox.info(), &operator, image).await?;
            memory = builder.engine.state.reserve(builder.size.memory_mib, &operator.limits)?;
        }
        let info = sandbox.info();
        if builder.origin.as_ref().is_none_or(|origin| origin.parent.is_none()) {
            let mut registries = Vec::new();
            if info.is_asked_for() {
                registries = setup::registries_of(&builder, &info, &image).await;
            }
            let mut spec = lock(&sandbox.0.spec);
            spec.inherit(&image);
            spec.known_hosts.extend(registries);
        }
        lock(&sandbox.0.spec).packages.extend_from_slice(&builder.packages);

        let mut cache = None;
        if builder.cache_setup {
            let (sandbox, image_id) = (sandbox.clone(), image.id().to_owned());
            (inherited, cache) = blocking(move || {
                let cache = SetupCache::new(&info, &sandbox.spec(), &image_id)?;
                Ok(cache.apply(&sandbox)?.map_or((None, Some(cache)), |parts| (Some(parts), None)))
            })
            .await?;
        }
        let (saved, files) = match inherited {
            Some(parts) if has_memory(&parts) => (Some(parts), None),
            files => (None, files),
        };
        let origin = builder.origin.as_ref().filter(|_| saved.is_some());
        let running: Vec<_> = origin.iter().flat_map(|it| it.running_services()).cloned().collect();
        let start = match saved {
            Some(saved) => Start::Saved(saved),
            None if builder.reads.is_some() => Start::Disk,
            None => Start::New { cold: builder.cold_boot || builder.installs_for.is_some() },
        };
        let (progress, pcap) = (Arc::clone(&builder.engine.progress), builder.pcap.clone());
        let run =
            boot::boot(&sandbox, Boot { operator, memory, image, progress, pcap, start }).await?;
        if let Some(files) = files {
            let open = move || files.open(Kind::Files).inspect(|_| files.remove());
            run.unpack(blocking(open).await?).await?;
        }
        // Those that came with its memory are not to start a second time.
        let services = sandbox.spec().services;
        lock(&sandbox.0.spec).services.retain(|name, _| !running.contains(name));
        sandbox.first_setup(&run, &builder, cache.as_ref()).await?;
        lock(&sandbox.0.spec).services = services;
        if builder.persistent {
            let (spec, ledger) = (sandbox.spec(), Arc::clone(&sandbox.0.ledger));
            blocking(move || spec.save(&ledger.folder)).await?;
            sandbox.update(|info| info.persistent = true).await?;
            // The agent's own files, and set-up's.
            run.changes.written.notify_one();
        }
        run.open_for_use().await
    }
}

/// The image that it starts on, before any packages. Memory fits only the very one that it ran on.
async fn base_image(
    sandbox: &Sandbox,
    builder: &SandboxBuilder,
    has_memory: bool,
) -> Result<Image> {
    if let Some((_, image)) = &builder.installs_for {
        return Ok(image.clone());
    }
    let (state, ledger) = (Arc::clone(&sandbox.0.state), Arc::clone(&sandbox.0.ledger));
    let (name, reads) = (sandbox.info().template, builder.reads.clone());
    let origin = builder.origin.as_ref().filter(|origin| origin.template == name);
    let wanted = origin.and_then(|origin| origin.image.clone());
    let is_imported = origin.is_some_and(|origin| origin.parent.is_none());
    let account = Scope { account: Some(builder.engine.account.clone()), member: None };
    let report = progress::for_images(Arc::clone(&builder.engine.progress));
    blocking(move || {
        if let Some(of) = reads {
            return state.image_of(&of);
        }
        if let Some(id) = wanted {
            // An archive names whichever id it likes, also that of another account's image.
            let has_it = |info: &SandboxInfo| info.image.as_ref() == Some(&id);
            let is_own = !is_imported
                || state.record.store.sandboxes(&account, 0, RECENT)?.iter().any(has_it)
                || state.cache.image(&name, &report).map_err(Error::image)?.id() == id;
            if is_own && let Some(image) = state.cache.image_by_id(&id).map_err(Error::image)? {
                return Ok(image);
            }
            let gone =
                format!("the build of {name} that it was saved on ({id}) is not in the cache");
            if has_memory {
                return Err(Error::Snapshot(format!(
                    "{gone}; start from its files, with --files-only"
                )));
            }
            let notice = format!("{gone}, so its files lie on this host's, without added packages");
            ledger.update(|info| info.notices.push(notice))?;
        }
        state.cache.image(&name, &report).map_err(Error::image)
    })
    .await
}

/// Gives it the placeholders of its secrets, its repository's token and its agents' keys.
fn grant_secrets(builder: &mut SandboxBuilder) -> Result<()> {
    let Engine { state, account, member, .. } = &builder.engine.clone();
    let vault = Vault { record: &state.record, account, member };
    if let Some(repo) = &builder.repo {
        repo.grant(&vault, &mut builder.spec)?;
        builder.secrets.extend(repo.secret.clone());
    }
    let stored = vault.list()?;
    for name in &builder.secrets {
        if !stored.iter().any(|secret| secret.name == *name) {
            return Err(Error::Invalid(format!(
                "there is no secret {name:?}; store it with `caged secrets set {name}`"
            )));
        }
        builder.spec.grant(name)?;
    }
    agents::apply(builder, &stored)
}

/// A notice for each variable that looks like a key which could have been a secret.
fn exposed_keys(builder: &SandboxBuilder) -> Vec<String> {
    let names = builder.spec.env.iter().filter_map(|(name, _)| name.to_str());
    let names = names.filter(|name| builder.spec.secrets.iter().all(|grant| grant.name != *name));
    let notice = |name| {
        format!(
            "it can read {name}, which is a plain variable; `caged secrets set {name}` hides it"
        )
    };
    names.filter(|name| secrets::is_known(name)).map(notice).collect()
}

fn settle_budget(builder: &SandboxBuilder, info: &mut SandboxInfo) -> Result<()> {
    let caps = budget::check_funds(&builder.engine.state, info)?;
    builder.budget.map_or(Ok(()), |budget| caps.check(budget))?;
    let budget = builder.budget.or(info.budget).into_iter().chain(builder.most_budget).min();
    info.budget = caps.confine(budget);
    Ok(())
}

fn check_saving(builder: &SandboxBuilder, info: &SandboxInfo) -> Result<()> {
    if info.isolation == Isolation::Vm && !info.mounts.is_empty() {
        find_virtiofsd()?;
    }
    let is_inherited = builder.origin.as_ref().is_some_and(|origin| origin.keeps_memory());
    match info.keeps_no_memory() {
        Some(why) if builder.spec.checkpoints == Checkpoints::Memory && !is_inherited => {
            Err(Error::Unsupported(format!("{why}; have its checkpoints hold files only")))
        }
        _ => Ok(()),
    }
}

/// Also settles the network, since a container may have none. Each fallback has a notice.
fn settle_isolation(builder: &SandboxBuilder) -> Result<(Isolation, Option<Network>, Vec<String>)> {
    let kernel = builder.spec.kernel.as_deref().map(open_kernel).transpose()?;
    let (isolation, fallback) = builder.isolation.resolve(caged_vmm::probe)?;
    let (mut network, mut notices) = (builder.network.clone(), Vec::from_iter(fallback.clone()));
    if isolation == Isolation::Container {
        if kernel.is_some() {
            let why = fallback.unwrap_or_else(|| "a container shares the host's kernel".into());
            return Err(Error::Invalid(format!("{why}; leave the kernel out, or use a microVM")));
        }
        caged_container::id_map().map_err(Error::isolation)?;
        if let (None, None, Err(error)) = (&network, &builder.pcap, caged_container::check_tap()) {
            notices.push(format!("it has no network, as {error}"));
            network = Some(Network::None);
        }
    }
    Ok((isolation, network, notices))
}
