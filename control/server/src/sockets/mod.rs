//! The WebSockets. `caged_api` describes their frames.

mod lines;
pub mod process;
pub mod terminal;
pub mod tunnel;

use std::pin::Pin;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::Response;
use caged::Sandbox;
use caged_api::MAX_FRAME;
use futures_util::stream::{Peekable, SplitSink, SplitStream};
use futures_util::{SinkExt, Stream, StreamExt, stream};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Mutex;

use self::lines::GatedLines;
use crate::caller::Caller;
use crate::problem::{Refusal, Result};

const CHUNK: usize = 64 << 10;

/// How often a socket is pinged, so that a peer that vanished is noticed and no proxy cuts it.
const PING: Duration = Duration::from_secs(25);

/// How long a client gets to read what is left. Closing before that could reset the connection.
const CLOSING: Duration = Duration::from_secs(30);

/// A handshake whose caller may drive sandboxes.
pub struct Handshake {
    upgrade: WebSocketUpgrade,
    pub caller: Caller,
    /// The first subprotocol that the client offered. A browser fails unless one is chosen.
    pub protocol: Option<String>,
}

/// Both directions, each for any number of futures.
pub struct Socket {
    sink: Mutex<SplitSink<WebSocket, Message>>,
    frames: Mutex<Peekable<SplitStream<WebSocket>>>,
    pub sandbox: Sandbox,
    /// What an agent's typing passes.
    gate: Option<GatedLines>,
}

/// The client has left.
pub struct Gone;

impl<S: Sync + Send> FromRequestParts<S> for Handshake {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, state).await?;
        caller.check_writer()?;
        let offered = parts.headers.get(header::SEC_WEBSOCKET_PROTOCOL);
        let protocol =
            offered.and_then(|list| Some(list.to_str().ok()?.split(',').next()?.trim().into()));
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await;
        let upgrade =
            upgrade.map_err(|why| Refusal::invalid(format!("this is a WebSocket: {why}")))?;
        Ok(Self { upgrade, caller, protocol })
    }
}

impl Handshake {
    /// Accepts, and has `serve` run for as long as the key holds.
    pub fn accept<F: Future + Send>(
        self,
        sandbox: Sandbox,
        serve: impl FnOnce(std::sync::Arc<Socket>) -> F + Send + 'static,
    ) -> Response {
        let upgrade = self.upgrade.max_message_size(MAX_FRAME).protocols(self.protocol);
        upgrade.on_upgrade(async move |socket| {
            let (sink, frames) = socket.split();
            let tools = self.caller.agent.as_ref().map(|_| self.caller.tools(&sandbox, "terminal"));
            let (sink, frames) = (sink.into(), frames.peekable().into());
            let gate = tools.map(GatedLines::new);
            let socket = std::sync::Arc::new(Socket { sink, frames, sandbox, gate });
            tokio::select! {
                _ = serve(socket.clone()) => {}
                () = socket.ping() => {}
                () = self.caller.revoked() => {}
            }
            let _ = tokio::time::timeout(CLOSING, socket.close()).await;
        })
    }
}

impl Socket {
    /// The next text or binary frame. It is use of the sandbox, and so wakes one that fell asleep.
    pub async fn receive(&self) -> Result<Message, Gone> {
        let mut frames = self.frames.lock().await;
        loop {
            match frames.next().await {
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                Some(Ok(Message::Close(_)) | Err(_)) | None => return Err(Gone),
                Some(Ok(frame)) => {
                    // For one that stays paused, the frame waits. For one that ended, so does its job.
                    let _ = self.sandbox.touch().await;
                    return Ok(frame);
                }
            }
        }
    }

    /// Does `work`, unless the client leaves first. Behind an unread frame, only a ping shows that.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Result<T, Gone> {
        let leaving = async {
            let mut frames = self.frames.lock().await;
            loop {
                match Pin::new(&mut *frames).peek().await {
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => drop(frames.next().await),
                    Some(Ok(Message::Close(_)) | Err(_)) | None => return Gone,
                    Some(Ok(_)) => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            done = work => Ok(done),
            gone = leaving => Err(gone),
        }
    }

    pub async fn send(&self, frame: Message) -> Result<(), Gone> {
        self.sink.lock().await.send(frame).await.map_err(|_| Gone)
    }

    pub async fn say(&self, report: &impl Serialize) -> Result<(), Gone> {
        let json = serde_json::to_string(report).expect("a message has only strings for keys");
        self.send(Message::text(json)).await
    }

    async fn ping(&self) {
        loop {
            tokio::time::sleep(PING).await;
            if self.send(Message::Ping(Bytes::new())).await.is_err() {
                return;
            }
        }
    }

    async fn close(&self) {
        let frame = CloseFrame { code: close_code::NORMAL, reason: "".into() };
        let _ = self.send(Message::Close(Some(frame))).await;
        let mut frames = self.frames.lock().await;
        while let Some(Ok(_)) = frames.next().await {}
    }
}

/// What a guest's stream holds, as it comes. If reading fails, waiting for its process says why.
pub fn chunks(from: Option<impl AsyncRead + Unpin>) -> impl Stream<Item = Vec<u8>> {
    stream::unfold(from, |from| async {
        let (mut from, mut chunk) = (from?, Vec::with_capacity(CHUNK));
        from.read_buf(&mut chunk).await.is_ok_and(|len| len > 0).then_some((chunk, Some(from)))
    })
}
