//! `caged mcp`: passes lines between an MCP client and a sandbox's socket.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use caged_api::{CreateSandbox, MAX_FRAME};
use clap::Args;
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::Notify;

use crate::client::{Client, Frame};
use crate::progress::ProgressLine;
use crate::sandbox::{self, SandboxFlags};
use crate::text;

/// How long calls get to answer once the input has ended. Then they are cancelled.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct McpArgs {
    /// A sandbox's id or name. Without one, the flags make a sandbox that lasts as long as this runs
    id: Option<String>,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub async fn mcp(client: &Client, args: &McpArgs, out: &mut impl Write) -> Result<()> {
    let mut request = CreateSandbox::default();
    args.sandbox.lay_over(&mut request)?;
    if let Some(id) = &args.id {
        ensure!(
            request == CreateSandbox::default(),
            "{id} has its settings; leave it out, or the flags"
        );
        return relay(client, id, out).await;
    }
    request.ephemeral = true;
    let (sandbox, _lease) = sandbox::create(client, &request, &ProgressLine::default()).await?;
    text::say(&format!("serving {0}; `caged replay {0}` shows what is done in it", sandbox.id));
    relay(client, &sandbox.id, out).await?;
    client.delete(&["sandboxes", &sandbox.id]).send().await
}

async fn relay(client: &Client, sandbox: &str, out: &mut impl Write) -> Result<()> {
    let (sender, mut receiver) = client.get(&["sandboxes", sandbox, "mcp"]).socket().await?;
    let (unanswered, answered) = (RefCell::new(HashSet::new()), Notify::new());
    let inward = async {
        let mut input = BufReader::new(tokio::io::stdin());
        while let Some(line) = next_line(&mut input).await? {
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let id = message.get("id").filter(|_| message["method"].is_string());
            unanswered.borrow_mut().extend(id.cloned());
            sender.data(&line).await?;
        }
        let settled = async {
            while !unanswered.borrow().is_empty() {
                answered.notified().await;
            }
        };
        let _ = tokio::time::timeout(GRACE, settled).await;
        Ok(())
    };
    let outward = async {
        loop {
            if let Frame::<Value>::Report(message) = receiver.next().await? {
                text::write_json(out, &message).and_then(|()| out.flush())?;
                unanswered.borrow_mut().remove(&message["id"]);
                answered.notify_one();
            }
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

/// Of a line that no frame can hold, only the start, which is enough for the server to refuse it.
async fn next_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Vec<u8>>> {
    let mut read = async || {
        let mut piece = Vec::new();
        (&mut *input).take(MAX_FRAME as u64).read_until(b'\n', &mut piece).await.map(|_| piece)
    };
    let line = read().await?;
    let goes_on = |piece: &[u8]| piece.len() == MAX_FRAME && !piece.ends_with(b"\n");
    if goes_on(&line) {
        while goes_on(&read().await?) {}
    }
    Ok(Some(line).filter(|line| !line.is_empty()))
}
