//! The settings of a new sandbox.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use caged_egress::Rule;
use caged_protocol::WORKSPACE;

use super::saving::SetupCache;
use super::{
    Mount, Origin, PendingSandbox, Repo, Sandbox, SandboxInfo, Spec, agents, check, setup,
};
use crate::error::{Error, Result};
use crate::secrets;
use crate::util::blocking;
use crate::{Autonomy, Checkpoints, Engine, Isolation, Money, Network, OnBudget, Policy};

pub(crate) const DEFAULT_TEMPLATE: &str = "minimal";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Size {
    pub cpus: u8,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

/// The settings of a new [`Sandbox`]. They are checked by [`Self::create`].
#[derive(Clone)]
#[must_use]
pub struct SandboxBuilder {
    pub(super) engine: Engine,
    pub(super) name: Option<String>,
    pub(super) isolation: Isolation,
    pub(super) template: Option<String>,
    /// The sandbox whose packages this one installs, and the image to add them to.
    pub(super) installs_for: Option<(String, caged_images::Image)>,
    /// The sandbox whose last snapshot this one runs on.
    pub(super) reads: Option<SandboxInfo>,
    pub(super) origin: Option<Arc<Origin>>,
    pub(super) files_only: bool,
    pub(super) cold_boot: bool,
    pub(super) cache_setup: bool,
    pub(super) mounts: Vec<Mount>,
    pub(super) size: Size,
    pub(super) network: Option<Network>,
    pub(super) pcap: Option<PathBuf>,
    pub(super) workdir: Option<PathBuf>,
    pub(super) packages: Vec<String>,
    pub(super) repo: Option<Repo>,
    pub(super) defer_setup: bool,
    pub(super) persistent: bool,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) lifetime: Option<Duration>,
    pub(super) budget: Option<Money>,
    pub(super) most_budget: Option<Money>,
    pub(super) on_budget: OnBudget,
    pub(super) autonomy: Option<Autonomy>,
    pub(super) secrets: Vec<String>,
    pub(super) agents: Vec<String>,
    pub(super) spec: Spec,
}

