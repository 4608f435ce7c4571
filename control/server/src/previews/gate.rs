//! Decides who sees a preview, and how often.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::Semaphore;

use super::{Preview, notice};
use crate::app::App;
use crate::problem::{Refusal, Result};
use crate::tickets::Tickets;
use crate::util::{fingerprint, lock, new_secret};

/// The cookie that says who a browser is. The guest neither sees nor sets it.
pub const COOKIE: &str = "caged_preview";

const TICKET_QUERY: &str = "caged_ticket=";
const WINDOW: Duration = Duration::from_mins(1);
const DEFAULT_RATE: u32 = 100;
const MAX_PASSWORD: usize = 1024;

pub struct Previews {
    gates: Mutex<HashMap<Preview, Gate>>,
    tickets: Tickets<Preview>,
    /// Each hash takes 19 MiB, and strangers can ask for them.
    hashing: Semaphore,
}

struct Gate {
    owner_cookie: String,
    /// For those who gave the current password.
    guest_cookie: String,
    /// The `Authorization` that did, since a browser goes on sending it.
    authorization: Option<[u8; 32]>,
    window: Instant,
    requests: u32,
}

impl Default for Previews {
    fn default() -> Self {
        Self {
            gates: Mutex::default(),
            tickets: Tickets::new("", WINDOW),
            hashing: Semaphore::new(2),
        }
    }
}

impl Previews {
    pub fn forget(&self, sandbox: &str) {
        lock(&self.gates).retain(|preview, _| preview.sandbox != sandbox);
    }

    fn with_gate<T>(&self, preview: &Preview, action: impl FnOnce(&mut Gate) -> T) -> T {
        action(lock(&self.gates).entry(preview.clone()).or_insert_with(|| Gate {
            owner_cookie: new_secret(""),
            guest_cookie: new_secret(""),
            authorization: None,
            window: Instant::now(),
            requests: 0,
        }))
    }

    async fn slowly<T: Send + 'static>(
        &self,
        hash: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _turn = self.hashing.acquire().await;
        tokio::task::spawn_blocking(hash).await.map_err(|error| Refusal::internal(&error))
    }
}

impl Gate {
    /// Counts a request. Returns how long to wait, if it is one too many.
    fn count(&mut self, rate: u32) -> Option<Duration> {
        if self.window.elapsed() >= WINDOW {
            (self.window, self.requests) = (Instant::now(), 0);
        }
        self.requests = self.requests.saturating_add(1);
        (self.requests > rate).then(|| WINDOW.saturating_sub(self.window.elapsed()))
    }
}

impl Preview {
    pub fn owner_url(&self, app: &App) -> Result<String> {
        Ok(format!(
            "{}/?{TICKET_QUERY}{}",
            self.url(app),
            app.previews.tickets.issue(self.clone())?
        ))
    }

    /// Those who gave the old one must give the new one. An empty one is none.
    pub async fn set_password(&self, app: &App, password: String) -> Result<()> {
        if password.len() > MAX_PASSWORD {
            return Err(Refusal::invalid(format!("give a password of up to {MAX_PASSWORD} bytes")));
        }
        let hash = move || {
            let hash = || Argon2::default().hash_password(password.as_bytes());
            (!password.is_empty()).then(hash).transpose().map_err(|error| Refusal::internal(&error))
        };
        let hash = app.previews.slowly(hash).await??.map(|hash| hash.to_string());
        app.accounts.set_preview_password(&self.sandbox, self.port, hash.as_deref())?;
        app.previews.with_gate(self, |gate| {
            (gate.guest_cookie, gate.authorization) = (new_secret(""), None)
        });
        Ok(())
    }
}

