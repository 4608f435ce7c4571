//! Who asks, and what they may do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use caged::{Engine, Sandbox, SandboxInfo, Toolbox};
use caged_pipelines::Pipelines;
use caged_workforce::Workforce;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use crate::accounts::{AgentKey, Credential};
use crate::app::App;
use crate::problem::{Refusal, Result};
use crate::{Account, Error, Member, Plan, Role, Scope};

/// How often a request that lasts checks that its key still holds.
pub const RECHECK: Duration = Duration::from_secs(2);

/// Keeps the account's other requests from counting its sandboxes, where its plan has limits.
pub type Admission = Option<OwnedMutexGuard<()>>;

#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    /// It finds only what the caller may see.
    pub engine: Engine,
    pub account: Account,
    pub member: Member,
    pub credential: Credential,
    /// Of the key that it stands for.
    pub key_hash: [u8; 32],
    /// If that is an agent's, which acts as its maker's member.
    pub agent: Option<AgentKey>,
    scope: Scope,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| Refusal::internal(&"a route checks no key"))
    }
}

impl Caller {
    /// Whose it is, if anyone's.
    pub fn identify(app: Arc<App>, credential: Credential) -> Result<Option<Self>, Error> {
        let Some(key_hash) = app.accounts.key_behind(&credential)? else { return Ok(None) };
        if let Some(shift) = app.workforce.key_holder(&key_hash) {
            let member = match Self::standing_for(app, &shift.account, &shift.member) {
                Err(Error::NotFound(_)) => return Ok(None),
                member => member?,
            };
            return Ok(Some(Self {
                credential,
                key_hash,
                agent: Some(shift.into()),
                scope: Scope::Sandbox,
                ..member
            }));
        }
        let agent = app.accounts.agent_key(&key_hash)?;
        let held =
            app.accounts.holder(&agent.as_ref().and_then(|it| it.maker).unwrap_or(key_hash))?;
        let Some((account, member, key)) = held else { return Ok(None) };
        app.accounts.note_use(&key);
        let scope = if agent.is_some() { Scope::Sandbox } else { key.scope };
        Ok(Some(Self { credential, key_hash, agent, scope, ..Self::new(app, account, member) }))
    }

    /// A member as they stand now, for work that goes on without their key.
    pub fn standing_for(app: Arc<App>, account: &str, member: &str) -> Result<Self, Error> {
        let (account, member) =
            (app.accounts.find(account)?, app.accounts.member(account, member)?);
        Ok(Self::new(app, account, member))
    }

    fn new(app: Arc<App>, account: Account, member: Member) -> Self {
        let engine = match member.role {
            Role::Owner => app.engine.as_owner(&account.id, &member.id),
            Role::Member => app.engine.as_member(&account.id, &member.id),
        };
        let (credential, key_hash) = (Credential::Key([0; 32]), [0; 32]);
        let (agent, scope) = (None, Scope::Sandbox);
        Self { app, engine, account, member, credential, key_hash, agent, scope }
    }

    /// If the caller is a browser.
    pub fn login_id(&self) -> Option<&str> {
        match &self.credential {
            Credential::Login(id) => Some(id),
            Credential::Key(_) => None,
        }
    }

    pub fn pipelines(&self) -> Pipelines {
        self.app.pipelines.acting_as(&self.engine)
    }

    pub fn workforce(&self) -> Workforce {
        self.app.workforce.acting_as(&self.engine)
    }

    /// A sandbox's tools, with a record that names this caller.
    pub fn tools(&self, sandbox: &Sandbox, via: &'static str) -> Toolbox {
        let name = self.agent.as_ref().map_or(&self.member.id, |agent| &agent.id);
        sandbox.tools().via(via).caller(name)
    }

    /// Does `work`. For an agent, it first passes the gate as this call to a tool would.
    pub async fn gated<T>(
        &self,
        sandbox: &Sandbox,
        (tool, arguments): (&str, impl FnOnce() -> Value),
        work: impl Future<Output = Result<T>>,
        succeeded: impl FnOnce(&T) -> bool,
    ) -> Result<T> {
        match self.agent {
            Some(_) => self.tools(sandbox, "rest").guard(tool, arguments(), work, succeeded).await,
            None => work.await,
        }
    }

    pub async fn sandbox(&self, which: &str) -> Result<Sandbox> {
        let sandbox = self.engine.attach(which).await?;
        // One that is being made belongs to its request, and goes with that.
        if sandbox.state() != caged::SandboxState::Pending {
            self.app.hold(&sandbox);
        }
        self.app.revivals.wait_for(sandbox.id()).await;
        Ok(sandbox)
    }

