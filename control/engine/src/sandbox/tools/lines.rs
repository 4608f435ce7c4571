//! MCP with a message to a line. Unlike rmcp's own transport, it answers what it cannot read, so
//! that no client waits for ever.

use std::io;

use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

pub const MAX_MESSAGE: usize = 4 << 20;

/// Up to this length, a message that is too long is still read for its id.
const MAX_LINE: usize = 2 * MAX_MESSAGE;

const QUEUED_ANSWERS: usize = 16;

pub struct Lines<R> {
    input: BufReader<R>,
    /// What has come of the next line. It is here because a read may be cancelled.
    line: Vec<u8>,
    answers: mpsc::Sender<ServerJsonRpcMessage>,
}

#[derive(Deserialize)]
struct Envelope {
    id: RequestId,
}

/// Also returns what writes the answers, which ends after the transport.
pub fn open<R: AsyncRead>(
    input: R,
    mut output: impl AsyncWrite + Unpin,
) -> (Lines<R>, impl Future<Output = io::Result<()>>) {
    let (answers, mut queue) = mpsc::channel(QUEUED_ANSWERS);
    let write = async move {
        while let Some(answer) = queue.recv().await {
            output.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await?;
            output.flush().await?;
        }
        Ok(())
    };
    (Lines { input: BufReader::new(input), line: Vec::new(), answers }, write)
}

pub fn too_long() -> ErrorData {
    let mib = MAX_MESSAGE >> 20;
    ErrorData::invalid_request(format!("the message is over {mib} MiB; send it in parts"), None)
}

impl<R: AsyncRead + Unpin> Lines<R> {
    async fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            let chunk = self.input.fill_buf().await.ok().filter(|chunk| !chunk.is_empty())?;
            let end = memchr::memchr(b'\n', chunk);
            let len = end.map_or(chunk.len(), |end| end + 1);
            self.line.extend_from_slice(&chunk[..len.min(MAX_LINE - self.line.len())]);
            self.input.consume(len);
            if end.is_some() {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }
}

impl<R: AsyncRead + Unpin + Send> Transport<RoleServer> for Lines<R> {
    type Error = io::Error;

    fn send(
        &mut self,
        answer: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + 'static {
        let answers = self.answers.clone();
        async move { answers.send(answer).await.map_err(|_| io::ErrorKind::BrokenPipe.into()) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            // A client that does not read is not read from either.
            let room = self.answers.clone().reserve_owned().await.ok()?;
            let line = self.next_line().await?;
            let error = match (line.len() <= MAX_MESSAGE).then(|| serde_json::from_slice(&line)) {
                Some(Ok(message)) => return Some(message),
                _ if line.trim_ascii().is_empty() => continue,
                Some(Err(error)) if error.is_data() => {
                    ErrorData::invalid_request("this is no JSON-RPC 2.0 message", None)
                }
                Some(Err(error)) => ErrorData::parse_error(error.to_string(), None),
                None => too_long(),
            };
            let id = serde_json::from_slice(&line).ok().map(|Envelope { id }| id);
            room.send(ServerJsonRpcMessage::error(error, id));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
