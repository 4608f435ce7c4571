//! Who asks, and what they may do. Every route that is not public passes through here.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime};

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use caged::{Engine, Sandbox, SandboxInfo};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::OwnedMutexGuard;

use crate::app::App;
use crate::problem::{Refusal, Result};
use crate::util::fingerprint;
use crate::{Account, Error, Member, Plan, Role, Scope};

/// How often a request that lasts checks that its key still holds.
const RECHECK: Duration = Duration::from_secs(2);

/// The one route that takes a body and changes nothing.
const VERIFY: &str = "/v1/sessions/{id}/verify";

/// How the WebSockets' routes end.
const SOCKETS: [&str; 3] = ["/process", "/terminal", "/tunnel"];

/// Keeps the account's other requests from counting its sandboxes, where its plan has limits.
pub type Admission = Option<OwnedMutexGuard<()>>;

#[derive(Clone)]
pub struct Caller {
    pub app: Arc<App>,
    /// It finds only what the caller may see.
    pub engine: Engine,
    pub account: Account,
    pub member: Member,
    pub key_hash: [u8; 32],
    scope: Scope,
}

#[derive(Deserialize)]
struct SocketQuery {
    token: String,
}

pub async fn authenticate(
    State(app): State<Arc<App>>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let is_socket = SOCKETS.iter().any(|name| route.as_str().ends_with(name));
    let bearer = request.headers().get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, key) = value.to_str().ok()?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| fingerprint(key.trim()))
    });
    // A browser cannot give a socket a header.
    let in_query = || {
        let query = Query::try_from_uri(request.uri()).ok().filter(|_| is_socket)?;
        let SocketQuery { token } = query.0;
        Some(app.socket_tickets.redeem(&token).unwrap_or_else(|| fingerprint(token)))
    };
    let unauthorized = |detail| Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    let key_hash = bearer.or_else(in_query).ok_or_else(|| {
        unauthorized(
            "there is no key; send one as `Authorization: Bearer KEY`, or run `caged login`",
        )
    })?;
    let (account, member, key) = app.accounts.holder(&key_hash)?.ok_or_else(|| {
        unauthorized("the key is unknown or revoked; get another with `caged login`")
    })?;
    app.accounts.note_use(&key);

    let caller = Caller::new(app, account, member, key.scope, key_hash);
    if !request.method().is_safe() && route.as_str() != VERIFY {
        caller.check_writer()?;
    }
    tracing::Span::current().record("member", &caller.member.id);
    request.extensions_mut().insert(caller.clone());
    let mut revoked = Box::pin(caller.revoked());
    let response = tokio::select! {
        response = next.run(request) => response,
        () = &mut revoked => return Err(unauthorized("the key was revoked meanwhile")),
    };
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    Ok(response.map(|body| cut_at(revoked, body)))
}

/// The body ends in an error, so that what was cut short does not pass for whole.
fn cut_at(revoked: impl Future<Output = ()> + Send + Unpin + 'static, body: Body) -> Body {
    let mut chunks = body.into_data_stream().take_until(revoked);
    Body::from_stream(stream::poll_fn(move |context| {
        let next = ready!(chunks.poll_next_unpin(context));
        let cut = || chunks.take_result().map(|()| Err(axum::Error::new("the key was revoked")));
        Poll::Ready(next.or_else(cut))
    }))
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.remove().ok_or_else(|| Refusal::internal(&"a route checks no key"))
    }
}

impl Caller {
    fn new(
        app: Arc<App>,
        account: Account,
        member: Member,
        scope: Scope,
        key_hash: [u8; 32],
    ) -> Self {
        let engine = match member.role {
            Role::Owner => app.engine.as_owner(&account.id, &member.id),
            Role::Member => app.engine.as_member(&account.id, &member.id),
        };
        Self { app, engine, account, member, key_hash, scope }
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

    /// Refuses so many new sandboxes, if the plan does. Keep the answer until they count.
    pub async fn admit_new(&self, count: usize) -> Result<Admission> {
        let admission = self.admit_running(count).await?;
        let Some(limit) = self.account.plan.quota().per_day else { return Ok(admission) };
        let yesterday = SystemTime::now() - Duration::from_hours(24);
        let newest = self.whole_account().all_sandboxes(0, limit).await?;
        if newest.iter().filter(|it| it.created_at > yesterday).count() + count > limit as usize {
            return Err(self.over_plan(&format!(
                "{limit} new sandboxes in 24 hours; wait, or wake an old one"
            )));
        }
        Ok(admission)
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

    /// Returns once the key no longer gives what it gave.
    pub async fn revoked(self) {
        let role = |holder: Option<(_, Member, _)>| holder.map(|(_, member, _)| member.role);
        loop {
            tokio::time::sleep(RECHECK).await;
            let holder = self.app.accounts.holder(&self.key_hash);
            if holder.ok().and_then(role) != Some(self.member.role) {
                return;
            }
        }
    }
}
