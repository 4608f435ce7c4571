//! `caged role`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use caged_api::narration::dollars;
use caged_api::{Category, ForkRole, RateRole, Role, RoleDefinition, SetVisibility, Visibility};
use clap::Subcommand;
use clap::builder::PossibleValuesParser;

use super::persona::{PersonaFlags, hire};
use super::{describe_guardrail, describe_harness, describe_target};
use crate::client::Client;
use crate::cost::DECIMALS;
use crate::text::{self, Format};

#[derive(Subcommand)]
pub enum RoleCommand {
    /// List the account's own roles and the public ones
    #[command(visible_aliases = ["list", "ls"])]
    Search {
        /// Words that a role must have
        words: Vec<String>,
        /// Only those of this field
        #[arg(long, value_parser = PossibleValuesParser::new(Category::NAMES))]
        category: Option<String>,
        /// Only those that a curator vouches for
        #[arg(long)]
        verified: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Describe a role
    Show {
        /// Its id or name, and perhaps @VERSION
        role: Pinned,
        #[command(flatten)]
        format: Format,
    },
    /// Publish a role's next version, or its first, which is private
    Publish {
        /// YAML or JSON, or - for standard input
        #[arg(long, short)]
        file: PathBuf,
    },
    /// Hire a persona from a role, and print its id
    Install {
        /// Its id or name, and perhaps @VERSION
        role: Pinned,
        /// The persona's name [default: the role's]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        flags: Box<PersonaFlags>,
    },
    /// Copy a role into your account, and print its file, to change and publish
    Fork {
        /// Its id or name, and perhaps @VERSION
        role: Pinned,
        /// The copy's name
        name: String,
    },
    /// Show a role to every account on the server, or to yours alone
    Visibility {
        /// Its id or name
        role: String,
        #[arg(value_parser = PossibleValuesParser::new(Visibility::NAMES))]
        visibility: String,
    },
    /// Give someone else's role 1 to 5 stars
    Rate {
        /// Its id or name
        role: String,
        #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
        stars: u8,
    },
    /// As a curator, give a version of someone else's role the verified badge
    Verify {
        /// Its id or name, and @VERSION
        role: Pinned,
        /// Take the badge away
        #[arg(long)]
        remove: bool,
    },
    /// As the operator, make a member a curator
    Curator {
        /// An account's id or name
        account: String,
        /// A member's id or name
        member: String,
        /// Have them be one no longer
        #[arg(long)]
        remove: bool,
    },
}

/// A role, and perhaps one of its versions.
#[derive(Clone)]
pub struct Pinned(String, Option<u32>);

impl FromStr for Pinned {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((role, version)) = text.split_once('@') else {
            return Ok(Self(text.into(), None));
        };
        let version =
            version.parse().map_err(|_| "give the version as a number, as in reviewer@2")?;
        Ok(Self(role.into(), Some(version)))
    }
}

impl Pinned {
    pub async fn find(&self, client: &Client) -> Result<Role> {
        client.get(&["roles", &self.0]).query("version", self.1).fetch().await
    }
}

pub async fn role(client: &Client, command: RoleCommand, out: &mut impl Write) -> Result<()> {
    let changed = match command {
        RoleCommand::Search { words, category, verified, format } => {
            let search =
                client.get(&["roles"]).query("q", words.join(" ")).query("category", category);
            let found: Vec<Role> = search.query("verified", verified).fetch().await?;
            let header = ["ROLE", "NAME", "CATEGORY", "STANDING", "INSTALLS", "RATING"];
            return Ok(format.list(out, &found, header, row, "no role matches")?);
        }
        RoleCommand::Show { role, format } => {
            return Ok(format.write(out, &role.find(client).await?, show)?);
        }
        RoleCommand::Install { role, name, flags } => {
            return hire(client, name, Some(role), *flags, out).await;
        }
        RoleCommand::Curator { account, member, remove } => {
            let path = ["curators", &account, &member];
            return if remove { client.delete(&path) } else { client.put(&path) }.send().await;
        }
        RoleCommand::Publish { file } => {
            let definition: RoleDefinition = caged_project::read_document(&file)?;
            let published = client.post(&["roles"]).json(&definition).fetch::<Role>().await;
            let published = published.with_context(|| format!("{} is refused", file.display()))?;
            text::write_line(out, &published.id).map(|()| published)?
        }
        RoleCommand::Fork { role: Pinned(role, version), name } => {
            let fork = client.post(&["roles", &role, "fork"]).query("version", version);
            let fork: Role = fork.json(&ForkRole { name }).fetch().await?;
            let file = serde_json::to_string_pretty(&fork.definition)?;
            file.lines().try_for_each(|line| text::write_json_text(out, line)).map(|()| fork)?
        }
        RoleCommand::Visibility { role, visibility } => {
            let new = SetVisibility { visibility: serde_json::from_value(visibility.into())? };
            client.put(&["roles", &role, "visibility"]).json(&new).fetch().await?
        }
        RoleCommand::Rate { role, stars } => {
            client.put(&["roles", &role, "rating"]).json(&RateRole { stars }).fetch().await?
        }
        RoleCommand::Verify { role: Pinned(role, version), remove } => {
            let version = version.context("name the version that you have read, as in ROLE@2")?;
            let path = ["roles", &role, "versions", &version.to_string(), "verified"];
            if remove { client.delete(&path) } else { client.put(&path) }.fetch().await?
        }
    };
    let rating = rating(&changed).map(|rating| format!(", and rated {rating}")).unwrap_or_default();
    text::say(&format!("{} is {}{rating}", label(&changed), standing(&changed)));
    Ok(())
}

fn label(role: &Role) -> String {
    format!("{}@{}", role.definition.name, role.version)
}

fn standing(role: &Role) -> String {
    let whose = if role.account_id == "caged" { "shipped" } else { role.visibility.as_str() };
    format!("{whose}{}", if role.verified { ", verified" } else { "" })
}

fn rating(role: &Role) -> Option<String> {
    role.rating.map(|stars| format!("{stars:.1} by {}", role.rating_count))
}

fn row(role: &Role) -> [String; 6] {
    let (category, installs) = (role.definition.category.to_string(), role.installs.to_string());
    [role.id.clone(), label(role), category, standing(role), installs, text::or_dash(rating(role))]
}

fn show(out: &mut impl Write, role: &Role) -> io::Result<()> {
    let it = &role.definition;
    let origin = role.forked_from.as_ref().zip(role.forked_from_version);
    let fields = [
        ("role", Some(format!("{} of {} ({})", label(role), role.latest_version, role.id))),
        ("job", Some(it.job_title.clone())),
        ("about", Some(it.description.clone()).filter(|text| !text.is_empty())),
        ("category", Some(it.category.to_string())),
        ("standing", Some(standing(role))),
        ("fork of", origin.map(|(id, version)| format!("{id}@{version}"))),
        ("installs", Some(role.installs.to_string())),
        ("rating", rating(role)),
        ("tier", Some(it.autonomy.as_deref().unwrap_or("probation").into())),
        ("budget", it.budget.map(|budget| dollars(budget, DECIMALS))),
        ("tools", Some(it.tools.as_ref().map_or("*".into(), |tools| tools.join(", ")))),
    ];
    let kpis = it.kpis.iter().map(|kpi| ("kpi", Some(describe_target(kpi))));
    let rules = it.guardrails.iter().map(describe_guardrail);
    text::write_fields(
        out,
        fields.into_iter().chain(rules).chain(kpis).chain(describe_harness(&it.harness)),
    )
}