/// Lets a request through, without what was meant for us and perhaps with a cookie to set, or
/// answers it.
pub async fn admit(
    app: &App,
    preview: &Preview,
    mut request: Request,
) -> Result<(Request, Option<HeaderValue>), Response> {
    let previews = &app.previews;
    if let Some(ticket) = request.uri().query().and_then(|query| query.strip_prefix(TICKET_QUERY)) {
        if previews.tickets.redeem(ticket).as_ref() != Some(preview) {
            return Err(notice(
                StatusCode::FORBIDDEN,
                "this link is used up; run `caged ports --open`",
            ));
        }
        let cookie = previews.with_gate(preview, |gate| set_cookie(app, &gate.owner_cookie));
        return Err(
            (cookie.map(|it| [(header::SET_COOKIE, it)]), Redirect::to("/")).into_response()
        );
    }

    let failed = |error: crate::Error| Refusal::from(error).into_response();
    // Only the operator's own machine reaches a server that is not shared.
    let usual_rate = app.why_shared().map_err(failed)?.map_or(0, |_| DEFAULT_RATE);
    let password = app.accounts.preview_password(&preview.sandbox, preview.port).map_err(failed)?;
    let cookies = take_cookies(request.headers_mut());
    let sent = request.headers().get(header::AUTHORIZATION).cloned();
    let (is_known, is_ours, wait) = previews.with_gate(preview, |gate| {
        let is_owner = cookies.contains(&fingerprint(&gate.owner_cookie));
        let rate = app.settings.preview_rate.unwrap_or(usual_rate);
        let is_ours =
            sent.as_ref().is_some_and(|sent| Some(fingerprint(sent)) == gate.authorization);
        let is_known = is_owner || cookies.contains(&fingerprint(&gate.guest_cookie));
        (is_known, is_ours, if is_owner || rate == 0 { None } else { gate.count(rate) })
    });
    if let Some(wait) = wait {
        let why = "this shared link has had its requests for the minute";
        let retry = [(header::RETRY_AFTER, wait.as_secs() + 1)];
        return Err((retry, notice(StatusCode::TOO_MANY_REQUESTS, why)).into_response());
    }

    let Some(hash) = password.filter(|_| !is_known || is_ours) else { return Ok((request, None)) };
    if !is_ours && !is_right(app, sent.as_ref(), hash.clone()).await {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"preview\", charset=\"UTF-8\"")];
        let why = "this preview has a password; give it with any user name";
        return Err((challenge, notice(StatusCode::UNAUTHORIZED, why)).into_response());
    }
    request.headers_mut().remove(header::AUTHORIZATION);
    let cookie = previews.with_gate(preview, |gate| {
        // It may have changed while the old one was checked.
        let current = app.accounts.preview_password(&preview.sandbox, preview.port).ok().flatten();
        (!is_known && current == Some(hash)).then(|| gate.authorization = sent.map(fingerprint))?;
        set_cookie(app, &gate.guest_cookie)
    });
    Ok((request, cookie))
}

async fn is_right(app: &App, authorization: Option<&HeaderValue>, hash: String) -> bool {
    let password = || {
        let pair =
            BASE64_STANDARD.decode(authorization?.as_bytes().strip_prefix(b"Basic ")?).ok()?;
        Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
    };
    let Some(password) = password() else { return false };
    let verify = move || Argon2::default().verify_password(&password, hash.as_str()).is_ok();
    app.previews.slowly(verify).await.unwrap_or(false)
}

fn set_cookie(app: &App, value: &str) -> Option<HeaderValue> {
    let secure = if app.url.scheme() == "https" { "; Secure" } else { "" };
    format!("{COOKIE}={value}; Path=/; HttpOnly; SameSite=Lax{secure}").try_into().ok()
}

/// Removes our cookies from a request, and returns their fingerprints.
fn take_cookies(headers: &mut HeaderMap) -> Vec<[u8; 32]> {
    let all: Vec<_> = headers.get_all(header::COOKIE).iter().cloned().collect();
    let pairs = all.iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let prefix = format!("{COOKIE}=");
    let (ours, theirs): (Vec<_>, Vec<_>) =
        pairs.map(<[u8]>::trim_ascii).partition(|pair| pair.starts_with(prefix.as_bytes()));
    headers.remove(header::COOKIE);
    let rest =
        HeaderValue::from_bytes(&theirs.join(&b"; "[..])).ok().filter(|rest| !rest.is_empty());
    headers.extend(rest.map(|rest| (header::COOKIE, rest)));
    ours.into_iter().map(|pair| fingerprint(&pair[prefix.len()..])).collect()
}