    pub fn check_writer(&self) -> Result<()> {
        if self.scope == Scope::ReadOnly {
            return Err(Refusal::forbidden(
                "this key is read-only; use one with the scope sandbox",
            ));
        }
        Ok(())
    }

    pub fn check_full(&self) -> Result<()> {
        if self.scope != Scope::Full {
            return Err(Refusal::forbidden(
                "this key cannot manage keys or secrets; use one with the scope full",
            ));
        }
        Ok(())
    }

    /// For what holds for the whole account.
    pub fn check_account_owner(&self, to: &str) -> Result<()> {
        if self.member.role != Role::Owner || self.scope != Scope::Full {
            return Err(Refusal::forbidden(format!("only an owner may {to}, with a full key")));
        }
        Ok(())
    }

    /// The owners of the operator's account may use the host itself, with any key of theirs.
    pub fn owns_host(&self) -> bool {
        self.account.id == Engine::DEFAULT_ACCOUNT && self.member.role == Role::Owner
    }

    pub fn check_operator(&self, to: &str) -> Result<()> {
        if !self.owns_host() || self.scope != Scope::Full {
            return Err(Refusal::forbidden(format!("only the operator may {to}, with a full key")));
        }
        Ok(())
    }

    /// Any other image would have the server use its own logins, and its place in the network.
    pub async fn check_image(&self, name: &str) -> Result<()> {
        if self.check_operator("").is_err() && !self.engine.offers_image(name).await? {
            return Err(Refusal::forbidden(format!(
                "this server has no image {name:?}; ask its operator to `caged image pull` it"
            )));
        }
        Ok(())
    }

    /// For a sandbox whose settings came from a pipeline or a persona, which anyone may have written.
    pub async fn check_declared(&self, sandbox: &SandboxInfo) -> Result<()> {
        self.app.check_isolation(sandbox.isolation)?;
        self.check_image(&sandbox.template).await
    }

    /// Whoever starts a shift must not lift what its persona was given.
    pub fn check_off_shift(&self, sandbox: &Sandbox, setting: &str) -> Result<()> {
        if self.app.workforce.is_on_shift(sandbox.id()) {
            return Err(Refusal::forbidden(format!(
                "a persona is on a shift in it, and the {setting} is the persona's; see `caged persona set`"
            )));
        }
        Ok(())
    }

    /// Refuses so many new sandboxes, if the plan does. Keep the answer until they count.
    pub async fn admit_new(&self, count: usize) -> Result<Admission> {
        let admission = self.admit_running(count).await?;
        self.check_daily(count).await.map(|()| admission)
    }

    /// The part of that which no other sandbox's end can change.
    pub async fn check_daily(&self, count: usize) -> Result<()> {
        let Some(limit) = self.account.plan.quota().per_day else { return Ok(()) };
        let yesterday = SystemTime::now() - Duration::from_hours(24);
        let newest = self.whole_account().all_sandboxes(0, limit).await?;
        if newest.iter().filter(|it| it.created_at > yesterday).count() + count > limit as usize {
            return Err(self.over_plan(&format!(
                "{limit} new sandboxes in 24 hours; wait, or wake an old one"
            )));
        }
        Ok(())
    }

    /// The same for one that is to run again.
    pub async fn admit_again(&self) -> Result<Admission> {
        self.admit_running(1).await
    }

    async fn admit_running(&self, count: usize) -> Result<Admission> {
        if self.account.plan == Plan::Unlimited {
            return Ok(None);
        }
        let admission = self.app.admission(&self.account.id).lock_owned().await;
        if let Some(limit) = self.account.plan.quota().at_once {
            let counts = |it: &&SandboxInfo| it.state.is_live() || self.app.revivals.is_due(&it.id);
            if self.whole_account().sandboxes().await?.iter().filter(counts).count() + count > limit
            {
                return Err(self.over_plan(&format!(
                    "{limit} at once, asleep or not; stop or destroy a sandbox"
                )));
            }
        }
        Ok(Some(admission))
    }

    fn whole_account(&self) -> Engine {
        self.app.engine.as_owner(&self.account.id, &self.member.id)
    }

    fn over_plan(&self, allowed: &str) -> Refusal {
        Error::PlanLimit(format!("the {} plan allows {allowed}", self.account.plan)).into()
    }

    /// Returns once the key, or the login, no longer gives what it gave.
    pub async fn revoked(self) {
        loop {
            tokio::time::sleep(RECHECK).await;
            let now = Self::identify(Arc::clone(&self.app), self.credential.clone()).ok().flatten();
            if now.is_none_or(|now| now.member.role != self.member.role) {
                return;
            }
        }
    }
}
