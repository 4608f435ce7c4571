//! Makes a sandbox: first its place, then its first boot.

use std::sync::Arc;
use std::time::SystemTime;

use super::boot::{self, Boot};
use super::builder::DEFAULT_TEMPLATE;
use super::uplink::Uplink;
use super::{Ledger, Sandbox, SandboxBuilder, SandboxInfo, SandboxState, agents, budget, setup};
use crate::engine::Reservation;
use crate::error::{Error, Result};
use crate::machine::VmPlan;
use crate::operator::Operator;
use crate::record::Standing;
use crate::secrets::{self, Vault};
use crate::util::{blocking, lock, new_id};
use crate::{Engine, Isolation, Network, progress};

/// A sandbox that has its id, its name and its share of the host, and has yet to boot. Dropping it
/// gives those up.
#[must_use]
pub struct PendingSandbox {
    sandbox: Sandbox,
    builder: SandboxBuilder,
    operator: Operator,
    memory: Reservation,
}

impl PendingSandbox {
    /// It blocks. All that can be refused is, before anything is built or created.
    pub(super) fn declare(mut builder: SandboxBuilder) -> Result<Self> {
        let exposed = exposed_keys(&builder);
        grant_secrets(&mut builder)?;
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
            agents: builder.agents.clone(),
            secrets: builder
                .spec
                .secrets
                .iter()
                .filter(|it| it.own.is_none())
                .map(|it| it.name.clone())
                .collect(),
            budget: None,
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
        settle_budget(&builder, &mut info)?;
        let gone = || Error::NotFound("that snapshot's folder is gone".into());
        let snapshot = info.reads_snapshot_of.as_ref();
        let snapshot =
            snapshot.map(|id| engine.state.home.last_snapshot(id)?.ok_or_else(gone)).transpose()?;
        // The folder comes first, so a sandbox without one has no owner.
        let folder = engine.state.home.claim(&info.id)?.borrowing(snapshot);
        let record = Arc::clone(&engine.state.record);
        record.save_sandbox(&info).inspect_err(|_| drop(folder.remove()))?;
        let ledger = Ledger::new(record, folder, info);
        let sandbox = Sandbox::new(&engine.state, ledger, builder.spec.clone());
        Ok(Self { sandbox, builder, operator, memory })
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
        let Self { sandbox, builder, operator, mut memory } = self;
        let (state, name) = (Arc::clone(&builder.engine.state), sandbox.info().template);
        let progress = Arc::clone(&builder.engine.progress);
        let mut image = match (builder.installs_for.clone(), builder.reads.clone()) {
            (Some((_, image)), _) => image,
            (_, Some(of)) => blocking(move || state.image_of(&of)).await?,
            (None, None) => {
                let report = progress::for_images(Arc::clone(&progress));
                let pull = move || state.cache.image(&name, &report).map_err(Error::image);
                blocking(pull).await?
            }
        };
        if !(builder.packages.is_empty() && builder.agents.is_empty()) {
            // The sandbox that installs them takes this one's share of the host.
            drop(memory);
            image = setup::with_packages(&builder, &sandbox.info(), &operator, image).await?;
            memory = builder.engine.state.reserve(builder.size.memory_mib, &operator.limits)?;
        }
        let (info, mut registries) = (sandbox.info(), Vec::new());
        if info.is_asked_for() {
            registries = setup::registries_of(&builder, &info, &image).await;
        }
        {
            let mut spec = lock(&sandbox.0.spec);
            spec.inherit(&image);
            spec.known_hosts.extend(registries);
            spec.packages.clone_from(&builder.packages);
        }

        let pcap = builder.pcap.clone();
        let boot = Boot { operator, memory, image, progress, pcap, first: builder.reads.is_none() };
        let run = boot::boot(&sandbox, boot).await?;
        sandbox.first_setup(&run, &builder).await?;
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

/// Gives it the placeholders of its secrets, its repository's token and its agents' keys.
fn grant_secrets(builder: &mut SandboxBuilder) -> Result<()> {
    let Engine { state, account, member, .. } = &builder.engine.clone();
    let vault = Vault { record: &state.record, account, member };
    if let Some(repo) = &builder.repo {
        repo.grant(&vault, &mut builder.spec)?;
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
    info.budget = caps.confine(builder.budget);
    Ok(())
}

/// Also settles the network, since a container may have none. Each fallback has a notice.
fn settle_isolation(builder: &SandboxBuilder) -> Result<(Isolation, Option<Network>, Vec<String>)> {
    let kernel = builder.spec.kernel.as_deref().map(VmPlan::open_kernel).transpose()?;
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
