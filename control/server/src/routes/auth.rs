//! Logging in from another device, and tickets for sockets.

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Json};
use caged_api::{DeviceApproval, DeviceCode, DeviceError, DevicePoll, DeviceToken, SocketTicket};
use caged_common::clock::rfc3339;
use caged_common::ids::random;
use serde::Deserialize;
use url::form_urlencoded;
use utoipa::IntoParams;

use crate::Scope;
use crate::app::App;
use crate::caller::Caller;
use crate::extract::{Input, Query};
use crate::listener::Peer;
use crate::problem::{Refusal, Result};

/// Sixteen letters that spell no word, and that nobody mistakes for a digit.
const ALPHABET: &[u8; 16] = b"BCDFGHJKMNPRTVWX";

const POLL_SECONDS: u64 = 3;

const HOW_TO_APPROVE: &str = "To approve a login, run this where you are logged in already, or on \
    the server's machine:\n\n    caged login approve CODE\n\n\
    The device then acts as you. Approve only a code that you asked for.\n";

/// A login that waits for approval.
pub struct Login {
    user_code: String,
    approved: Option<DeviceToken>,
}

#[derive(Deserialize, IntoParams)]
pub struct Prefilled {
    /// The code that the login shows.
    #[serde(alias = "user_code")]
    code: Option<String>,
}

/// Starts a login.
#[utoipa::path(post, path = "/v1/auth/device/code", tag = "auth", security(()),
    responses((status = 200, body = DeviceCode)))]
pub async fn device_code(
    State(app): State<Arc<App>>,
    Extension(Peer(peer)): Extension<Peer>,
) -> Result<Json<DeviceCode>> {
    let letters = random::<8>().map(|byte| char::from(ALPHABET[usize::from(byte % 16)]));
    let user_code = String::from_iter(letters);
    Ok(Json(DeviceCode {
        user_code: format!("{}-{}", &user_code[..4], &user_code[4..]),
        device_code: app
            .logins
            .issue(&peer.ip().to_string(), Login { user_code, approved: None })?,
        verification_url: format!("{}device", app.url),
        expires_in: app.logins.lifetime.as_secs(),
        interval: POLL_SECONDS,
    }))
}

/// Says how to approve a login. A browser is sent to the dashboard's page for that.
#[utoipa::path(get, path = "/device", tag = "auth", security(()), params(Prefilled),
    responses((status = 200, body = String), (status = 303)))]
pub async fn device_page(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Query(Prefilled { code }): Query<Prefilled>,
) -> Response {
    let accepted = headers.get(header::ACCEPT).and_then(|kinds| kinds.to_str().ok());
    if app.dashboard.is_none() || !accepted.is_some_and(|kinds| kinds.contains("text/html")) {
        return HOW_TO_APPROVE.into_response();
    }
    let encoded =
        |code: String| String::from_iter(form_urlencoded::byte_serialize(code.as_bytes()));
    let query = code.map(|code| format!("?code={}", encoded(code))).unwrap_or_default();
    Redirect::to(&format!("/#/device{query}")).into_response()
}

/// Gives an approved login its key, once.
#[utoipa::path(post, path = "/v1/auth/device/token", tag = "auth", security(()),
    request_body = DevicePoll,
    responses((status = 200, body = DeviceToken), (status = 400, body = DeviceError)))]
pub async fn device_token(State(app): State<Arc<App>>, Input(poll): Input<DevicePoll>) -> Response {
    let refuse = |error: &str, why: &str| {
        let error = DeviceError { error: error.into(), error_description: why.into() };
        (StatusCode::BAD_REQUEST, Json(error)).into_response()
    };
    if app.logins.peek(&poll.device_code, |login| login.approved.is_none()) == Some(true) {
        return refuse("authorization_pending", "nobody has run `caged login approve` yet");
    }
    match app.logins.redeem(&poll.device_code).and_then(|login| login.approved) {
        Some(token) => Json(token).into_response(),
        None => refuse("expired_token", "the login has lapsed; start another"),
    }
}

/// Approves a login, which then acts as the caller.
#[utoipa::path(post, path = "/v1/auth/device/approve", tag = "auth", request_body = DeviceApproval,
    responses((status = 204)))]
pub async fn approve_device(
    caller: Caller,
    Input(approval): Input<DeviceApproval>,
) -> Result<StatusCode> {
    caller.check_full()?;
    let scope = approval.scope.map_or(Ok(Scope::Full), |scope| scope.parse())?;
    let code = approval.user_code.to_uppercase().replace(['-', ' '], "");
    let Caller { app, member, .. } = &caller;
    let approve = |login: &mut Login| {
        let (_, access_token) = app.accounts.create_key(member, "login", scope)?;
        let (account_id, email) = (member.account_id.clone(), member.name.clone());
        let token = DeviceToken { access_token, token_type: "Bearer".into(), account_id, email };
        login.approved = Some(token);
        Ok(StatusCode::NO_CONTENT)
    };
    let waits = |login: &Login| login.user_code == code && login.approved.is_none();
    app.logins.find_map(|login| waits(login).then(|| approve(login))).unwrap_or_else(|| {
        Err(Refusal::not_found("no login waits with that code; check it, or start another"))
    })
}

/// Makes a ticket that stands for the caller's key, or login, in one WebSocket's address.
#[utoipa::path(post, path = "/v1/auth/socket-ticket", tag = "auth",
    responses((status = 200, body = SocketTicket)))]
pub async fn socket_ticket(caller: Caller) -> Result<Json<SocketTicket>> {
    let tickets = &caller.app.socket_tickets;
    // An agent must not use up its account's share.
    let holder = caller.agent.as_ref().map_or(&caller.account.id, |agent| &agent.id);
    Ok(Json(SocketTicket {
        ticket: tickets.issue(holder, caller.credential.clone())?,
        expires_in: tickets.lifetime.as_secs(),
        expires_at: rfc3339(SystemTime::now() + tickets.lifetime),
    }))
}
