//! One program, with byte-exact streams and signals.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::Message;
use axum::response::Response;
use caged::{OutputStream, Process, Sandbox, Stdin};
use caged_api::{INPUT_WINDOW, ProcessReport, ProcessRequest, ProcessStart, Word, stream};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, mpsc};

use super::{Gone, Handshake, Socket, chunks};
use crate::extract::Path;
use crate::problem::{Refusal, Result};

/// Runs one program, over a WebSocket. Closing that early kills it.
///
/// Text frames are a `ProcessRequest` in, starting with `start`, and a `ProcessReport` out. A binary
/// frame is a byte that names the stream (0, 1 or 2), then data. Send at most 1 MiB of input ahead
/// of its `credit`.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/process", tag = "work", responses((status = 101)))]
pub async fn process(handshake: Handshake, Path(id): Path<String>) -> Result<Response> {
    let sandbox = handshake.caller.sandbox(&id).await?;
    sandbox.touch().await?;
    Ok(handshake.accept(sandbox, async |socket: Arc<Socket>| {
        let last = match serve(&socket).await {
            Ok(report) => report,
            Err(End::Failed(refusal)) => ProcessReport::Failed { problem: refusal.into_problem() },
            Err(End::Gone) => return Err(Gone),
        };
        socket.say(&last).await
    }))
}

enum End {
    Gone,
    Failed(Refusal),
}

impl From<Gone> for End {
    fn from(Gone: Gone) -> Self {
        Self::Gone
    }
}

impl From<caged::Error> for End {
    fn from(error: caged::Error) -> Self {
        Self::Failed(error.into())
    }
}

fn broken(what: &str) -> End {
    End::Failed(Refusal::invalid(format!("{what}; see /v1/openapi.json")))
}

/// What the client's requests are passed to, so that none waits behind another.
struct Controls {
    /// Unbounded in name only: `uncredited` counts what is in it.
    input: Option<mpsc::UnboundedSender<Bytes>>,
    uncredited: Arc<AtomicUsize>,
    signalled: Arc<Notify>,
    unread: Arc<[Notify; 2]>,
}

async fn serve(socket: &Socket) -> Result<ProcessReport, End> {
    let Ok(ProcessRequest::Start(start)) = parse(&socket.receive().await?) else {
        return Err(broken("the first frame must be a start"));
    };
    let mut process = spawn(&socket.sandbox, start).await?;
    let (stdin, stdout, stderr) =
        (process.stdin.take(), process.stdout.take(), process.stderr.take());
    socket.say(&ProcessReport::Started).await?;

    let (input, queue) = mpsc::unbounded_channel();
    let (uncredited, signalled, unread): (Arc<_>, Arc<_>, Arc<[Notify; 2]>) = Default::default();
    let controls = Controls {
        input: Some(input),
        uncredited: Arc::clone(&uncredited),
        signalled: Arc::clone(&signalled),
        unread: Arc::clone(&unread),
    };
    let finish = async {
        tokio::try_join!(
            carry_output(socket, stream::STDOUT, stdout, &unread[0]),
            carry_output(socket, stream::STDERR, stderr, &unread[1]),
        )?;
        let status = process.wait().await?;
        let (code, signal, timed_out) = (status.code(), status.signal(), status.timed_out());
        Ok(ProcessReport::Exit { code, signal, timed_out })
    };
    tokio::select! {
        exit = finish => exit,
        Err(end) = obey(socket, &process, controls) => Err(end),
        Err(gone) = carry_input(socket, queue, stdin, &uncredited) => Err(gone.into()),
        Err(gone) = confirm_signals(socket, &signalled) => Err(gone.into()),
        Err(gone) = report_budget(socket) => Err(gone.into()),
    }
}

/// To its client, a program in a paused sandbox only seems to hang.
async fn report_budget(socket: &Socket) -> Result<(), Gone> {
    const EVERY: Duration = Duration::from_millis(500);
    let mut was_over = false;
    loop {
        tokio::time::sleep(EVERY).await;
        let is_over = socket.sandbox.info().is_over_budget;
        if is_over
            && !was_over
            && let Err(refusal) = socket.sandbox.touch().await
        {
            socket.say(&ProcessReport::OverBudget { message: refusal.to_string() }).await?;
        }
        was_over = is_over;
    }
}

