//! The entry point of the library.

mod builder;
mod fetch;
mod gate;
mod history;
mod hosting;
mod images;
mod last_snapshot;
mod secrets;
mod snapshots;
mod spending;
mod state;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use self::builder::EngineBuilder;
pub use self::fetch::{Fetch, Fetched};
pub use self::images::ImageInfo;
pub(crate) use self::state::{Reservation, State};
use crate::error::{Error, Result};
use crate::network::Shield;
use crate::progress::{Progress, Reporter};
use crate::record::{Scope, Store};
use crate::util::blocking;
use crate::{Check, Sandbox, SandboxBuilder, SandboxInfo, backup, doctor};

/// Makes sandboxes, and reads their records. Clones share one state folder, and so may any number
/// of processes.
///
/// Wherever a method takes `which`, that is a sandbox's id or name, or `last`. For a session, it
/// may also be the session's own id, and a sandbox means its newest.
#[derive(Clone)]
pub struct Engine {
    pub(crate) state: Arc<State>,
    pub(crate) progress: Reporter,
    /// Whose its new sandboxes are.
    pub(crate) account: String,
    pub(crate) member: String,
    scope: Scope,
}

impl Engine {
    /// The account of the sandboxes of an engine that was given no other.
    pub const DEFAULT_ACCOUNT: &str = "local";

    /// Their member.
    pub const DEFAULT_MEMBER: &str = "operator";

    /// Opens the default state folder.
    pub fn open() -> Result<Self> {
        Self::builder().open()
    }

    pub(crate) fn new(state: Arc<State>) -> Self {
        Self {
            state,
            progress: Arc::new(|_| {}),
            account: Self::DEFAULT_ACCOUNT.into(),
            member: Self::DEFAULT_MEMBER.into(),
            scope: Scope::default(),
        }
    }

    /// Starts from the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::new()
    }

    /// The same engine, for one member of an account. Its new sandboxes are that member's, and it
    /// finds no others, nor their sessions. Names are unique within an account.
    #[must_use]
    pub fn as_member(&self, account: &str, member: &str) -> Self {
        let scope = Scope { account: Some(account.into()), member: Some(member.into()) };
        Self { account: account.into(), member: member.into(), scope, ..self.clone() }
    }

    /// As [`Self::as_member`], but it finds all of the account's sandboxes.
    #[must_use]
    pub fn as_owner(&self, account: &str, member: &str) -> Self {
        let mut engine = self.as_member(account, member);
        engine.scope.member = None;
        engine
    }

    /// The same engine, but its long work reports here, from any thread.
    #[must_use]
    pub fn with_progress(&self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self.clone() }
    }

    /// The account of its new sandboxes.
    pub fn account(&self) -> &str {
        &self.account
    }

    /// Their member.
    pub fn member(&self) -> &str {
        &self.member
    }

    /// Whether it finds all of that account's sandboxes, and not only that member's.
    pub fn is_owner(&self) -> bool {
        self.scope.member.is_none()
    }

    /// Whether it acts for all of the host's own account.
    pub(crate) fn owns_host(&self) -> bool {
        self.account == Self::DEFAULT_ACCOUNT && self.is_owner()
    }

    /// The state folder.
    pub fn home(&self) -> &Path {
        self.state.home.path()
    }

    /// Describes a new sandbox.
    pub fn sandbox(&self) -> SandboxBuilder {
        SandboxBuilder::new(self.clone())
    }

    /// A handle to a sandbox that this engine runs, or that is stopped. While any handle lasts, no
    /// other process can have one.
    pub async fn attach(&self, which: &str) -> Result<Sandbox> {
        let (state, scope, which) = (Arc::clone(&self.state), self.scope.clone(), which.to_owned());
        blocking(move || state.attach(&state.record.find_sandbox(&scope, &which)?)).await
    }

    /// Finds a sandbox, whichever process runs it, and also one that was destroyed.
    pub async fn sandbox_info(&self, which: &str) -> Result<SandboxInfo> {
        let which = which.to_owned();
        self.with_state(move |state, scope| {
            state.record.find_sandbox(scope, &which).map(|info| state.up_to_date(info))
        })
        .await
    }

    /// The sandboxes that are not destroyed, the newest first.
    pub async fn sandboxes(&self) -> Result<Vec<SandboxInfo>> {
        self.list(|store, scope| store.existing_sandboxes(scope)).await
    }

    /// Up to `limit` sandboxes, destroyed ones too, the newest first, after skipping `offset`.
    pub async fn all_sandboxes(&self, offset: u64, limit: u32) -> Result<Vec<SandboxInfo>> {
        self.list(move |store, scope| store.sandboxes(scope, offset, limit)).await
    }

    /// Keeps sandboxes from this port on every address of the host's, whatever routes and private
    /// addresses are allowed. Call it before serving anything there that controls sandboxes.
    pub fn shield_port(&self, port: u16) -> Shield {
        Shield::raise(&self.state.shields, port)
    }

    /// Checks what this host needs for each isolation.
    pub async fn doctor(&self) -> Result<Vec<Check>> {
        self.with_state(|state, _| doctor::examine(state)).await
    }

    /// Copies the state folder into a new or empty `folder`, while sandboxes and other processes go
    /// on. That has every account's record, keys and snapshots, but no sandbox's own disk.
    /// [`EngineBuilder::restore`] is the way back.
    pub async fn back_up(&self, folder: impl AsRef<Path>) -> Result<()> {
        if !self.owns_host() {
            return Err(Error::Forbidden("only the host's owner may back it up".into()));
        }
        let folder = folder.as_ref().to_owned();
        self.with_state(move |state, _| {
            backup::save(state.home.path(), &state.record.store, &folder)
        })
        .await
    }

    async fn list(
        &self,
        select: impl FnOnce(&Store, &Scope) -> Result<Vec<SandboxInfo>> + Send + 'static,
    ) -> Result<Vec<SandboxInfo>> {
        self.with_state(|state, scope| {
            let stored = select(&state.record.store, scope)?;
            Ok(stored.into_iter().map(|info| state.up_to_date(info)).collect())
        })
        .await
    }

    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State, &Scope) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (state, scope) = (Arc::clone(&self.state), self.scope.clone());
        blocking(move || work(&state, &scope)).await
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("home", &self.home()).finish_non_exhaustive()
    }
}
