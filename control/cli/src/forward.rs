//! `caged forward`: a sandbox's ports, on this machine's loopback.

use std::io::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures_util::future::join_all;
use serde::de::IgnoredAny;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::client::{Client, Frame};
use crate::sandbox::label;
use crate::text;

const CHUNK: usize = 64 << 10;

/// How long to wait for a descriptor to come free.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct ForwardArgs {
    /// A sandbox's id or name
    id: String,
    /// The sandbox's port, after ours if that is another; ours may be 0 for any that is free
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = route)]
    routes: Vec<(u16, u16)>,
}

fn route(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    let route = local.parse().ok().zip(port.parse().ok().filter(|&port| port != 0));
    route.ok_or("give a port as in 3000, or ours and the sandbox's as in 8080:3000")
}

/// Runs until it is interrupted.
pub async fn forward(client: &Client, args: &ForwardArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = client.sandbox(&args.id).await?;
    let name = label(&sandbox);
    ensure!(sandbox.status != "destroyed", "{name} was destroyed; `caged list` shows what is left");
    let mut listeners = Vec::new();
    for &(local, port) in &args.routes {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
            anyhow::anyhow!("cannot listen on port {local}: {error}; 0:{port} takes any free one")
        })?;
        text::write_line(out, &format!("{} -> {name}:{port}", listener.local_addr()?))?;
        listeners.push(accept(client, &sandbox.id, listener, port));
    }
    out.flush()?;
    text::say("forwarding until Ctrl-C");
    join_all(listeners).await;
    Ok(())
}

async fn accept(client: &Client, sandbox: &str, listener: TcpListener, port: u16) {
    loop {
        let Ok((mut connection, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (client, sandbox) = (client.clone(), sandbox.to_owned());
        tokio::spawn(async move {
            if let Err(error) = carry(&client, &sandbox, port, &mut connection).await {
                // A reset, so that half of an answer is not taken for all of it.
                let _ = connection.set_zero_linger();
                error.inspect(text::report);
            }
        });
    }
}

/// A connection that breaks is for its two ends to speak of, so that error is `None`.
async fn carry(
    client: &Client,
    sandbox: &str,
    port: u16,
    connection: &mut TcpStream,
) -> Result<(), Option<anyhow::Error>> {
    let request = client.get(&["sandboxes", sandbox, "ports", &port.to_string(), "tunnel"]);
    let socket = request.socket().await.with_context(|| format!("cannot forward port {port}"));
    let (sender, mut receiver) = socket?;
    connection.set_nodelay(true).map_err(|_| None)?;
    let (mut from, mut to) = connection.split();
    let send = async {
        let mut buffer = vec![0; CHUNK];
        loop {
            let len = from.read(&mut buffer).await?;
            // If the socket is closed, what it brought is still to be delivered.
            if sender.data(&buffer[..len]).await.is_err() || len == 0 {
                return anyhow::Ok(());
            }
        }
    };
    let receive = async {
        loop {
            match receiver.next::<IgnoredAny>().await? {
                Frame::Data(data) if data.is_empty() => return anyhow::Ok(to.shutdown().await?),
                Frame::Data(data) => to.write_all(&data).await?,
                Frame::Report(_) => {}
            }
        }
    };
    tokio::try_join!(send, receive).map(drop).map_err(|_| None)
}