impl SandboxBuilder {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            name: None,
            isolation: Isolation::Vm,
            template: None,
            installs_for: None,
            reads: None,
            origin: None,
            files_only: false,
            cold_boot: false,
            cache_setup: false,
            mounts: Vec::new(),
            size: Size { cpus: 2, memory_mib: 512, disk_gib: 5 },
            network: None,
            pcap: None,
            workdir: None,
            packages: Vec::new(),
            repo: None,
            defer_setup: false,
            persistent: false,
            idle_timeout: None,
            lifetime: None,
            budget: None,
            most_budget: None,
            on_budget: OnBudget::default(),
            autonomy: None,
            secrets: Vec::new(),
            agents: Vec::new(),
            spec: Spec::default(),
        }
    }

    /// A name that works wherever the id does, and is the guest's host name: letters, digits,
    /// `-`, `_` and `.`. No two of an account's sandboxes share one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The default is [`Isolation::Vm`].
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// The root image: a template, an imported image's name or an OCI reference. The default is
    /// `minimal`, or `python` for an [agent](Self::agent) that needs it.
    pub fn template(mut self, name: impl Into<String>) -> Self {
        self.template = Some(name.into());
        self
    }

    /// A microVM's kernel, as a `vmlinux` or a `bzImage`. The default is Caged's own.
    pub fn kernel(mut self, path: impl Into<PathBuf>) -> Self {
        self.spec.kernel = Some(path.into());
        self
    }

    /// From 1 to 8. The default is 2.
    pub fn cpus(mut self, cpus: u8) -> Self {
        self.size.cpus = cpus;
        self
    }

    /// From 128 to 8192. The default is 512.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.size.memory_mib = mib;
        self
    }

    /// The writable disk, from 1 to 50. The default is 5. Only what is written takes space.
    pub fn disk_gib(mut self, gib: u32) -> Self {
        self.size.disk_gib = gib;
        self
    }

    /// What it may reach. The default is [`Network::Full`] or, with a notice, nothing for a
    /// container whose user cannot make a TAP device.
    pub fn network(mut self, network: Network) -> Self {
        self.network = Some(network);
        self
    }

    /// Writes every frame to and from the guest to this file, in pcap format, up to 4 GiB.
    pub fn pcap(mut self, path: impl Into<PathBuf>) -> Self {
        self.pcap = Some(path.into());
        self
    }

    /// Sets a variable for every command, over the image's. `PATH`, `HOME`, `LANG` and those that name
    /// the trust store have defaults; nothing comes from this process's own environment.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.spec.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Where commands start and relative paths lead from. It is created. The default is
    /// `/workspace`.
    pub fn workdir(mut self, path: impl Into<PathBuf>) -> Self {
        self.workdir = Some(path.into());
        self
    }

    /// Also records reads of the files that match `glob`, beside the usual secrets such as `.env`.
    /// It matches in any folder, unless it starts with `/`, `./` (the working folder) or `~/`.
    pub fn sensitive_path(mut self, glob: impl Into<String>) -> Self {
        self.spec.sensitive_paths.push(glob.into());
        self
    }

    /// The names of the folders under which changes are counted, not listed. It replaces the
    /// default list of dependency and build folders, such as `node_modules` and `target`.
    pub fn summarised_folders(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.spec.summarised_folders = names.into_iter().map(Into::into).collect();
        self
    }

    /// How long the guest may take to come up, not counting any build. The default is 2 minutes.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.spec.start_timeout = timeout;
        self
    }

    /// How long the agent's heartbeat may stop before that is an event, in whole seconds from 2.
    /// The default is 10 seconds.
    pub fn heartbeat_timeout(mut self, timeout: Duration) -> Self {
        self.spec.heartbeat_timeout = timeout;
        self
    }

    /// How much of the host's disk the session's events may take. Past it the sandbox is ended,
    /// since it may not run unrecorded. The default is 1024.
    pub fn record_limit_mib(mut self, mib: u32) -> Self {
        self.spec.record_mib = mib;
        self
    }

    /// Adds a package to the image: `apt:`, `apk:`, `npm:` or `pip:` and a name. A bare name is the
    /// distribution's if it has one, else npm's or pip's. Each set is installed once, and cached.
    pub fn package(mut self, name: impl Into<String>) -> Self {
        self.packages.push(name.into());
        self
    }

    /// Clones a repository into `/workspace`.
    pub fn repo(mut self, repo: Repo) -> Self {
        self.repo = Some(repo);
        self
    }

    /// A shell script that runs once, after the clone, under `set -e`.
    ///
    /// Under an allowlist, it may also reach the repository's host and the registries that the
    /// image's package managers are set to use.
    pub fn init_script(mut self, script: impl Into<String>) -> Self {
        self.spec.init_script = Some(script.into());
        self
    }

    /// A shell line that starts after the init script, and on every later boot. Its output goes to
    /// `/tmp/NAME.service.log`.
    pub fn service(mut self, name: impl Into<String>, line: impl Into<String>) -> Self {
        self.spec.services.insert(name.into(), line.into());
        self
    }

    /// Leaves the init script and the services to [`Sandbox::finish_setup`], so that files can be
    /// copied in first.
    pub fn defer_setup(mut self, defer: bool) -> Self {
        self.defer_setup = defer;
        self
    }

    /// Keeps its disk when it fails, its last handle is dropped or this process dies.
    /// [`Engine::attach`] finds it again.
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.persistent = persistent;
        self
    }

    /// Has it sleep after being idle for this long, and wake on use. By default it never does.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Has it destroyed this long after its creation, or as soon after that as it has a handle.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// The most that it may spend in its life, on models and compute together. Its calls to models
    /// pass that by one call at most. The default is the operator's ceiling, if there is one.
    pub fn budget(mut self, budget: Money) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Lowers to this whichever budget it would have had, or gives it this one.
    pub fn budget_at_most(mut self, budget: Money) -> Self {
        self.most_budget = Some(budget);
        self
    }

    /// What happens when the budget is spent. The default is [`OnBudget::Destroy`].
    pub fn on_budget(mut self, action: OnBudget) -> Self {
        self.on_budget = action;
        self
    }

    /// How much its [tools](Sandbox::tools) do without asking. The default is [`Autonomy::Trusted`].
    pub fn autonomy(mut self, tier: Autonomy) -> Self {
        self.autonomy = Some(tier);
        self
    }

    /// Rules for its tools alone, beside its tier's and its account's. Its forks have them too.
    pub fn policy(mut self, policy: &Policy) -> Self {
        self.spec.policy = policy.to_string();
        self
    }

    /// Gives it a [stored](Engine::set_secret) secret: the variable of this name holds a
    /// placeholder, which works in requests to the secret's hosts.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.push(name.into());
        self
    }

    /// Installs a coding agent, allows its provider, and gives it that provider's stored key:
    /// `claude-code`, `codex`, `aider`, `grok`, `cline`, `continue` or `goose`. The memory is
    /// raised to 1024 MiB, if it is less.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.agents.push(name.into());
        self
    }

    /// A host that it is expected to use, as an allowlist entry. That costs no trust, and does not
    /// make the host reachable.
    pub fn known_host(mut self, entry: impl Into<String>) -> Self {
        self.spec.known_hosts.push(entry.into());
        self
    }

    /// Whether the record keeps prompts, replies and the arguments of tools. By default it does,
    /// unless the operator says otherwise.
    pub fn record_prompts(mut self, record: bool) -> Self {
        self.spec.record_prompts = record;
        self
    }

    /// What is saved before each call to a model, for [`Engine::checkpoint_at`]. The default is
    /// [`Checkpoints::Files`].
    pub fn checkpoints(mut self, checkpoints: Checkpoints) -> Self {
        self.spec.checkpoints = checkpoints;
        self
    }

    /// Shares one of the host's folders, up to 8. Such a microVM boots cold, and its memory cannot
    /// be saved. No snapshot holds what is in a mount.
    pub fn mount(mut self, mount: Mount) -> Self {
        self.mounts.push(mount);
        self
    }

    /// Boots a microVM's kernel. By default the first with these settings does, and the later ones
    /// are restored from it, with its kernel's random layout.
    pub fn cold_boot(mut self, cold: bool) -> Self {
        self.cold_boot = cold;
        self
    }

    /// Starts from where this member's last sandbox with the same settings stood after its
    /// [init script](Self::init_script), instead of running that again.
    pub fn cache_setup(mut self, cache: bool) -> Self {
        self.cache_setup = cache;
        self
    }

    /// Leaves out the memory of the [snapshot](Engine::sandbox_from) that it starts from.
    pub fn files_only(mut self, files_only: bool) -> Self {
        self.files_only = files_only;
        self
    }

    pub(crate) fn on_last_snapshot_of(self, sandbox: SandboxInfo) -> Self {
        Self { reads: Some(sandbox), ..self }
    }

    /// Makes the sandbox: [`Self::declare`], then [`PendingSandbox::start`].
    pub async fn create(self) -> Result<Sandbox> {
        self.declare().await?.start().await
    }

    /// Checks the settings, and lists the sandbox as pending. This part is quick.
    pub async fn declare(self) -> Result<PendingSandbox> {
        self.check()?;
        blocking(move || PendingSandbox::declare(self)).await
    }

    pub(super) fn resolved_workdir(&self) -> PathBuf {
        let subdirectory = self.repo.as_ref().map_or("", |repo| &repo.subdirectory);
        let default = || Path::new(WORKSPACE).join(subdirectory).components().collect();
        self.workdir.clone().unwrap_or_else(default)
    }

    /// Checks the settings by themselves: all but what turns on this host, its images and its secrets.
    pub fn check(&self) -> Result<()> {
        let (size, spec, workdir) = (self.size, &self.spec, self.resolved_workdir());
        agents::check(self)?;
        if !spec.policy.is_empty() && !spec.policy()?.has_only_rules() {
            let why =
                "only an account's policy has trust rules or an approval_timeout; move them there";
            return Err(Error::Unsupported(why.into()));
        }
        check::size(size.cpus, size.memory_mib)?;
        check::range("the disk size, in GiB,", size.disk_gib, 1..=50)?;
        check::range("the record limit, in MiB,", spec.record_mib, 1..=1 << 20)?;
        let heartbeat = spec.heartbeat_timeout.as_secs();
        check::range("the heartbeat timeout, in seconds,", heartbeat, 2..=86_400)?;
        let idle = self.idle_timeout.map_or(1, |timeout| timeout.as_secs());
        check::range("the idle timeout, in seconds,", idle, 1..=u32::MAX.into())?;
        SetupCache::check(self)?;
        if self.files_only && self.origin.is_none() {
            return Err(Error::Invalid(
                "--files-only is for a snapshot; name one, or leave it out".into(),
            ));
        }
        self.name.as_deref().map_or(Ok(()), check::sandbox_name)?;
        check::env(&spec.env)?;
        if let Some(error) = spec.known_hosts.iter().find_map(|it| it.parse::<Rule>().err()) {
            return Err(Error::Invalid(format!("the known host {error}")));
        }
        self.secrets.iter().try_for_each(|name| secrets::check_name(name))?;
        check::text("the working folder", &workdir)?;
        if !workdir.is_absolute() || workdir.to_str().is_none() {
            return Err(Error::Invalid(format!(
                "the working folder {workdir:?} must start with /, and be UTF-8"
            )));
        }
        if let Some(name) = spec.summarised_folders.iter().find(|n| n.is_empty() || n.contains('/'))
        {
            return Err(Error::Invalid(format!(
                "{name:?} is not a folder's name; give one with no /"
            )));
        }
        spec.sensitive_paths.iter().try_for_each(|glob| check::glob(glob))?;
        self.packages.iter().try_for_each(|package| setup::check_package(package))?;
        self.repo.as_ref().map_or(Ok(()), Repo::check)?;
        spec.services.keys().try_for_each(|name| check::name(name))?;
        let mut scripts = spec.init_script.iter().chain(spec.services.values());
        scripts.try_for_each(|script| check::text("a script", script))
    }
}
