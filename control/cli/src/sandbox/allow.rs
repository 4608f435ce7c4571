//! `caged allow`: changes a sandbox's allowlist while it runs.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use caged_api::{Sandbox, SetNetwork};
use clap::Args;

use super::label;
use super::list::describe_network;
use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct AllowArgs {
    /// A sandbox's id or name
    id: String,
    /// Names, *.names, addresses or CIDR ranges, each with an optional :port
    #[arg(required = true, value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Take them off the list instead; with the last one, the mode becomes none
    #[arg(long)]
    remove: bool,
    /// Allow these and nothing else, whatever the mode was
    #[arg(long, conflicts_with = "remove")]
    only: bool,
}

pub async fn allow(client: &Client, args: &AllowArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = client.sandbox(&args.id).await?;
    let allowlist = new_list(&sandbox, args)?;
    let mode = if args.remove && allowlist.is_empty() { "none" } else { "allowlist" };
    let network = SetNetwork { network_mode: mode.into(), allowlist };
    let sandbox = client.put(&["sandboxes", &sandbox.id, "network"]).json(&network).fetch().await?;
    Ok(text::write_line(out, &describe_network(&sandbox))?)
}

fn new_list(sandbox: &Sandbox, args: &AllowArgs) -> Result<Vec<String>> {
    let name = label(sandbox);
    // Adding a host must not cut off all others, or open a closed sandbox, unasked.
    let mut list = match sandbox.network_mode.as_str() {
        _ if args.only => Vec::new(),
        "allowlist" => sandbox.allowlist.clone(),
        "none" => bail!("{name} has no network, and so no list; `--only` gives it one"),
        _ => bail!("{name} may reach every public host, and has no list; `--only` gives it one"),
    };
    for host in args.hosts.iter().map(|host| host.trim()).filter(|host| !host.is_empty()) {
        let is_listed = list.iter().any(|entry| entry.eq_ignore_ascii_case(host));
        if args.remove {
            ensure!(is_listed, "{host} is not an entry of {name}'s {}", describe_network(sandbox));
            list.retain(|entry| !entry.eq_ignore_ascii_case(host));
        } else if !is_listed {
            list.push(host.to_owned());
        }
    }
    Ok(list)
}
