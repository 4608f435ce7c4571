//! `caged policy` and `caged autonomy`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use caged_api::{Policy, SetAutonomy, TIERS};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct AutonomyArgs {
    /// A sandbox's id or name
    id: String,
    /// Its new tier
    #[arg(value_parser = TIERS)]
    tier: Option<String>,
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the account's policy, as TOML
    Show {
        /// Print this tier's instead
        #[arg(value_parser = TIERS)]
        tier: Option<String>,
    },
    /// Replace it with a file's rules, which can only restrict
    Set {
        /// TOML or JSON
        file: PathBuf,
    },
    /// Remove its rules, so that only the tiers hold
    Clear,
}

pub async fn autonomy(client: &Client, args: AutonomyArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = match args.tier {
        Some(autonomy) => {
            client
                .put(&["sandboxes", &args.id, "autonomy"])
                .json(&SetAutonomy { autonomy })
                .fetch()
                .await?
        }
        None => client.sandbox(&args.id).await?,
    };
    Ok(text::write_line(out, &sandbox.autonomy)?)
}

pub async fn policy(client: &Client, command: PolicyCommand, out: &mut impl Write) -> Result<()> {
    let set = |text: String| client.put(&["policy"]).body(text.into()).fetch::<Policy>();
    let Policy { policy, .. } = match command {
        PolicyCommand::Show { tier } => {
            let path = tier.as_deref().map_or(vec!["policy"], |tier| vec!["policy", "tiers", tier]);
            let Policy { toml, .. } = client.get(&path).fetch().await?;
            if toml.is_empty() {
                text::say("the account adds no rules; `caged policy show TIER` shows a tier's");
            }
            return Ok(toml.lines().try_for_each(|line| text::write_line(out, line))?);
        }
        PolicyCommand::Set { file } => {
            let name = file.display();
            let bytes = fs::read(&file).with_context(|| format!("cannot read {name}"))?;
            let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            let text = text.with_context(|| format!("{name} is not UTF-8; save it as that"))?;
            set(text).await.with_context(|| format!("{name} is refused"))?
        }
        PolicyCommand::Clear => set("{}".into()).await?,
    };
    let count = |key| policy.get(key).and_then(|rules| rules.as_array()).map_or(0, Vec::len);
    text::say(&format!(
        "the policy has {} for tools, and {} for trust",
        rules(count("rule")),
        rules(count("trust"))
    ));
    Ok(())
}

fn rules(count: usize) -> String {
    caged_api::narration::counted(count as u64, "rule")
}
