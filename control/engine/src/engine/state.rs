//! What all clones of an engine share, and who owns which sandbox.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use caged_egress::Shields;
use caged_images::{Cache, Image};

use crate::approval::Approvals;
use crate::config::Config;
use crate::cost::{Caps, Pools};
use crate::error::{Error, Result};
use crate::home::{Home, SandboxFolder};
use crate::limits::Limits;
use crate::network::{SharedTls, Tls, roots};
use crate::operator::{Operator, Options};
use crate::progress::{self, Reporter};
use crate::record::{Record, Scope};
use crate::sandbox::{Ledger, Shared, Spec};
use crate::snapshot::{Quota, Shelf};
use crate::util::lock;
use crate::{Sandbox, SandboxInfo, SandboxState, SessionStatus};

pub struct State {
    pub home: Home,
    pub cache: Cache,
    pub record: Arc<Record>,
    pub shelf: Shelf,
    pub shields: Arc<Shields>,
    pub pools: Pools,
    pub approvals: Arc<Approvals>,
    options: Options,
    host_roots: OnceLock<Vec<String>>,
    tls: SharedTls,
    reserved_mib: Arc<AtomicU64>,
    handles: Mutex<HashMap<String, Weak<Shared>>>,
    /// Held while a sandbox is attached to, so that two callers get the same handle.
    attaching: Mutex<()>,
}

/// A share of the host's memory, until it is dropped.
pub struct Reservation {
    total: Arc<AtomicU64>,
    mib: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.mib, Ordering::Relaxed);
    }
}

impl State {
    pub(super) fn open(home: Home, cache: Cache, options: Options) -> Result<Self> {
        let record = Arc::new(Record::open(home.path())?);
        let state = Self {
            shelf: Shelf::open(home.path(), Arc::clone(&record))?,
            record,
            home,
            cache,
            shields: Arc::default(),
            pools: Pools::default(),
            approvals: Arc::default(),
            options,
            host_roots: OnceLock::new(),
            tls: SharedTls::default(),
            reserved_mib: Arc::default(),
            handles: Mutex::default(),
            attaching: Mutex::default(),
        };
        state.operator()?;
        state.quota()?;
        state.shelf.sweep()?;
        state.recover().map(|()| state)
    }

    /// The operator's settings as they are now, so that a change needs no restart.
    pub fn operator(&self) -> Result<Operator> {
        Operator::new(&Config::read(self.home.path())?, &self.options, &self.shields)
    }

    /// Whether a microVM that starts now gets a jail.
    pub fn has_jail(&self) -> Result<bool> {
        Ok(self.options.jail || Config::read(self.home.path())?.jail)
    }

    /// The limits on an account's spending, as they are now.
    pub fn caps(&self, account: &str) -> Result<Caps> {
        Caps::new(&Config::read(self.home.path())?, account)
    }

    /// The limits on snapshots, as they are now.
    pub fn quota(&self) -> Result<Quota> {
        Quota::new(&Config::read(self.home.path())?)
    }

    /// Every certificate that the host trusts. The first call reads files.
    pub fn roots(&self, operator: &Operator) -> Vec<String> {
        [&self.host_roots.get_or_init(roots::of_host)[..], &operator.extra_roots].concat()
    }

    pub fn tls(&self, operator: &Operator) -> Result<Tls> {
        self.tls.get(self.home.path(), self.roots(operator))
    }

    pub fn kernel(&self, tarball: Option<&Path>, progress: &Reporter) -> Result<PathBuf> {
        let report = progress::for_images(Arc::clone(progress));
        self.cache.build_kernel(tarball, &report).map_err(Error::image)
    }

    /// The image under a sandbox's disk.
    pub fn image_of(&self, info: &SandboxInfo) -> Result<Image> {
        let (name, id) = (&info.template, info.image.as_deref().unwrap_or_default());
        self.cache.image_by_id(id).map_err(Error::image)?.ok_or_else(|| {
            Error::Image(
                format!("its image ({name}, {id}) has left the cache; restore it there").into(),
            )
        })
    }

    /// Where images are unpacked for containers.
    pub fn trees(&self) -> PathBuf {
        self.cache.dir().join("trees")
    }

    /// Where the registries of each image are noted, under its id.
    pub fn registries(&self) -> PathBuf {
        self.cache.dir().join("registries")
    }

