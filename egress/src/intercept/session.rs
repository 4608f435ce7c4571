//! Answers the requests on one intercepted connection.

use std::cell::Cell;
use std::rc::Rc;

use caged_meter::{Endpoint, Format, Provider, Standing};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::credentials::{self, Swapped};
use super::mask::Mask;
use super::problem::Problem;
use super::tasks::Spawner;
use super::upstream::{Line, Upstream};
use super::{Body, call, explain, headers, response, websocket};
use crate::event::Report;
use crate::flow::{Stop, bypass};
use crate::{Binding, Context, Denial, Host, Protocol};

/// With these a server would take another method than was judged, or leave its usage out.
const OVERRIDES: [&str; 4] =
    ["x-goog-fieldmask", "x-http-method", "x-http-method-override", "x-method-override"];

/// Where a connection leads.
pub struct Target {
    pub host: Host,
    pub port: u16,
    /// Both sides have TLS, or neither.
    pub tls: bool,
    /// Whether the guest has so many connections that this one should take little memory.
    pub crowded: bool,
}

impl Target {
    pub fn authority(&self) -> String {
        let Self { host, port, tls, .. } = self;
        if *port == if *tls { 443 } else { 80 } {
            host.to_string()
        } else {
            format!("{host}:{port}")
        }
    }

    fn is_within(&self, binding: &Binding) -> bool {
        (self.tls || binding.plain) && binding.rule.matches(&self.host, Some(self.port))
    }
}

/// The server's end of a WebSocket, until the guest's is free.
pub struct Tunnel(Upgraded, Mask);

pub struct Session {
    pub context: Rc<Context>,
    pub target: Target,
    pub report: Rc<Report>,
    pub upstream: Upstream,
    /// For calls to models, which outlast a guest that hangs up.
    pub calls: Spawner,
    pub provider: Option<Provider>,
    tunnel: Cell<Option<Tunnel>>,
}

impl Session {
    pub fn new(
        context: &Rc<Context>,
        target: Target,
        report: &Rc<Report>,
        upstream: Upstream,
        calls: Spawner,
    ) -> Self {
        let provider = match context.interception.standing(&target.host, Some(target.port)) {
            Some(Standing::Metered { provider, .. }) => Some(provider),
            _ => None,
        };
        let (context, report) = (Rc::clone(context), Rc::clone(report));
        Self { context, target, report, upstream, calls, provider, tunnel: Cell::default() }
    }

    /// A refusal is an event of its own, since the connection goes on. A failure is the connection's.
    pub async fn answer(self: Rc<Self>, request: Request<Incoming>) -> Response<Body> {
        self.pass_on(request).await.unwrap_or_else(|problem| {
            let Target { host, port, .. } = &self.target;
            match &problem {
                Problem::Failed(reason) => self.report.fail(reason),
                Problem::Refused(_, denial) => {
                    let refusal = Report::new(&self.context.sink, Protocol::Tcp, host, Some(*port));
                    refusal.note(|event| event.intercepted = true);
                    refusal.deny(denial.clone());
                }
            }
            problem.into_response(host, self.provider)
        })
    }

    async fn pass_on(
        self: &Rc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Problem> {
        let (mut head, body) = request.into_parts();
        let Target { host, port, .. } = &self.target;
        headers::judge(&head, host, *port)?;
        bypass::judge_name(&self.context, host, *port, &self.report)?;
        let is_websocket =
            head.version == Version::HTTP_11 && headers::names_websocket(&head.headers);
        let format = self.format(&mut head, is_websocket)?;
        let slot = self.context.allowances.requests.take(1);
        let slot = Rc::new(slot.ok_or_else(|| Problem::busy("requests"))?);
        headers::clean_request(&mut head);
        if let Some(format) = format {
            return call::make(self, format, head, body, slot).await;
        }

        if is_websocket {
            headers::name_websocket(&mut head.headers);
        }
        let line = self.line().await?;
        let swapped = self.swap(&mut head)?;
        // A request can go on after its response has ended.
        let held = Rc::clone(&slot);
        let body = body.map_err(move |error| {
            let _held = &held;
            error.into()
        });
        let sent = self.upstream.send(line, &self.target, head, Box::pin(body));
        let response = sent.await.map_err(|why| Problem::Failed(swapped.mask.text(&why.reason)))?;
        if is_websocket && response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return self.switch(response, swapped.mask).await;
        }
        let must_read = swapped.carries_secret;
        let screened = response::screen(response, swapped.mask, must_read, &self.report, slot);
        let screened = screened.map_err(|error| Problem::Failed(error.to_string()))?;
        Ok(screened.map(|body| Box::pin(body) as Body))
    }

