//! One TCP connection to a sandbox's port.

use std::num::NonZeroU16;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::ws::Message;
use axum::response::Response;
use caged::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

use super::{CHUNK, Gone, Handshake, Socket};
use crate::extract::Path;
use crate::problem::Result;

/// Carries one TCP connection, in a WebSocket's binary frames. An empty one ends its direction.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/ports/{port}/tunnel", tag = "ports",
    params(("id" = String, Path), ("port" = u16, Path)), responses((status = 101)))]
pub async fn tunnel(
    handshake: Handshake,
    Path((id, port)): Path<(String, NonZeroU16)>,
) -> Result<Response> {
    let sandbox = handshake.caller.sandbox(&id).await?;
    let connection = sandbox.connect(port.get()).await?;
    Ok(handshake.accept(sandbox, |socket| carry(socket, connection)))
}

async fn carry(socket: Arc<Socket>, connection: Connection) -> Result<(), Gone> {
    let ((mut from_guest, mut to_guest), sent_all) = (tokio::io::split(connection), Notify::new());
    let inward = async {
        // It reads on after the end, to notice a client that leaves.
        while let Ok(frame) = socket.receive().await {
            let data = frame.into_data();
            // If the guest has stopped reading, the other direction says so.
            let _ = to_guest.write_all(&data).await;
            if data.is_empty() {
                let _ = to_guest.shutdown().await;
                sent_all.notify_one();
            }
        }
        Err(Gone)
    };
    let outward = async {
        let mut buffer = vec![0; CHUNK];
        // After a failure there is no empty frame, so that what was cut does not look whole.
        while let len @ 1.. = from_guest.read(&mut buffer).await.map_err(|_| Gone)? {
            socket.send(Message::binary(buffer[..len].to_vec())).await?;
        }
        socket.send(Message::Binary(Bytes::new())).await?;
        sent_all.notified().await;
        Ok(())
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}
