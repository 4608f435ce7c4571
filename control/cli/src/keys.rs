//! `caged keys`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use caged_api::{AgentKey, ApiKey, CreateAgentKey, CreateKey, CreatedAgentKey, CreatedKey};
use clap::Subcommand;

use crate::client::Client;
use crate::text;

pub const SCOPES: [&str; 3] = ["full", "sandbox", "read_only"];

#[derive(Subcommand)]
pub enum KeysCommand {
    /// List keys, without their secrets
    #[command(visible_alias = "ls")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// List the agents' keys to this sandbox instead
        #[arg(long, value_name = "ID")]
        sandbox: Option<String>,
    },
    /// Make a key that reaches one sandbox, through the gate, and print it with its addresses
    Agent {
        /// A sandbox's id or name
        sandbox: String,
        /// How long it works, as in 30m [default: 8h]
        #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
        expires: Option<Duration>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Make a key and print its secret, which is never shown again
    Create {
        /// What it is for
        name: String,
        /// With sandbox, it can do all but manage keys, secrets and the server [default: full]
        #[arg(long, value_parser = SCOPES)]
        scope: Option<String>,
    },
    /// Stop a key from working
    #[command(visible_alias = "rm")]
    Revoke {
        /// Its id, as `caged keys list` shows it
        id: String,
        /// The sandbox, if it is an agent's
        #[arg(long, value_name = "ID")]
        sandbox: Option<String>,
    },
}

pub async fn keys(client: &Client, command: KeysCommand, out: &mut impl Write) -> Result<()> {
    match command {
        KeysCommand::List { json, sandbox: Some(sandbox) } => {
            let keys: Vec<AgentKey> = client.get(&["sandboxes", &sandbox, "keys"]).fetch().await?;
            if json {
                return Ok(text::write_json(out, &keys)?);
            }
            let row = |it: AgentKey| {
                [it.id, text::local_time(&it.created_at), text::local_time(&it.expires_at)]
            };
            let when_empty = "no agent has a key to it; make one with `caged keys agent`";
            text::write_list(
                out,
                ["KEY", "CREATED", "EXPIRES"],
                keys.into_iter().map(row),
                when_empty,
            )?;
        }
        KeysCommand::Agent { sandbox, expires, json } => {
            let new = CreateAgentKey { expires_in: expires.map(|time| time.as_secs()) };
            let made: CreatedAgentKey =
                client.post(&["sandboxes", &sandbox, "keys"]).json(&new).fetch().await?;
            if json {
                return Ok(text::write_json(out, &made)?);
            }
            let CreatedAgentKey { key, mcp_url, llm_base_urls, info } = made;
            let expiry = text::local_time(&info.expires_at);
            text::say(&format!(
                "made {}, which works until {expiry}, and is never shown again",
                info.id
            ));
            let rows =
                [("key".into(), key), ("mcp".into(), mcp_url)].into_iter().chain(llm_base_urls);
            text::write_table(out, &Vec::from_iter(rows.map(<[String; 2]>::from)))?;
        }
        KeysCommand::List { json, sandbox: None } => {
            let keys: Vec<ApiKey> = client.get(&["account", "keys"]).fetch().await?;
            if json {
                return Ok(text::write_json(out, &keys)?);
            }
            let header = ["KEY", "NAME", "STARTS WITH", "SCOPE", "CREATED", "LAST USED"];
            let when_empty = "there are no keys; make one with `caged keys create NAME`";
            text::write_list(out, header, keys.into_iter().map(row), when_empty)?;
        }
        KeysCommand::Create { name, scope } => {
            let request = client.post(&["account", "keys"]).json(&CreateKey { name, scope });
            let CreatedKey { key, info } = request.fetch().await?;
            text::say(&format!("made {}; keep its secret, which is never shown again", info.id));
            text::write_line(out, &key)?;
        }
        KeysCommand::Revoke { id, sandbox } => {
            let owner = sandbox.as_deref().map_or(vec!["account"], |it| vec!["sandboxes", it]);
            client.delete(&[&owner[..], &["keys", &id]].concat()).send().await?;
            text::say(&format!("{id} is revoked"));
        }
    }
    Ok(())
}

fn row(key: ApiKey) -> [String; 6] {
    let last_used = text::or_dash(key.last_used.as_deref().map(text::local_time));
    [key.id, key.name, key.prefix, key.scope, text::local_time(&key.created_at), last_used]
}