fn parse(frame: &Message) -> Result<ProcessRequest, End> {
    let request = frame.to_text().ok().and_then(|json| serde_json::from_str(json).ok());
    request.ok_or_else(|| broken("a text frame is no request"))
}

async fn spawn(sandbox: &Sandbox, start: ProcessStart) -> Result<Process, End> {
    let mut argv = start.argv.into_iter().map(|word| match word {
        Word::Text(text) => text.into(),
        Word::Bytes(bytes) => OsString::from_vec(bytes),
    });
    let program = argv.next().ok_or_else(|| broken("argv names no program"))?;
    let mut command = sandbox.command(program).args(argv).cwd(start.cwd.unwrap_or_default());
    command =
        start.env.into_iter().fold(command, |command, (name, value)| command.env(name, value));
    if let Some(user) = start.user {
        command = command.user(user);
    }
    if let Some([rows, cols]) = start.terminal {
        command = command.terminal(rows, cols);
    }
    if let Some(milliseconds) = start.timeout_ms {
        command = command.timeout(Duration::from_millis(milliseconds));
    }
    if start.transfer {
        command = command.for_transfer();
    }
    Ok(command.spawn().await?.kill_on_drop())
}

async fn obey(socket: &Socket, process: &Process, mut controls: Controls) -> Result<(), End> {
    loop {
        let frame = socket.receive().await?;
        if let Message::Binary(frame) = frame {
            let [stream::STDIN, data @ ..] = &frame[..] else {
                return Err(broken("input is stream 0"));
            };
            if controls.uncredited.fetch_add(data.len(), Ordering::Relaxed) + data.len()
                > INPUT_WINDOW
            {
                return Err(broken("input came ahead of its credit"));
            }
            // An empty frame would take memory and no credit.
            if let Some(input) = controls.input.as_ref().filter(|_| !data.is_empty()) {
                let _ = input.send(Bytes::copy_from_slice(data));
            }
            continue;
        }
        match parse(&frame)? {
            ProcessRequest::CloseInput => controls.input = None,
            ProcessRequest::CloseOutput { stream: stream::STDOUT } => {
                controls.unread[0].notify_one()
            }
            ProcessRequest::CloseOutput { stream: stream::STDERR } => {
                controls.unread[1].notify_one()
            }
            // If the sandbox has ended, waiting for the process says so, after its output.
            ProcessRequest::Resize { rows, cols } => drop(process.resize(rows, cols).await),
            ProcessRequest::Signal { signal } => match process.signal(signal).await {
                Err(error @ caged::Error::Invalid(_)) => return Err(error.into()),
                _ => controls.signalled.notify_one(),
            },
            _ => return Err(broken("a request is out of place")),
        }
    }
}

async fn carry_input(
    socket: &Socket,
    mut queue: mpsc::UnboundedReceiver<Bytes>,
    mut stdin: Option<Stdin>,
    uncredited: &AtomicUsize,
) -> Result<(), Gone> {
    while let Some(data) = queue.recv().await {
        if let Some(pipe) = &mut stdin
            && pipe.write_all(&data).await.is_err()
        {
            stdin = None;
        }
        uncredited.fetch_sub(data.len(), Ordering::Relaxed);
        socket.say(&ProcessReport::Credit { bytes: data.len() }).await?;
    }
    Ok(())
}

async fn carry_output(
    socket: &Socket,
    number: u8,
    output: Option<OutputStream>,
    unread: &Notify,
) -> Result<(), Gone> {
    let mut chunks = pin!(chunks(output).take_until(unread.notified()));
    while let Some(chunk) = chunks.next().await {
        socket.send(Message::binary([&[number][..], &chunk].concat())).await?;
    }
    Ok(())
}

async fn confirm_signals(socket: &Socket, signalled: &Notify) -> Result<(), Gone> {
    loop {
        signalled.notified().await;
        // The agent takes requests in order, so an answer to a later one shows that it heard.
        if socket.sandbox.metadata("/").await.is_ok() {
            socket.say(&ProcessReport::Signalled).await?;
        }
    }
}