    /// The format of a call that costs money. On a metered host, all else must be known to be free.
    fn format(&self, head: &mut Parts, is_websocket: bool) -> Result<Option<Format>, Problem> {
        let Some(provider) = self.provider else { return Ok(None) };
        if is_websocket {
            // With this status, clients fall back to HTTP at once.
            let denial = Denial::new("websocket", "a WebSocket cannot be metered; use HTTP");
            return Err(Problem::Refused(StatusCode::UPGRADE_REQUIRED, denial));
        }
        for name in OVERRIDES {
            head.headers.remove(name);
        }
        match provider.endpoint(head.method.as_str(), head.uri.path()) {
            Endpoint::Metered(format) => Ok(Some(format)),
            Endpoint::Free => Ok(None),
            Endpoint::Refused(reason) => Err(Denial::new("unmetered_path", reason).into()),
        }
    }

    pub async fn line(&self) -> Result<Line, Problem> {
        Ok(self.upstream.line(self).await?)
    }

    /// This comes last, so that a secret which was withdrawn while a call waited stays here.
    pub fn swap(&self, head: &mut Parts) -> Result<Swapped, Problem> {
        let secrets = self.context.interception.warden.secrets();
        let bound =
            secrets.iter().filter(|it| it.bindings.iter().any(|it| self.target.is_within(it)));
        // Elsewhere, `key` is as likely to name something that is stored.
        let in_query =
            self.provider.is_some() || self.target.host.to_string().ends_with(".googleapis.com");
        credentials::swap(head, &Vec::from_iter(bound), in_query)
            .map_err(|error| Problem::Failed(error.to_string()))
    }

    async fn switch(
        &self,
        mut response: Response<Incoming>,
        mask: Mask,
    ) -> Result<Response<Body>, Problem> {
        let server = hyper::upgrade::on(&mut response).await;
        let server = server.map_err(|error| Problem::Failed(explain(&error)))?;
        let (mut head, body) = response.into_parts();
        response::screen_head(&mut head, &mask);
        headers::name_websocket(&mut head.headers);
        self.tunnel.set(Some(Tunnel(server, mask)));
        Ok(Response::from_parts(head, Box::pin(body.map_err(Into::into))))
    }

    pub fn take_tunnel(&self) -> Option<Tunnel> {
        self.tunnel.take()
    }

    /// Carries a WebSocket until the server closes it.
    pub async fn carry(
        &self,
        Tunnel(server, mask): Tunnel,
        from_guest: impl AsyncRead + Unpin,
        to_guest: impl AsyncWrite + Unpin,
    ) -> Result<(), Stop> {
        let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
        let up = async {
            let mut from_guest = BufReader::new(from_guest);
            // Many clients hang up without ending TLS first.
            while let Ok(bytes @ [_, ..]) = from_guest.fill_buf().await {
                bypass::judge_limit(&self.context, &self.report)?;
                let len = to_server.write(bytes).await?;
                from_guest.consume(len);
                to_server.flush().await?;
            }
            Ok::<_, Stop>(to_server.shutdown().await?)
        };
        let down = websocket::screen(BufReader::new(from_server), to_guest, mask);
        tokio::select! {
            Err(stop) = up => Err(stop),
            result = down => Ok(result?),
        }
    }
}
