//! The entry point of the library.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use caged_images::{Cache, Image};

use crate::config::Config;
use crate::error::{Error, OnPath, Result};
use crate::home::{self, Home};
use crate::network::{self, Operator, Shield};
use crate::progress::{self, Progress, Reporter};
use crate::record::Record;
use crate::util::blocking;
use crate::{Check, Event, Receipt, SandboxBuilder, Session, doctor};

/// Makes sandboxes, and reads their records. Clones share one state folder, and so may any number
/// of processes.
///
/// Wherever a method takes `which`, that is a session's id, a sandbox's id or name (meaning its
/// newest session), or `last`.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<State>);

pub(crate) struct State {
    pub home: Home,
    pub cache: Cache,
    pub record: Arc<Record>,
    pub operator: Operator,
    pub progress: Reporter,
}

/// Settings for an [`Engine`]. Those for the network add to `config.toml` in the state folder.
#[must_use]
pub struct EngineBuilder {
    home: Option<PathBuf>,
    cache: Option<PathBuf>,
    progress: Reporter,
    network: network::Options,
}

impl EngineBuilder {
    /// The state folder. The default is `$CAGED_HOME`, or `caged` in the XDG state folder.
    pub fn home(mut self, path: impl Into<PathBuf>) -> Self {
        self.home = Some(path.into());
        self
    }

    /// Where images and kernels are kept. The default is `$CAGED_CACHE`, or `caged` in the XDG
    /// cache folder.
    pub fn cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.cache = Some(path.into());
        self
    }

    /// Called, on another thread, as a kernel or an image is built.
    pub fn on_progress(mut self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.progress = Arc::new(report);
        self
    }

    /// Lets sandboxes reach a name, address or range that is not public, if their own mode allows.
    /// It is written as an allowlist entry.
    pub fn allow_private(mut self, entry: impl Into<String>) -> Self {
        self.network.allow_private.push(entry.into());
        self
    }

    /// Sends connections for `name:port` to `address:port`, which need not be public.
    pub fn route(mut self, from: impl Into<String>, to: impl Into<String>) -> Self {
        self.network.routes.push((from.into(), to.into()));
        self
    }

    /// Has sandboxes trust the certificates in this file, beside those that the host trusts.
    pub fn extra_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.network.extra_ca.push(path.into());
        self
    }

    /// The upstream proxy, instead of `HTTPS_PROXY` and `NO_PROXY`. An empty `url` means none.
    pub fn proxy(mut self, url: impl Into<String>, no_proxy: impl Into<String>) -> Self {
        self.network.proxy = Some((url.into(), no_proxy.into()));
        self
    }

    /// Opens the state folder, creating it if need be, and cleans up after processes that died.
    pub fn open(self) -> Result<Engine> {
        let unset = |name| Error::Invalid(format!("there is no home folder; set {name}"));
        let home = self.home.or_else(home::default_path).ok_or_else(|| unset("CAGED_HOME"))?;
        let cache = self.cache.or_else(caged_images::default_cache_dir);
        let cache = cache.ok_or_else(|| unset("CAGED_CACHE"))?;
        let cache = Cache::new(std::path::absolute(&cache).on("use the cache", &cache)?);
        let home = Home::open(&home)?;
        let operator = Operator::new(&Config::read(home.path())?, self.network)?;
        let record = Arc::new(Record::open(home.path())?);
        let state = State { home, cache, record, operator, progress: self.progress };
        state.recover()?;
        Ok(Engine(Arc::new(state)))
    }
}

impl Engine {
    /// Opens the default state folder.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    /// Starts from the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder {
            home: None,
            cache: None,
            progress: Arc::new(|_| {}),
            network: Default::default(),
        }
    }

    /// Describes a new sandbox.
    pub fn sandbox(&self) -> SandboxBuilder {
        SandboxBuilder::new(self.clone())
    }

    /// Keeps sandboxes from this port on every address of the host's, whatever routes and private
    /// addresses are allowed. Call it before serving anything there that controls sandboxes.
    pub fn shield_port(&self, port: u16) -> Shield {
        Shield::raise(&self.0.operator.settings, port)
    }

    /// Up to `limit` sessions, the newest first, after skipping `offset`.
    pub async fn sessions(&self, offset: u64, limit: u32) -> Result<Vec<Session>> {
        self.with_state(move |state| state.record.sessions(offset, limit)).await
    }

    /// Finds a session.
    pub async fn session(&self, which: &str) -> Result<Session> {
        self.with_session(which, |_, session| Ok(session)).await
    }

    /// Up to `limit` of a session's events, in order, after the one numbered `after`. The first
    /// event is number 1.
    pub async fn events(&self, which: &str, after: u64, limit: u32) -> Result<Vec<Event>> {
        self.with_session(which, move |record, session| record.events(&session.id, after, limit))
            .await
    }

    /// A session's receipt. While the session is active, it covers the events so far.
    pub async fn receipt(&self, which: &str) -> Result<Receipt> {
        self.with_session(which, |record, session| record.receipt(&session.id)).await
    }

    /// Checks a session's events against its receipt, and that against this installation's key.
    /// A difference is [`Error::Tampered`].
    pub async fn verify(&self, which: &str) -> Result<Receipt> {
        self.with_session(which, |record, session| record.verify(&session.id, None)).await
    }

    /// Also checks a receipt that was kept elsewhere. Only that can show that a session was deleted
    /// whole, or replaced by an older copy of itself.
    pub async fn verify_receipt(&self, receipt: &Receipt) -> Result<()> {
        let kept = receipt.clone();
        self.with_state(move |state| state.record.verify(kept.session_id(), Some(&kept)).map(drop))
            .await
    }

    /// Builds the guest kernel, unless it is cached, from the distribution's source package or
    /// from a source `tarball`. Returns its path.
    pub async fn build_kernel(&self, tarball: Option<&Path>) -> Result<PathBuf> {
        let tarball = tarball.map(Path::to_owned);
        self.with_state(move |state| state.kernel(tarball.as_deref())).await
    }

    /// Builds a template's image, unless it is cached. Returns its digest.
    pub async fn pull_template(&self, name: &str) -> Result<String> {
        let name = name.to_owned();
        self.with_state(move |state| Ok(state.template(&name)?.id().to_owned())).await
    }

    /// Checks what this host needs for each isolation.
    pub async fn doctor(&self) -> Result<Vec<Check>> {
        self.with_state(doctor::examine).await
    }

    pub(crate) async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = Arc::clone(&self.0);
        blocking(move || work(&state)).await
    }

    async fn with_session<T: Send + 'static>(
        &self,
        which: &str,
        work: impl FnOnce(&Record, Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let which = which.to_owned();
        self.with_state(move |state| work(&state.record, state.record.find(&which)?)).await
    }
}

impl State {
    pub fn kernel(&self, tarball: Option<&Path>) -> Result<PathBuf> {
        self.cache
            .build_kernel(tarball, &progress::for_images(&self.progress))
            .map_err(Error::image)
    }

    pub fn template(&self, name: &str) -> Result<Image> {
        self.cache.template(name, &progress::for_images(&self.progress)).map_err(Error::image)
    }

    /// Closes the sessions, and removes the disks, of sandboxes whose process has died.
    fn recover(&self) -> Result<()> {
        let orphans = self.home.adopt_orphans()?;
        for session in self.record.active_sessions()? {
            let sandbox = &session.sandbox_id;
            if orphans.iter().any(|folder| folder.is_for(sandbox))
                || !self.home.has_folder_for(sandbox)
            {
                self.record.close_abandoned(&session.id)?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("home", &self.0.home.path()).finish_non_exhaustive()
    }
}
