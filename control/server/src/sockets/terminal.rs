//! A login shell, as text.

use std::pin::pin;
use std::sync::Arc;

use axum::Json;
use axum::response::Response;
use caged::{ExitStatus, Process, Sandbox, Terminal};
use caged_api::{TerminalReport, TerminalRequest, TerminalSession, take_text};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use utoipa::IntoParams;

use super::{Gone, Handshake, Socket, chunks};
use crate::caller::Caller;
use crate::extract::{Path, Query};
use crate::legacy;
use crate::problem::{Refusal, Result};

/// A shell for a program to type into: no echo, prompt or line editing. A dot says that it is ready.
const QUIET_SHELL: &str =
    "stty -echo -icanon -onlcr; printf .; export PS1= PS2= TERM=dumb PAGER=cat
command -v bash >/dev/null && exec bash --noediting --norc +H; exec sh";

#[derive(Deserialize, IntoParams)]
pub struct Wanted {
    /// Its height. With neither a size nor a session, the shell has no echo and no prompt.
    rows: Option<u16>,
    /// Its width.
    cols: Option<u16>,
    /// A name under which it outlasts the socket. A later one gets its scrollback first.
    session: Option<String>,
}

/// Opens a login shell, over a WebSocket.
///
/// Text frames are a `TerminalRequest` in and a `TerminalReport` out. It closes when the shell ends.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/terminal", tag = "work", params(Wanted),
    responses((status = 101)))]
pub async fn terminal(
    handshake: Handshake,
    Path(id): Path<String>,
    Query(Wanted { rows, cols, session }): Query<Wanted>,
) -> Result<Response> {
    let sandbox = handshake.caller.sandbox(&id).await?;
    let is_sized = rows.or(cols).is_some();
    let [rows, cols] =
        [(rows, 24), (cols, 80)].map(|(given, usual)| given.filter(|&it| it > 0).unwrap_or(usual));
    if let Some(name) = session {
        if handshake.caller.agent.is_some() {
            return Err(Refusal::forbidden(
                "an agent's key cannot share a terminal; name no session",
            ));
        }
        let terminal = sandbox.terminal(&name, rows, cols).await?;
        return Ok(handshake.accept(sandbox, |socket| attach(socket, terminal)));
    }
    if !is_sized && handshake.protocol.as_deref() == Some(legacy::PROTOCOL) {
        sandbox.touch().await?;
        return Ok(handshake.accept(sandbox, legacy::stream_command));
    }
    // With completion and history, what ran would not be what the gate saw.
    let shell = if is_sized && handshake.caller.agent.is_none() {
        sandbox.login_shell(rows, cols).spawn().await?
    } else {
        quiet(&sandbox).await?
    };
    Ok(handshake.accept(sandbox, |socket| own(socket, shell)))
}

/// Lists the terminals that were opened with a `session`, and still run.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/terminal/sessions", tag = "work",
    responses((status = 200, body = [TerminalSession])))]
pub async fn list_terminals(
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<TerminalSession>>> {
    let terminals = caller.sandbox(&id).await?.terminals().into_iter();
    Ok(Json(terminals.map(|(name, rows, cols)| TerminalSession { name, rows, cols }).collect()))
}

async fn quiet(sandbox: &Sandbox) -> Result<Process> {
    let mut shell = sandbox.shell(QUIET_SHELL).terminal(24, 80).spawn().await?;
    if let Some(output) = &mut shell.stdout {
        // Input that came before it would be echoed. If it never comes, waiting says why.
        let _ = output.read_u8().await;
    }
    Ok(shell)
}

async fn attach(socket: Arc<Socket>, terminal: Terminal) -> Result<(), Gone> {
    let output =
        stream::unfold(terminal.clone(), |mut view| async { Some((view.read().await?, view)) });
    let input = async {
        loop {
            let done = match next_request(&socket).await? {
                TerminalRequest::Input { data } => terminal.write(data.as_bytes()).await,
                TerminalRequest::Resize { rows, cols } => terminal.resize(rows, cols).await,
                _ => Ok(()),
            };
            // Keys that reach nothing should say so, as for a sandbox that was paused meanwhile.
            if let Err(error @ caged::Error::State(_)) = done {
                return socket.say(&TerminalReport::Error { message: error.to_string() }).await;
            }
        }
    };
    tokio::select! {
        ended = show(&socket, output, terminal.wait()) => ended,
        ended = input => ended,
    }
}

/// Dropping the shell's output hangs its terminal up.
async fn own(socket: Arc<Socket>, mut shell: Process) -> Result<(), Gone> {
    let (mut keys, output) = (shell.stdin.take(), chunks(shell.stdout.take()));
    let input = async {
        loop {
            // Whatever keeps these from working also ends the shell.
            match (next_request(&socket).await?, &mut keys) {
                (TerminalRequest::Input { data }, Some(keys)) => {
                    drop(keys.write_all(data.as_bytes()).await)
                }
                (TerminalRequest::Resize { rows, cols }, _) => drop(shell.resize(rows, cols).await),
                _ => {}
            }
        }
    };
    tokio::select! {
        ended = show(&socket, output, shell.wait()) => ended,
        ended = input => ended,
    }
}

/// Answers pings, and skips what is no request. A line that the gate refuses ends the socket, so
/// that what follows it does not run without it.
pub async fn next_request(socket: &Socket) -> Result<TerminalRequest, Gone> {
    loop {
        match (serde_json::from_slice(&socket.receive().await?.into_data()), &socket.gate) {
            (Ok(TerminalRequest::Ping), _) => socket.say(&TerminalReport::Pong).await?,
            (Ok(TerminalRequest::Input { data }), Some(gate)) => {
                match socket.while_open(gate.pass(data)).await? {
                    Ok(Some(data)) => return Ok(TerminalRequest::Input { data }),
                    Ok(None) => {}
                    Err(refusal) => {
                        socket.say(&TerminalReport::Error { message: refusal.to_string() }).await?;
                        return Err(Gone);
                    }
                }
            }
            (Ok(request), _) => return Ok(request),
            (Err(_), _) => {}
        }
    }
}

/// Sends all of `output`, and then how its process ended.
pub async fn show(
    socket: &Socket,
    output: impl Stream<Item = Vec<u8>>,
    status: impl Future<Output = Result<ExitStatus, caged::Error>>,
) -> Result<(), Gone> {
    let (mut output, mut held) = (pin!(output), Vec::new());
    while let Some(chunk) = output.next().await {
        held.extend(chunk);
        let data = take_text(&mut held);
        if !data.is_empty() {
            socket.say(&TerminalReport::Output { data }).await?;
        }
    }
    let last = match status.await {
        Ok(status) => TerminalReport::Exit { code: status.code() },
        Err(error) => TerminalReport::Error { message: error.to_string() },
    };
    socket.say(&last).await
}
