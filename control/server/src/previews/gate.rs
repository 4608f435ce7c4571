//! Decides who sees a preview, and how often.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caged_common::ids::{fingerprint, new_secret};
use caged_common::lock;
use tokio::sync::{Semaphore, watch};

use super::{Preview, notice};
use crate::accounts::Credential;
use crate::app::App;
use crate::caller::Caller;
use crate::problem::{Refusal, Result};
use crate::rate::Window;
use crate::tickets::Tickets;

/// The cookie that says who a browser is. The guest neither sees nor sets it.
pub const COOKIE: &str = "caged_preview";

const TICKET_QUERY: &str = "caged_ticket=";
const TICKET_LIFETIME: Duration = Duration::from_mins(1);
const DEFAULT_RATE: u32 = 100;
const MAX_PASSWORD: usize = 1024;
const MAX_OWNER_BROWSERS: usize = 32;

type Fingerprint = [u8; 32];

/// A request that may pass, without what was meant for us.
pub struct Admitted {
    pub request: Request,
    pub cookie: Option<HeaderValue>,
    /// Closes when the password changes.
    pub epoch: watch::Receiver<()>,
}

pub struct Previews {
    gates: Mutex<HashMap<Preview, Gate>>,
    /// Each has the key, or the login, that asked for it.
    tickets: Tickets<(Preview, Credential)>,
    /// Each hash takes 19 MiB, and strangers can ask for them.
    hashing: Semaphore,
}

struct Gate {
    /// Owners' cookies, each with the key or the login that it lasts as long as.
    owners: VecDeque<(Fingerprint, Credential)>,
    /// For those who gave the current password.
    guest_cookie: String,
    /// That password, once someone has, so that later requests need no slow hash.
    password: Option<Fingerprint>,
    /// Replaced with the password, which closes the sockets that the old one let in.
    epoch: watch::Sender<()>,
    window: Window,
}

impl Default for Previews {
    fn default() -> Self {
        Self {
            gates: Mutex::default(),
            tickets: Tickets::new("", TICKET_LIFETIME),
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
            owners: VecDeque::new(),
            guest_cookie: new_secret(""),
            password: None,
            epoch: watch::Sender::new(()),
            window: Window::default(),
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

impl Preview {
    pub fn owner_url(&self, Caller { app, account, credential, .. }: &Caller) -> Result<String> {
        let ticket = app.previews.tickets.issue(&account.id, (self.clone(), credential.clone()))?;
        Ok(format!("{}/?{TICKET_QUERY}{ticket}", self.url(app)))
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
            (gate.guest_cookie, gate.password) = (new_secret(""), None);
            gate.epoch = watch::Sender::new(());
        });
        Ok(())
    }
}

/// Lets a request through, or answers it.
pub async fn admit(
    app: &App,
    preview: &Preview,
    mut request: Request,
) -> Result<Admitted, Response> {
    if let Some(ticket) = request.uri().query().and_then(|query| query.strip_prefix(TICKET_QUERY)) {
        return Err(welcome_owner(app, preview, ticket));
    }
    let (previews, failed) = (&app.previews, |error| Refusal::from(error).into_response());
    // Before the password is read, so that a change after that is not missed.
    let epoch = previews.with_gate(preview, |gate| gate.epoch.subscribe());
    let hash = app.accounts.preview_password(&preview.sandbox, preview.port).map_err(failed)?;
    // Only the operator's own machine reaches a server that is not shared.
    let usual_rate = app.why_shared().map_err(failed)?.map_or(0, |_| DEFAULT_RATE);
    let rate = app.settings.preview_rate.unwrap_or(usual_rate);
    let cookies = take_cookies(request.headers_mut());
    let given = hash.as_ref().and_then(|_| take_password(request.headers_mut()));

    let (is_known, wait) = previews.with_gate(preview, |gate| {
        let is_owner = gate
            .owners
            .iter()
            .any(|(cookie, by)| cookies.contains(cookie) && app.accounts.holds(by));
        let is_guest = cookies.contains(&fingerprint(&gate.guest_cookie));
        (is_owner || is_guest, if is_owner { None } else { gate.window.count(rate) })
    });
    if let Some(wait) = wait {
        let why = "this shared link has had its requests for the minute";
        let retry = [(header::RETRY_AFTER, wait)];
        return Err((retry, notice(StatusCode::TOO_MANY_REQUESTS, why)).into_response());
    }
    let Some(hash) = hash.filter(|_| !is_known) else {
        return Ok(Admitted { request, cookie: None, epoch });
    };
    let cookie = log_in(app, preview, given, hash, &epoch).await.ok_or_else(|| {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"preview\", charset=\"UTF-8\"")];
        let why = "this preview has a password; give it with any user name";
        (challenge, notice(StatusCode::UNAUTHORIZED, why)).into_response()
    })?;
    Ok(Admitted { request, cookie: Some(cookie), epoch })
}

fn welcome_owner(app: &App, preview: &Preview, ticket: &str) -> Response {
    let Some((_, by)) = app.previews.tickets.redeem(ticket).filter(|(it, _)| it == preview) else {
        return notice(StatusCode::FORBIDDEN, "this link is used up; run `caged ports --open`");
    };
    let cookie = new_secret("");
    app.previews.with_gate(preview, |gate| {
        gate.owners.push_front((fingerprint(&cookie), by));
        gate.owners.truncate(MAX_OWNER_BROWSERS);
    });
    let cookie = set_cookie(app, &cookie).map(|cookie| [(header::SET_COOKIE, cookie)]);
    (cookie, Redirect::to("/")).into_response()
}

/// Returns the cookie for a right password.
async fn log_in(
    app: &App,
    preview: &Preview,
    given: Option<Vec<u8>>,
    hash: String,
    epoch: &watch::Receiver<()>,
) -> Option<HeaderValue> {
    let (previews, given) = (&app.previews, given?);
    let seen = Some(fingerprint(&given));
    if previews.with_gate(preview, |gate| gate.password != seen) {
        let verify = move || Argon2::default().verify_password(&given, hash.as_str());
        previews.slowly(verify).await.ok()?.ok()?;
    }
    previews.with_gate(preview, |gate| {
        // It may have changed while the old one was checked.
        epoch.has_changed().ok()?;
        gate.password = seen;
        set_cookie(app, &gate.guest_cookie)
    })
}

/// Removes Basic credentials from a request, right or wrong, and returns their password.
fn take_password(headers: &mut HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(6)?;
    let pair = scheme.eq_ignore_ascii_case(b"basic ").then(|| BASE64_STANDARD.decode(encoded))?;
    headers.remove(header::AUTHORIZATION);
    Some(pair.ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec())
}

fn set_cookie(app: &App, value: &str) -> Option<HeaderValue> {
    let secure = if app.url.scheme() == "https" { "; Secure" } else { "" };
    format!("{COOKIE}={value}; Path=/; HttpOnly; SameSite=Lax{secure}").try_into().ok()
}

/// Removes our cookies from a request, and returns their fingerprints.
fn take_cookies(headers: &mut HeaderMap) -> Vec<Fingerprint> {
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
