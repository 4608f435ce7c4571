//! One metered call: read whole, admitted, sent, followed to its end and settled.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use caged_meter::{Exchange, Format, MAX_REQUEST_BYTES, Refusal};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use tokio::sync::oneshot;

use super::allowance::Share;
use super::credentials::Swapped;
use super::problem::Problem;
use super::queue::{self, Queue};
use super::response::{self, Screened};
use super::session::Session;
use super::upstream::Line;
use super::{Body, explain};
use crate::{Denial, Ticket};

/// How long a response is followed for its usage, once nobody is there to take it.
const FOLLOW_TIME: Duration = Duration::from_secs(600);

/// A call that has leave to go.
struct Admitted {
    line: Line,
    head: Parts,
    body: Bytes,
    swapped: Swapped,
    slot: Rc<Share>,
}

/// A call that may have left. However it ends, it is charged.
struct Tab {
    open: Option<(Exchange, Box<dyn Ticket>)>,
    latency: Option<Duration>,
}

/// Up to the moment that the call leaves, cancelling this costs nothing. After it, nothing is saved.
pub async fn make(
    session: &Rc<Session>,
    format: Format,
    mut head: Parts,
    body: Incoming,
    slot: Rc<Share>,
) -> Result<Response<Body>, Problem> {
    let interception = &session.context.interception;
    let (body, held) = read(session, &head, body).await?;
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    let (prices, keep) = (Arc::clone(&interception.prices), interception.keep_prompts);
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
    let (exchange, replacement) =
        Exchange::begin(format, target, None, &body, prices, today, keep)?;
    // The provider gets the very bytes that the meter has read.
    let body = Bytes::from(replacement.unwrap_or(body));
    head.headers.remove(CONTENT_ENCODING);
    head.headers.insert(CONTENT_LENGTH, body.len().into());

    let warden = Arc::clone(&interception.warden);
    let admission = warden.admit(session.target.host.to_string(), exchange.worst_cost()).await;
    let ticket =
        admission.map_err(|denial| Problem::Refused(StatusCode::PAYMENT_REQUIRED, denial))?;
    let line = session.line().await?;
    let swapped = session.swap(&mut head)?;

    let admitted = Admitted { line, head, body, swapped, slot };
    let (client, answered) = oneshot::channel();
    let own = Rc::clone(session);
    session.calls.spawn(async move {
        let _held = held;
        follow(&own, admitted, Tab { open: Some((exchange, ticket)), latency: None }, client).await;
    });
    answered.await.unwrap_or_else(|_| Err(Problem::Failed("the call was cut off".into())))
}

/// Decodes as it reads, so that the allowance counts what the body grows to.
async fn read(
    session: &Session,
    head: &Parts,
    mut body: Incoming,
) -> Result<(Vec<u8>, Share), Problem> {
    let busy = || Problem::busy("bytes");
    let mut decoder = response::decoder_for(&head.headers).map_err(|_| Refusal::Encoding)?;
    let (mut whole, mut held) =
        (Vec::new(), session.context.allowances.bytes.take(0).ok_or_else(busy)?);
    if body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(Refusal::TooLarge.into());
    }
    while let Some(frame) = body.frame().await {
        let broke_off =
            |error| Problem::Failed(format!("the request broke off: {}", explain(&error)));
        let Ok(data) = frame.map_err(broke_off)?.into_data() else { continue };
        let data = decoder.push(data).map_err(|error| match error.kind() {
            std::io::ErrorKind::FileTooLarge => Refusal::TooLarge,
            _ => Refusal::Encoding,
        })?;
        if whole.len() + data.len() > MAX_REQUEST_BYTES {
            return Err(Refusal::TooLarge.into());
        }
        held.grow(data.len()).ok_or_else(busy)?;
        whole.extend_from_slice(&data);
    }
    Ok((whole, held))
}

async fn follow(
    session: &Session,
    admitted: Admitted,
    mut tab: Tab,
    mut client: oneshot::Sender<Result<Response<Body>, Problem>>,
) {
    // Sending to a client that has gone fails, and changes nothing.
    let (head, mut body) = match patiently(client.closed(), send(session, admitted, &mut tab)).await
    {
        Ok(response) => response.into_parts(),
        Err(reason) => {
            tab.settle(Some(reason.clone()));
            return drop(client.send(Err(Problem::Failed(reason))));
        }
    };
    let (queue, queued) = queue::new();
    let _ = client.send(Ok(Response::from_parts(head, Box::pin(queued))));

    let ended = patiently(queue.abandoned(), pass(session, &mut body, &mut tab, &queue)).await;
    // By the time that the client sees the end, the cost counts against its next call.
    tab.settle(ended.as_ref().err().cloned());
    queue.end(ended);
}

async fn send(
    session: &Session,
    admitted: Admitted,
    tab: &mut Tab,
) -> Result<Response<Screened>, String> {
    let Admitted { line, head, body, swapped: Swapped { mask, .. }, slot } = admitted;
    let (began, body) = (Instant::now(), Box::pin(Full::new(body).map_err(Into::into)));
    let response = session.upstream.send(line, &session.target, head, body).await;
    let response = response.map_err(|unanswered| {
        if !unanswered.may_have_left {
            tab.open = None;
        }
        mask.text(&unanswered.reason)
    })?;
    tab.latency = Some(began.elapsed());
    if let Some((exchange, _)) = &mut tab.open {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        exchange.respond(response.status().as_u16(), kind);
    }
    let screened = response::screen(response, mask, true, &session.report, slot);
    let mut response = screened.map_err(|error| error.to_string())?;
    // With a length, the client would see the end before the call is settled.
    response.headers_mut().remove(CONTENT_LENGTH);
    Ok(response)
}

/// Returns the trailers. It never waits for the client, so one that stops reading delays no bill.
async fn pass(
    session: &Session,
    body: &mut Screened,
    tab: &mut Tab,
    queue: &Queue,
) -> Result<Option<Frame<Bytes>>, String> {
    let (Some((exchange, _)), mut trailers) = (&mut tab.open, None) else { return Ok(None) };
    let allowance = &session.context.allowances.bytes;
    while let Some(frame) = body.frame().await {
        match frame.map_err(|error| error.to_string())?.into_data() {
            Ok(data) => queue.push(exchange.feed(data), allowance),
            Err(frame) => trailers = Some(frame),
        }
    }
    queue.push(exchange.flush(), allowance);
    Ok(trailers)
}

/// Gives `work` as long as it needs while the client waits, and a while longer.
async fn patiently<T>(
    client_gone: impl Future<Output = ()>,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let give_up = async {
        client_gone.await;
        tokio::time::sleep(FOLLOW_TIME).await;
    };
    tokio::select! {
        biased;
        result = work => result,
        () = give_up => Err("the client hung up, and the response did not end in time".into()),
    }
}

impl Tab {
    fn settle(&mut self, cut_short: Option<String>) {
        if let Some((exchange, ticket)) = self.open.take() {
            ticket.settle(exchange.finish(cut_short), self.latency);
        }
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.settle(Some("the sandbox's network was cut during the call".into()));
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = StatusCode::from_u16(refusal.status()).unwrap_or(StatusCode::FORBIDDEN);
        Self::Refused(status, Denial::new("unmetered_request", refusal.to_string()))
    }
}
