//! Signs browsers in and out.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use caged_api::{BrowserLink, BrowserLogin, BrowserProof, BrowserSignIn};
use caged_common::clock::from_millis;
use caged_common::ids::fingerprint;

use crate::Role;
use crate::accounts::{Halves, LOGIN_LIFETIME, Login};
use crate::app::App;
use crate::browser::cookie;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::listener::Peer;
use crate::problem::{Refusal, Result};

/// Makes a ticket that signs one browser in, with the caller's key.
#[utoipa::path(post, path = "/v1/auth/browser/link", tag = "auth",
    responses((status = 200, body = BrowserLink)))]
pub async fn browser_link(caller: Caller) -> Result<Json<BrowserLink>> {
    // A login that may not make keys could otherwise renew itself for ever.
    if caller.login_id().is_some() {
        return Err(Refusal::forbidden("only a key can make a link; run `caged dashboard`"));
    }
    let links = &caller.app.browsers.links;
    let ticket = links.issue(&caller.member.id, caller.key_hash)?;
    Ok(Json(BrowserLink { ticket, expires_in: links.lifetime.as_secs() }))
}

/// Signs a browser in. Its requests then need the cookie that this sets, and the proof.
#[utoipa::path(post, path = "/v1/auth/browser", tag = "auth", security(()),
    request_body = BrowserSignIn, responses((status = 200, body = BrowserProof)))]
pub async fn sign_in(
    State(app): State<Arc<App>>,
    Extension(Peer(peer)): Extension<Peer>,
    headers: HeaderMap,
    Input(BrowserSignIn { ticket, key }): Input<BrowserSignIn>,
) -> Result<impl IntoResponse> {
    let key_hash = match (ticket, key) {
        (Some(ticket), None) => app.browsers.links.redeem(ticket.trim()).ok_or_else(|| {
            Refusal::unauthorized("this link is used up or has lapsed; run `caged dashboard` again")
        })?,
        (None, Some(key)) => fingerprint(key.trim()),
        _ => return Err(Refusal::invalid("give either a ticket or a key")),
    };
    // An agent's key is nobody's, by this look-up.
    if app.accounts.holder(&key_hash)?.is_none() {
        return Err(Refusal::unauthorized(
            "the key is unknown, revoked or an agent's; `caged keys create` makes one",
        ));
    }
    let user_agent = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok());
    let (user_agent, address) = (user_agent.unwrap_or_default(), peer.ip().to_canonical());
    let Halves { cookie, proof } =
        app.accounts.create_login(key_hash, user_agent, address, &cookie::sent(&headers))?;
    app.browsers.note_visit();
    Ok((cookie::set(&app, &headers, &cookie, LOGIN_LIFETIME), Json(BrowserProof { proof })))
}

/// Ends the login that asks.
#[utoipa::path(delete, path = "/v1/auth/browser", tag = "auth", responses((status = 204)))]
pub async fn sign_out(caller: Caller, headers: HeaderMap) -> Result<impl IntoResponse> {
    let id = caller.login_id().ok_or_else(|| {
        Refusal::forbidden("a key is no browser's login; end one at /v1/account/sessions")
    })?;
    caller.app.accounts.end_login(id)?;
    Ok((StatusCode::NO_CONTENT, cookie::set(&caller.app, &headers, "", Duration::ZERO)))
}

/// Lists the caller's browser logins or, for an owner, the account's.
#[utoipa::path(get, path = "/v1/account/sessions", tag = "account",
    responses((status = 200, body = [BrowserLogin])))]
pub async fn list_logins(caller: Caller) -> Result<Json<Vec<BrowserLogin>>> {
    let describe = |login: Login| BrowserLogin {
        current: caller.login_id() == Some(&login.id),
        id: login.id,
        member_id: login.member_id,
        user_agent: login.user_agent,
        ip: login.address,
        created_at: from_millis(login.created),
        last_active_at: from_millis(login.last_used),
        expires_at: from_millis(login.expires),
    };
    Ok(Json(visible_logins(&caller)?.into_iter().map(describe).collect()))
}

/// Ends a browser login. That of another key takes the scope `full`.
#[utoipa::path(delete, path = "/v1/account/sessions/{id}", tag = "account",
    responses((status = 204)))]
pub async fn revoke_login(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let login = visible_logins(&caller)?.into_iter().find(|login| login.id == id);
    let login = login.ok_or_else(|| {
        Refusal::not_found(format!("there is no browser login {id:?}; see /v1/account/sessions"))
    })?;
    if login.key_hash != caller.key_hash {
        caller.check_full()?;
    }
    caller.app.accounts.end_login(&id)?;
    Ok(StatusCode::NO_CONTENT)
}

fn visible_logins(Caller { app, member, .. }: &Caller) -> Result<Vec<Login>> {
    let mut logins = app.accounts.logins(&member.account_id)?;
    logins.retain(|login| member.role == Role::Owner || login.member_id == member.id);
    Ok(logins)
}
