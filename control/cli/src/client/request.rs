//! One call to the server, and what its failure means.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, bail};
use caged_api::Problem;
use reqwest::header::HeaderName;
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Client;
use super::server::{Origin, Server};

pub(super) const LOST: &str = "the connection to the server was lost";

#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    builder: Result<RequestBuilder>,
}

impl<'a> Request<'a> {
    /// Each part of `path` is escaped, so it may be a user's text.
    pub(super) fn new(
        client: &'a Client,
        method: Method,
        path: &[&str],
        key: Option<&str>,
    ) -> Self {
        let builder = client.server.url_of(path).map(|url| client.http.request(method, url));
        Self { client, builder }.with(|builder| match key {
            Some(key) => builder.bearer_auth(key),
            None => builder,
        })
    }

    pub fn query(self, name: &str, value: impl Serialize) -> Self {
        self.with(|builder| builder.query(&[(name, value)]))
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.with(|builder| builder.json(body))
    }

    pub fn body(self, body: Body) -> Self {
        self.with(|builder| builder.body(body))
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|builder| builder.timeout(timeout))
    }

    pub(super) fn header(self, name: HeaderName, value: &str) -> Self {
        self.with(|builder| builder.header(name, value))
    }

    /// Reads the answer as JSON.
    pub async fn fetch<T: DeserializeOwned>(self) -> Result<T> {
        let server = &self.client.server;
        let body = self.response().await?.bytes().await.context(LOST)?;
        serde_json::from_slice(&body)
            .with_context(|| format!("{server} does not answer as a Caged server does"))
    }

    /// Writes the answer as it comes.
    pub async fn save(self, to: &mut impl io::Write) -> Result<()> {
        let mut response = self.response().await?;
        while let Some(chunk) = response.chunk().await.context(LOST)? {
            to.write_all(&chunk)?;
        }
        Ok(())
    }

    /// For a call that has nothing to return.
    pub async fn send(self) -> Result<()> {
        self.response().await.map(drop)
    }

    /// The answer, whatever its status.
    pub async fn any_response(self) -> Result<Response> {
        let server = &self.client.server;
        Ok(self.builder?.send().await.map_err(|error| Unreachable::new(server, error))?)
    }

    pub(super) async fn response(self) -> Result<Response> {
        let server = &self.client.server;
        let response = self.any_response().await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        match response.json::<Problem>().await {
            Ok(mut problem) if status == StatusCode::UNAUTHORIZED => {
                let mend = match server.origin {
                    Origin::Login => "run `caged login` again",
                    Origin::Argument => "`caged keys create` makes one",
                    Origin::Environment | Origin::Local => "check CAGED_API_KEY",
                };
                problem.detail = format!("{server} does not accept the key; {mend}");
                Err(problem.into())
            }
            Ok(problem) => Err(problem.into()),
            Err(_) => bail!("{server} answered {status}; is that a Caged server's address?"),
        }
    }

    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: self.builder.map(change), ..self }
    }
}

/// A request that got no answer.
#[derive(Debug)]
pub struct Unreachable {
    message: String,
    /// If so, waiting does not mend it.
    pub(super) is_tls: bool,
}

impl Unreachable {
    fn new(server: &Server, error: reqwest::Error) -> Self {
        let what = if error.is_connect() { "cannot reach" } else { "no answer came from" };
        let error = anyhow::Error::new(error);
        let is_tls = error.chain().any(is_from_tls);
        let mend = match server.origin {
            _ if is_tls => "if a private CA signed its certificate, name that in SSL_CERT_FILE",
            Origin::Environment => "check CAGED_API_URL",
            Origin::Login => "`caged logout` goes back to this machine",
            Origin::Argument => "check the address",
            Origin::Local => "server.log, in the state folder, may say why",
        };
        Self { message: format!("{what} {server}: {}; {mend}", error.root_cause()), is_tls }
    }
}

/// An I/O error does not count what it wraps among its sources.
fn is_from_tls(error: &(dyn Error + 'static)) -> bool {
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    error.is::<rustls::Error>() || wrapped.is_some_and(|wrapped| is_from_tls(wrapped))
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Unreachable {}

/// The server's reason, such as `not_found`, if the error is its refusal.
pub fn problem_code(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<Problem>().map(|problem| problem.reason.code.as_str())
}
