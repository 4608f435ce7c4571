//! Runs a shell line to its end.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Json;
use caged::{OutputStream, Sandbox};
use caged_api::{Exec, ExecResult};
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::{Refusal, Result};

/// How much is kept of each end of a long output.
const KEPT: usize = 4 << 20;

/// Runs a shell line, with no input. Closing the connection kills it.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/exec", tag = "work", request_body = Exec,
    responses((status = 200, body = ExecResult)))]
pub async fn exec(
    caller: Caller,
    Path(id): Path<String>,
    Input(exec): Input<Exec>,
) -> Result<Json<ExecResult>> {
    let sandbox = caller.sandbox(&id).await?;
    if exec.command.trim().is_empty() {
        return Err(Refusal::invalid("the command is empty; give a shell line"));
    }
    let call = ("terminal_exec", || json!({ "command": exec.command, "timeout": exec.timeout }));
    caller.gated(&sandbox, call, run(&sandbox, &exec), |it| it.exit_code == 0).await.map(Json)
}

async fn run(sandbox: &Sandbox, exec: &Exec) -> Result<ExecResult> {
    let mut command = sandbox.shell(&exec.command).merge_stderr();
    if let Some(seconds @ 1..) = exec.timeout {
        command = command.timeout(Duration::from_secs(seconds.into()));
    }
    let mut process = match command.spawn().await {
        Err(error @ caged::Error::Program { .. }) => {
            let (output, error) = (String::new(), Some(error.to_string()));
            return Ok(ExecResult { output, exit_code: 127, truncated: false, error });
        }
        process => process?.kill_on_drop(),
    };
    let stdout = process.stdout.take();
    process.stdin = None;
    let (output, truncated) = both_ends(stdout).await;
    let status = process.wait().await?;
    let error = status.timed_out().then(|| "it reached its timeout, and was killed".into());
    Ok(ExecResult { output, exit_code: status.code(), truncated, error })
}

/// Also returns whether anything between them was left out. If reading fails, waiting says why.
async fn both_ends(output: Option<OutputStream>) -> (String, bool) {
    let (mut head, mut tail, mut cut) = (Vec::new(), VecDeque::new(), 0);
    if let Some(mut output) = output
        && let Ok(KEPT) = (&mut output).take(KEPT as u64).read_to_end(&mut head).await
    {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = output.read(&mut buffer).await {
            tail.extend(&buffer[..len]);
            cut += tail.drain(..tail.len().saturating_sub(KEPT)).len();
        }
    }
    if cut > 0 {
        head.extend(format!("\n[{cut} bytes left out]\n").bytes());
    }
    head.extend::<VecDeque<u8>>(tail);
    (String::from_utf8_lossy(&head).into_owned(), cut > 0)
}
