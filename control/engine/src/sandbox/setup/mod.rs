//! Sets a sandbox up: its packages and agents, its clone, its init script and its services.

mod agents;
mod packages;
mod registries;
mod repo;
mod services;
mod step;

use std::sync::Arc;
use std::time::Duration;

use caged_egress::Egress;

pub use self::packages::{check_package, with_packages};
pub use self::registries::registries_of;
pub use self::repo::{Repo, host_of};
use self::step::Step;
use super::run::{Reach, Run};
use super::saving::SetupCache;
use super::{Sandbox, SandboxBuilder};
use crate::error::{Error, Result};
use crate::util::{blocking, lock};
use crate::{Network, Progress};

/// How long servers get to close what set-up left open. Cutting that would be recorded as denials.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

type Report<'a> = &'a (dyn Fn(Progress<'_>) + Send + Sync);

impl Sandbox {
    /// Runs the init script and starts the services, for a sandbox that was made with
    /// [`defer_setup`](SandboxBuilder::defer_setup). After a failure it runs on, and this may be
    /// called again.
    pub async fn finish_setup(&self, report: impl Fn(Progress<'_>) + Send + Sync) -> Result<()> {
        let run = self.running().await?;
        let busy = |_| Error::State("the sandbox is being set up already".into());
        let _setting_up = self.0.setting_up.try_lock().map_err(busy)?;
        self.initialise(&run, &report, None).await?;
        let (spec, ledger) = (self.spec(), Arc::clone(&self.0.ledger));
        blocking(move || spec.save(&ledger.folder)).await
    }

    /// `cache` is to be filled once the init script has run.
    pub(super) async fn first_setup(
        &self,
        run: &Arc<Run>,
        builder: &SandboxBuilder,
        cache: Option<&SetupCache>,
    ) -> Result<()> {
        let report = &*builder.engine.progress;
        let mut hosts = Vec::from_iter(builder.repo.as_ref().map(Repo::host).transpose()?);
        // Now, while nothing but the image's own programs has run.
        if self.spec().init_script.is_some() {
            hosts.extend(match builder.origin {
                Some(_) => self.registries_of_image(builder).await?,
                None => self.registries(run, builder.spec.env.len()).await?,
            });
        }
        lock(&self.0.spec).setup_hosts = Some(hosts.clone());
        if let Some(repo) = &builder.repo {
            self.reaching(run, &hosts, repo.step(self)?.run(run, report)).await?;
        }
        if builder.defer_setup { Ok(()) } else { self.initialise(run, report, cache).await }
    }

    async fn initialise(
        &self,
        run: &Arc<Run>,
        report: Report<'_>,
        cache: Option<&SetupCache>,
    ) -> Result<()> {
        let spec = self.spec();
        let done = || Error::State("the sandbox is set up already".into());
        let hosts = spec.setup_hosts.ok_or_else(done)?;
        if let Some(script) = spec.init_script {
            // A line that fails must not be hidden by the next.
            let shell = "exec \"$(command -v bash || echo sh)\" -ec \"$1\"";
            let command = self.shell(shell).args(["init_script", &script]);
            let step = Step { name: "init_script", title: "Running init_script".into(), command };
            self.reaching(run, &hosts, step.run(run, report)).await?;
        }
        lock(&self.0.spec).setup_hosts = None;
        if let Some(cache) = cache {
            cache.fill(self, run).await;
        }
        self.start_services(run).await
    }

    /// The hosts to add to an allowlist. In another mode there is none to add them to.
    async fn registries(&self, run: &Arc<Run>, given: usize) -> Result<Vec<String>> {
        if !matches!(self.info().network, Network::Allowlist(_)) {
            return Ok(Vec::new());
        }
        self.ask_registries(run, given).await
    }

    /// The same for a sandbox with a snapshot's files, which would name whatever host they liked.
    async fn registries_of_image(&self, builder: &SandboxBuilder) -> Result<Vec<String>> {
        let (state, info) = (Arc::clone(&self.0.state), self.info());
        let image = blocking(move || state.image_of(&info)).await?;
        Ok(registries::named_by_image(builder, &self.info(), &image).await)
    }

    /// Adds `hosts` to an allowlist for as long as `work` takes.
    async fn reaching(
        &self,
        run: &Arc<Run>,
        hosts: &[String],
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if hosts.is_empty() || !matches!(self.info().network, Network::Allowlist(_)) {
            return work.await;
        }
        let narrowing = Narrowing(Some(Arc::clone(run)));
        run.set_reach(Reach::Setup(hosts.to_vec())).await?;
        let outcome = work.await;
        run.let_drain(Egress::is_connected, CLOSING_PATIENCE).await;
        outcome.and(narrowing.now().await)
    }
}

/// Gives a guest its own network policy back, also if the future that widened it is dropped.
struct Narrowing(Option<Arc<Run>>);

impl Narrowing {
    async fn now(mut self) -> Result<()> {
        let Some(run) = self.0.take() else { return Ok(()) };
        run.set_reach(Reach::Setup(Vec::new())).await
    }
}

impl Drop for Narrowing {
    fn drop(&mut self) {
        if let (Some(run), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(Self(Some(run)).now());
        }
    }
}
