//! `caged secrets`.

use std::env;
use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use caged_api::{Secret, SetSecret};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::{console, text};

#[derive(Subcommand)]
pub enum SecretsCommand {
    /// Store a secret, or replace it. The value comes from standard input, or a hidden prompt
    Set(SetArgs),
    /// List secrets, without their values
    #[command(visible_alias = "ls")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Delete a secret, also from the sandboxes that have it
    #[command(alias = "delete")]
    Rm {
        /// Its name
        name: String,
        /// The account's, and not your own
        #[arg(long)]
        shared: bool,
    },
}

#[derive(Args)]
pub struct SetArgs {
    /// The variable that holds its placeholder in a sandbox, as in ANTHROPIC_API_KEY
    name: String,
    /// A host that may get it; repeat it for more [default: a well-known name's provider]
    #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Let all of the account's members use it
    #[arg(long)]
    shared: bool,
    /// Take the value from this variable of yours
    #[arg(long, value_name = "VARIABLE")]
    from_env: Option<String>,
    // Taken only to be refused without being repeated.
    #[arg(hide = true)]
    value: Vec<String>,
}

pub async fn secrets(command: SecretsCommand, out: &mut impl Write) -> Result<()> {
    match command {
        SecretsCommand::Set(args) => set(args).await?,
        SecretsCommand::List { json } => {
            let secrets: Vec<Secret> = Client::connect().await?.get(&["secrets"]).fetch().await?;
            if json {
                return Ok(text::write_json(out, &secrets)?);
            }
            let header = ["NAME", "HOSTS", "WHOSE", "SET"];
            let when_empty = "there are no secrets; store one with `caged secrets set NAME`";
            text::write_list(out, header, secrets.into_iter().map(row), when_empty)?;
        }
        SecretsCommand::Rm { name, shared } => {
            let client = Client::connect().await?;
            client.delete(&["secrets", &name]).query("shared", shared).send().await?;
            text::say(&format!("{name} is deleted"));
        }
    }
    Ok(())
}

async fn set(SetArgs { name, hosts, shared, from_env, value }: SetArgs) -> Result<()> {
    ensure!(
        value.is_empty() && !name.contains('='),
        "give the name alone, and the value on standard input: others can see a command line"
    );
    let value = match from_env {
        // What is not set may be the value itself, after a `$` too many.
        Some(variable) => env::var(variable).map_err(|_| {
            anyhow!(
                "the variable that --from-env names is not set; export it, and give it without $"
            )
        })?,
        None => console::read_hidden(&format!("The value of {name}: "))?,
    };
    check_is_bare(&name, value.trim())?;
    // Only now, since an idle server stops while a person looks for their key.
    let client = Client::connect().await?;
    let request = client.post(&["secrets"]).json(&SetSecret { name, value, hosts, shared });
    let Secret { name, hosts, .. } = request.fetch().await?;
    text::say(&format!("{name} is stored, and goes only to {}", hosts.join(", ")));
    Ok(())
}

/// A line of a `.env` file, or the quotes that Windows' `echo` keeps, would be sent as the key.
fn check_is_bare(name: &str, value: &str) -> Result<()> {
    let assigned = value.trim_start_matches("export ").strip_prefix(name);
    let is_line = assigned.is_some_and(|rest| rest.trim_start().starts_with(['=', ':']));
    let is_quoted = ['"', '\''].iter().any(|&it| value.starts_with(it) && value.ends_with(it));
    ensure!(!is_line && !is_quoted, "give the value alone, without its name or quotes");
    Ok(())
}

fn row(secret: Secret) -> [String; 4] {
    let whose = if secret.shared { "shared" } else { "yours" };
    [secret.name, secret.hosts.join(", "), whose.into(), text::local_time(&secret.updated_at)]
}