    pub fn reserve(&self, mib: u32, limits: &Limits) -> Result<Reservation> {
        let (mib, total) = (u64::from(mib), limits.total_memory_mib);
        let add = |taken: u64| Some(taken + mib).filter(|&sum| sum <= total);
        match self.reserved_mib.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add) {
            Ok(_) => Ok(Reservation { total: Arc::clone(&self.reserved_mib), mib }),
            Err(taken) => Err(Error::Capacity(format!(
                "the host has no room for {mib} MiB, as sandboxes hold {taken} of its {total}; ask \
                 for less --memory, stop or destroy one, or raise `total_memory` in config.toml"
            ))),
        }
    }

    pub fn register(&self, id: &str, shared: &Arc<Shared>) {
        let mut handles = lock(&self.handles);
        handles.retain(|_, handle| handle.strong_count() > 0);
        handles.insert(id.to_owned(), Arc::downgrade(shared));
    }

    fn handle(&self, id: &str) -> Option<Sandbox> {
        lock(&self.handles).get(id).and_then(Weak::upgrade).map(Sandbox)
    }

    /// The sandboxes that this process has a handle to: one account's, or all.
    pub(super) fn live_sandboxes(&self, account: Option<&str>) -> Vec<Sandbox> {
        let all: Vec<_> =
            lock(&self.handles).values().filter_map(Weak::upgrade).map(Sandbox).collect();
        all.into_iter().filter(|it| account.is_none_or(|account| it.is_of(account))).collect()
    }

    /// Stored totals lag by some seconds of running time, which only the sandbox's owner knows.
    pub(super) fn up_to_date(&self, stored: SandboxInfo) -> SandboxInfo {
        match self.handle(&stored.id) {
            Some(sandbox) => sandbox.bring_up_to_date(stored),
            None => stored,
        }
    }

    /// Ends that lag, for one sandbox or for all in `scope`.
    pub(super) fn store_running_time(&self, scope: &Scope, sandbox_id: Option<&str>) -> Result<()> {
        let all = || self.live_sandboxes(scope.account.as_deref());
        let sandboxes = sandbox_id.map_or_else(all, |id| Vec::from_iter(self.handle(id)));
        sandboxes.iter().try_for_each(Sandbox::store_running_time)
    }

    pub(super) fn attach(self: &Arc<Self>, info: &SandboxInfo) -> Result<Sandbox> {
        if let Some(other) = &info.installs_for {
            // What it leaves is cached for every account.
            return Err(Error::Forbidden(format!(
                "that sandbox prepares an image for {other}, and takes no commands; use {other}"
            )));
        }
        let _attaching = lock(&self.attaching);
        if let Some(sandbox) = self.handle(&info.id) {
            return Ok(sandbox);
        }
        if info.state == SandboxState::Destroyed {
            return Err(info.refusal());
        }
        let owned = || Error::State("another process runs the sandbox; use it from there".into());
        let ledger = self.take_over(self.home.adopt(&info.id)?.ok_or_else(owned)?)?;
        let ledger = ledger.ok_or_else(|| Error::Ended("the process that ran it died".into()))?;
        let spec = Spec::load(&ledger.folder)?;
        Ok(Sandbox::new(self, ledger, spec))
    }

    /// Cleans up after processes that died.
    fn recover(&self) -> Result<()> {
        self.home.for_each_orphan(|folder| self.take_over(folder).map(drop))?;
        let everyone = Scope::default();
        let sessions = self.record.store.active_sessions()?.into_iter().map(|row| row.sandbox_id);
        let sandboxes =
            self.record.store.existing_sandboxes(&everyone)?.into_iter().map(|it| it.id);
        for id in sessions.chain(sandboxes).filter(|id| !self.home.has_folder_for(id)) {
            self.close_sessions(&id, SandboxState::Destroyed)?;
            // Its owner may have destroyed it since it was listed.
            if let Some(mut info) = self.record.store.sandbox(&everyone, Some(&id))?
                && info.state != SandboxState::Destroyed
            {
                info.enter(SandboxState::Destroyed, Some("its folder is gone".into()));
                self.record.save_sandbox(&info)?;
            }
        }
        Ok(())
    }

    /// Ends whatever the last owner of `folder` left running. Returns the sandbox if it is kept.
    fn take_over(&self, folder: SandboxFolder) -> Result<Option<Ledger>> {
        // What cannot be removed now still has no owner, so the next recovery tries again.
        let Some(info) = self.record.store.sandbox(&Scope::default(), Some(&folder.id()))? else {
            return Ok(folder.remove().ok().and(None));
        };
        let state = match info.state {
            _ if !info.persistent || folder.is_saved() => SandboxState::Destroyed,
            state if state.is_live() => SandboxState::Stopped,
            state => state,
        };
        self.close_sessions(&info.id, state)?;
        let ledger = Ledger::new(Arc::clone(&self.record), folder, info);
        let _ = ledger.settle(state, Some("the process that ran it died".into()));
        Ok((state != SandboxState::Destroyed).then_some(ledger))
    }

    fn close_sessions(&self, sandbox_id: &str, state: SandboxState) -> Result<()> {
        let sessions = self.record.sessions_of(sandbox_id)?;
        let mut active = sessions.iter().filter(|session| session.status == SessionStatus::Active);
        active.try_for_each(|session| self.record.close_abandoned(&session.id, state))
    }
}
