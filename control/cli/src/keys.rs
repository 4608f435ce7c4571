//! `caged keys`.

use std::io::Write;

use anyhow::Result;
use caged_api::{ApiKey, CreateKey, CreatedKey};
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
    },
}

pub async fn keys(client: &Client, command: KeysCommand, out: &mut impl Write) -> Result<()> {
    match command {
        KeysCommand::List { json } => {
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
        KeysCommand::Revoke { id } => {
            client.delete(&["account", "keys", &id]).send().await?;
            text::say(&format!("{id} is revoked"));
        }
    }
    Ok(())
}

fn row(key: ApiKey) -> [String; 6] {
    let last_used = text::or_dash(key.last_used.as_deref().map(text::local_time));
    [key.id, key.name, key.prefix, key.scope, text::local_time(&key.created_at), last_used]
}
