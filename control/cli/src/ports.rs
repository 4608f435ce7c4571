//! `caged ports`: what a sandbox listens on, and its previews.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use caged_api::{Port, PreviewLink, Protect};
use clap::Args;
use url::Url;

use crate::args::Target;
use crate::client::Client;
use crate::{console, text};

#[derive(Args)]
pub struct PortsArgs {
    #[command(flatten)]
    sandbox: Target,
    /// Print a JSON array
    #[arg(long, group = "action")]
    json: bool,
    /// Open this port's preview in your browser, as its owner
    #[arg(long, value_name = "PORT", group = "action")]
    open: Option<u16>,
    /// Have this port's preview ask for a password, which is read from standard input
    #[arg(long, value_name = "PORT", group = "action")]
    protect: Option<u16>,
    /// Remove this port's password
    #[arg(long, value_name = "PORT", group = "action")]
    unprotect: Option<u16>,
}

pub async fn ports(client: &Client, args: &PortsArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = &*args.sandbox.name(client).await?;
    let post = |port: u16, action| {
        client.post(&["sandboxes", sandbox, "ports", &port.to_string(), action])
    };
    if let Some(port) = args.open {
        return open(&post(port, "link").fetch().await?, out);
    }
    let ports: Vec<Port> = match args.protect.or(args.unprotect) {
        Some(port) => {
            let password = args.protect.map(|_| new_password()).transpose()?.unwrap_or_default();
            vec![post(port, "protect").json(&Protect { password }).fetch().await?]
        }
        None => client.get(&["sandboxes", sandbox, "ports"]).fetch().await?,
    };
    if args.json {
        return Ok(text::write_json(out, &ports)?);
    }
    let rows = ports.into_iter().map(|port| {
        let password = if port.protected { "yes" } else { "no" };
        [port.port.to_string(), port.protocol, password.into(), text::or_dash(port.preview_url)]
    });
    let header = ["PORT", "PROTOCOL", "PASSWORD", "PREVIEW"];
    Ok(text::write_list(out, header, rows, "nothing in the sandbox listens on a port")?)
}

fn new_password() -> Result<String> {
    let password = console::read_secret("Password for the preview: ")?;
    // The server takes an empty one for none, and an unset variable must not open a preview.
    ensure!(!password.is_empty(), "the password is empty; to remove one, use --unprotect");
    Ok(password)
}

/// The link works once, so a program that reads our output gets it in place of the browser.
fn open(link: &PreviewLink, out: &mut impl Write) -> Result<()> {
    // The desktop would hand any other scheme to a program of the server's choosing.
    let url = Url::parse(&link.url)?;
    ensure!(matches!(url.scheme(), "http" | "https"), "the server's link is not a web address");
    writeln!(out, "{url}")?;
    out.flush()?;
    if io::stdout().is_terminal() && open::that_detached(url.as_str()).is_err() {
        text::say("no browser could be started; open this link within a minute");
    }
    Ok(())
}
