//! Finds a request's key or login, and who holds it. Every route that is not public passes through here.

use std::sync::Arc;
use std::task::{Poll, ready};

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use caged_common::ids::fingerprint;
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use crate::accounts::{AgentKey, Credential};
use crate::app::App;
use crate::browser::{PROOF, cookie};
use crate::caller::Caller;
use crate::problem::{Refusal, Result};
use crate::routes::models::{self, KEY_HEADERS};

/// What a read-only key may send, although its method is not a safe one.
const HARMLESS: [&str; 4] =
    ["/v1/auth/browser", "/v1/auth/browser/link", "/v1/exports/verify", "/v1/sessions/{id}/verify"];

/// How the WebSockets' routes end.
const SOCKETS: [&str; 4] = ["/mcp", "/process", "/terminal", "/tunnel"];

/// What an agent's key reaches below its sandbox. All but the models pass the gate.
const AGENTS_ROUTES: [&str; 6] =
    ["/exec", "/files", "/files/content", "/llm/{provider}/{*path}", "/mcp", "/terminal"];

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
    let credential = match find_key(&app, route.as_str(), &request) {
        Some(credential) => credential,
        None => find_login(&app, request.headers())?,
    };
    let caller = Caller::identify(app, credential)?.ok_or_else(|| {
        Refusal::unauthorized(
            "the key is unknown, expired or revoked; get another with `caged login`",
        )
    })?;
    if let Some(refusal) = caller.app.rates.refusal(&caller) {
        return Ok(refusal);
    }
    if !request.method().is_safe() && !HARMLESS.contains(&route.as_str()) {
        caller.check_writer()?;
    }
    caller.agent.as_ref().map_or(Ok(()), |agent| confine(agent, route.as_str(), &request))?;
    tracing::Span::current().record("member", &caller.member.id);
    request.extensions_mut().insert(caller.clone());
    let mut revoked = Box::pin(caller.revoked());
    let response = tokio::select! {
        response = next.run(request) => response,
        () = &mut revoked => return Err(Refusal::unauthorized("the key or the login was revoked meanwhile")),
    };
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    Ok(response.map(|body| cut_at(revoked, body)))
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key.trim())
}

fn find_key(app: &App, route: &str, request: &Request) -> Option<Credential> {
    let text = |name: &str| request.headers().get(name)?.to_str().ok();
    // A model's client puts its key where its provider wants it.
    let for_model = || KEY_HEADERS.into_iter().find_map(text).filter(|_| route == models::ROUTE);
    // A browser cannot give a socket a header.
    let in_query = || {
        let is_socket = SOCKETS.iter().any(|name| route.ends_with(name));
        let SocketQuery { token } =
            Query::try_from_uri(request.uri()).ok().filter(|_| is_socket)?.0;
        Some(
            app.socket_tickets
                .redeem(&token)
                .unwrap_or_else(|| Credential::Key(fingerprint(token))),
        )
    };
    for_model()
        .or_else(|| bearer(request.headers()))
        .map(|key| Credential::Key(fingerprint(key.trim())))
        .or_else(in_query)
}

fn find_login(app: &App, headers: &HeaderMap) -> Result<Credential> {
    let proof = headers.get(PROOF).ok_or_else(|| {
        Refusal::unauthorized(
            "there is no key; send one as `Authorization: Bearer KEY`, or run `caged login`",
        )
    })?;
    let login = app.accounts.login_with_proof(&fingerprint(proof))?;
    let login = login.filter(|login| cookie::sent(headers).contains(&login.cookie_hash));
    let login = login.ok_or_else(|| {
        Refusal::unauthorized("this browser is not signed in any more; run `caged dashboard`")
    })?;
    app.accounts.note_login_use(&login);
    app.browsers.note_visit();
    Ok(Credential::Login(login.id))
}

/// A route that is not listed is refused, so a new one is closed to agents until it is.
fn confine(agent: &AgentKey, route: &str, request: &Request) -> Result<()> {
    let is_own = request.uri().path().split('/').nth(3) == Some(&agent.sandbox_id);
    let is_allowed = match route.strip_prefix("/v1/sandboxes/{id}") {
        Some("") => is_own && request.method().is_safe(),
        Some(below) => is_own && AGENTS_ROUTES.contains(&below),
        None => route == "/v1/auth/socket-ticket",
    };
    is_allowed.then_some(()).ok_or_else(|| {
        Refusal::forbidden(format!(
            "an agent's key reaches only the tools, files, terminal and models of {}, by that id",
            agent.sandbox_id
        ))
    })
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
