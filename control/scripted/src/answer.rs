//! Answers one request: checks its key, asks the script, and sends the body piece by piece.

use std::error::Error;
use std::io::{self, Write};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::Response;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::wire::{self, Rendered};
use crate::{Reply, Request};

const MAX_BODY_BYTES: usize = 64 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Body = BoxBody<Bytes, io::Error>;

pub struct Model {
    key: String,
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub requests: Vec<Request>,
    turns: usize,
}

impl Model {
    pub fn new(key: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self { key: key.to_owned(), script: Box::new(script), seen: Mutex::default() }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn answer(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
        let mut request = Request::new(head, &body);
        let keys = request.keys();
        let is_authorised = !keys.is_empty() && keys.iter().all(|key| *key == self.key);
        {
            let mut seen = self.seen();
            request.turn = seen.turns;
            seen.turns += usize::from(is_authorised && request.format.is_some());
            seen.requests.push(request.clone());
        }
        spawn_blocking(move || {
            let reply = match request.format {
                _ if !is_authorised => Reply::error(401, "the API key is not valid"),
                Some(_) => (self.script)(&request),
                None => Reply::default(),
            };
            respond(wire::render(&request, &reply), reply)
        })
        .await?
    }
}

fn respond(rendered: Rendered, reply: Reply) -> Result<Response<Body>> {
    let Rendered { status, content_type, events } = rendered;
    let mut response = Response::builder().status(status).header(CONTENT_TYPE, content_type);
    if reply.gzip {
        response = response.header(CONTENT_ENCODING, "gzip");
    }
    let (sender, mut pieces) = mpsc::channel(1);
    spawn_blocking(move || {
        let send = |piece: Vec<u8>| sender.blocking_send(Ok(Frame::data(piece.into())));
        if let Err(error) = play(events, reply, |piece| send(piece).map_err(io::Error::other)) {
            sender.blocking_send(Err(error)).ok();
        }
    });
    let stream = futures_util::stream::poll_fn(move |context| pieces.poll_recv(context));
    Ok(response.body(BodyExt::boxed(StreamBody::new(stream)))?)
}

fn play(
    events: Vec<String>,
    mut reply: Reply,
    send: impl Fn(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut gzip = reply.gzip.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
    for (number, event) in events.into_iter().enumerate() {
        if let Some(hold) = &mut reply.before_event {
            hold(number);
        }
        if reply.cut_after == Some(number) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        match &mut gzip {
            Some(gzip) => {
                gzip.write_all(event.as_bytes())?;
                gzip.flush()?;
                send(mem::take(gzip.get_mut()))?;
            }
            None => send(event.into_bytes())?,
        }
    }
    gzip.map_or(Ok(()), |gzip| send(gzip.finish()?))
}
