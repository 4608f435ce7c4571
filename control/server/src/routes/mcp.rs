//! A sandbox's tools, for any client of the Model Context Protocol.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::extract::ws::Message;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use caged::Toolbox;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::caller::Caller;
use crate::extract::Path;
use crate::problem::{Refusal, Result};
use crate::sockets::{Gone, Handshake, Socket};

const BUFFER: usize = 64 << 10;

/// Serves the sandbox's tools over a WebSocket, with one JSON-RPC message to a frame.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/mcp", tag = "gate", responses((status = 101)))]
pub async fn by_socket(
    headers: HeaderMap,
    handshake: Result<Handshake>,
    Path(id): Path<String>,
) -> Result<Response> {
    if !headers.contains_key(header::UPGRADE) {
        // This tells a client of Streamable HTTP that there is no stream to listen to.
        let detail = "POST each message here, or open a WebSocket";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", detail));
    }
    let handshake = handshake?;
    let sandbox = handshake.caller.sandbox(&id).await?;
    let tools = handshake.caller.tools(&sandbox, "websocket");
    Ok(handshake.accept(sandbox, |socket| relay(socket, tools)))
}

/// Serves the sandbox's tools by Streamable HTTP. Its answers and its errors are that protocol's.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/mcp", tag = "gate", request_body = Object,
    responses((status = 200, body = Object), (status = 202)))]
pub async fn by_http(caller: Caller, Path(id): Path<String>, request: Request) -> Result<Response> {
    let tools = caller.tools(&caller.sandbox(&id).await?, "http");
    Ok(tools.answer_http(request).await.map(Body::new))
}

/// Turns frames into lines, and back.
async fn relay(socket: Arc<Socket>, tools: Toolbox) -> Result<(), Gone> {
    let ((mut requests, input), (output, answers)) =
        (tokio::io::duplex(BUFFER), tokio::io::duplex(BUFFER));
    let inward = async {
        loop {
            let mut line = Vec::from(socket.receive().await?.into_data());
            // In JSON that is sound, a line break is only white space.
            line.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
            line.push(b'\n');
            requests.write_all(&line).await.map_err(|_| Gone)?;
        }
    };
    let outward = async {
        let mut answers = BufReader::new(answers).lines();
        while let Ok(Some(answer)) = answers.next_line().await {
            socket.send(Message::text(answer)).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = inward => ended,
        ((), ended) = async { tokio::join!(tools.serve(input, output), outward) } => ended,
    }
}
