//! HTTP requests that the host makes for a member, under the rules for sandboxes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use caged_egress::{Binding, Errand, Policy, Roots, Rule, Settings};
use hyper::{Method, Request, Response};
use url::Url;

use super::{Engine, State};
use crate::Network;
use crate::error::{Error, Result};
use crate::secrets::{Grant, Vault};

const MAX_ANSWER: usize = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1"];

/// A request for [`Engine::fetch`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Fetch {
    method: Method,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    secret: Option<String>,
}

/// The answer to a [`Fetch`]. It is a stranger's, and may be hostile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fetched {
    /// Its HTTP status.
    pub status: u16,
    /// Up to 4 MiB.
    pub body: Vec<u8>,
}

impl Fetch {
    /// A `GET` of an `http` or `https` address.
    pub fn get(url: impl Into<String>) -> Self {
        Self { method: Method::GET, ..Self::post(url, Vec::new()) }
    }

    /// A `POST` to one.
    pub fn post(url: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        let (url, body) = (url.into(), body.into());
        Self { method: Method::POST, url, headers: Vec::new(), body, secret: None }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends the [stored secret](Engine::set_secret) of this name as the bearer token, if it is
    /// bound to that host. It is masked in the answer.
    pub fn bearer(self, secret: impl Into<String>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }
}

impl Engine {
    /// Makes a request from the host, to where the operator lets a sandbox go, within a minute. It is
    /// in no record, so it reaches no provider of models. No redirect is followed.
    ///
    /// A refusal is [`Error::Forbidden`], and a failure that may pass is [`Error::Unreachable`].
    pub async fn fetch(&self, request: Fetch) -> Result<Fetched> {
        let Fetch { method, url, headers, body, secret } = request;
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| Error::Invalid("give an http:// or https:// address".into()))?;
        let (site, engine) = (url.origin().ascii_serialization(), self.clone());
        let place = site.parse::<Binding>().map_err(|error| Error::Invalid(error.to_string()))?;
        let bearer = self.with_state(move |state, _| {
            check_place(state, &place.rule)?;
            secret.map(|name| engine.token_for(&name, &place)).transpose()
        });
        let head = Request::builder().method(method);
        let head = headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        let errand =
            Errand { url, head, body: body.into(), bearer: bearer.await?, limit: MAX_ANSWER };

        let answer = tokio::time::timeout(PATIENCE, self.run_errand(errand, false)).await;
        let answer =
            answer.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
                let why = format!("cannot reach {site}: {error}");
                match error.kind() {
                    io::ErrorKind::PermissionDenied => Error::Forbidden(why),
                    io::ErrorKind::InvalidData => Error::Invalid(why),
                    _ => Error::Unreachable(why),
                }
            })?;
        Ok(Fetched { status: answer.status().as_u16(), body: answer.into_body() })
    }

    /// Posts for the server, and reads only the answer's head. With `loopback`, the address may also
    /// be this machine's. A denial is [`io::ErrorKind::PermissionDenied`].
    #[doc(hidden)]
    pub async fn notify(
        &self,
        url: Url,
        head: hyper::http::request::Builder,
        body: String,
        loopback: bool,
    ) -> io::Result<Response<Vec<u8>>> {
        let errand = Errand { url, head, body: body.into(), bearer: None, limit: 0 };
        self.run_errand(errand, loopback).await
    }

    async fn run_errand(&self, errand: Errand, loopback: bool) -> io::Result<Response<Vec<u8>>> {
        let way = self.with_state(move |state, _| way_out(state, loopback)).await;
        let (settings, roots) = way.map_err(io::Error::other)?;
        errand.run(settings, &roots).await
    }

    /// It blocks.
    fn token_for(&self, name: &str, place: &Binding) -> Result<String> {
        let vault =
            Vault { record: &self.state.record, account: &self.account, member: &self.member };
        let grant = Grant { name: name.into(), placeholder: String::new(), own: None };
        let is_bound = |secret: &caged_egress::Secret| {
            let mut bindings = secret.bindings.iter();
            bindings.any(|it| it.plain == place.plain && it.rule.meet(&place.rule).is_some())
        };
        let secret = vault.open(&[grant])?.pop().filter(is_bound).ok_or_else(|| {
            Error::Forbidden(format!(
                "no secret {name:?} is stored for {place}; see `caged secrets set {name} --host {place}`"
            ))
        })?;
        if secret.value.starts_with("caged_") {
            return Err(Error::Forbidden(format!(
                "the secret {name} is a key to Caged, which is never sent; store that host's own token"
            )));
        }
        Ok(secret.value)
    }
}

fn check_place(state: &State, place: &Rule) -> Result<()> {
    let operator = state.operator()?;
    let (host, port) = place.only().ok_or_else(|| Error::Invalid("name one host".into()))?;
    if operator.model_hosts.find(&host.to_string(), Some(port)).is_some() {
        return Err(Error::Forbidden(format!("{host} serves models; call it from a sandbox")));
    }
    let within = operator.check(&Network::allowlist([place.to_string()]));
    within.map_err(|refusal| Error::Forbidden(refusal.to_string()))?;
    operator.confine(Policy::Full).map(drop)
}

fn way_out(state: &State, loopback: bool) -> Result<(Arc<Settings>, Arc<Roots>)> {
    let mut operator = state.operator()?;
    let roots = state.tls(&operator)?.roots;
    operator.proxy_fault.map_or(Ok(()), |fault| Err(Error::Invalid(fault)))?;
    if let Some(settings) = Arc::get_mut(&mut operator.settings).filter(|_| loopback) {
        settings.allow_private.extend(LOOPBACK.iter().flat_map(|rule| rule.parse()));
    }
    Ok((operator.settings, roots))
}
