//! WebSockets, on the same connections, proxies and trust store as other requests.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::Upgraded;
use reqwest::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Bytes, Message};

use super::request::{LOST, Request};
use super::streams::parse;

type Socket = WebSocketStream<Upgraded>;

/// The socket closes when its receiver and all of its senders are dropped.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<SplitSink<Socket, Message>>>);

pub struct Receiver(SplitStream<Socket>);

pub enum Frame<T> {
    Report(T),
    Data(Bytes),
}

impl Request<'_> {
    pub async fn socket(self) -> Result<(Sender, Receiver)> {
        let key = generate_key();
        let request = self
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, &key);
        let response = request.response().await?;
        let accepted = response.headers().get(SEC_WEBSOCKET_ACCEPT);
        ensure!(
            accepted.is_some_and(|accepted| *accepted == derive_accept_key(key.as_bytes())),
            "the server opened no WebSocket; a proxy in front of it must pass upgrades on"
        );
        let connection = response.upgrade().await.context(LOST)?;
        let (sink, stream) = Socket::from_raw_socket(connection, Role::Client, None).await.split();
        Ok((Sender(Arc::new(Mutex::new(sink))), Receiver(stream)))
    }
}

impl Sender {
    pub async fn request(&self, request: &impl Serialize) -> Result<()> {
        self.send(Message::text(serde_json::to_string(request)?)).await
    }

    pub async fn data(&self, data: &[u8]) -> Result<()> {
        self.send(Message::binary(data.to_vec())).await
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.0.lock().await.send(message).await.ok().context(LOST)
    }
}

impl Receiver {
    /// Every kind of socket announces its end, so one that closes is an error.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Frame<T>> {
        loop {
            match self.0.next().await.and_then(Result::ok).context(LOST)? {
                Message::Text(text) => return parse(&text).map(Frame::Report),
                Message::Binary(data) => return Ok(Frame::Data(data)),
                _ => {}
            }
        }
    }
}
