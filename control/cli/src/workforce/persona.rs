//! `caged persona`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use caged_api::narration::trust;
use caged_api::{Harness, KpiResult, Persona, PersonaSettings, TIERS};
use clap::{Args, Subcommand};

use super::role::Pinned;
use super::{describe_guardrail, describe_harness, describe_target};
use crate::client::Client;
use crate::cost;
use crate::sandbox::Variables;
use crate::text::{self, Format};

#[derive(Subcommand)]
pub enum PersonaCommand {
    /// Hire a persona, and print its id
    Hire {
        /// A name that works wherever its id does
        name: String,
        /// A role template to hire it from, as NAME or NAME@VERSION
        #[arg(long)]
        role: Option<Pinned>,
        #[command(flatten)]
        flags: PersonaFlags,
    },
    /// List the account's personas
    #[command(visible_alias = "ls")]
    List {
        /// Also those that are offboarded
        #[arg(long, short)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Describe a persona, with its figures across its shifts
    Show(Shown),
    /// Change a persona. A new tier holds at once, and the rest from its next shift
    Set {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        flags: PersonaFlags,
    },
    /// End a persona's shifts, and let it start none
    Pause(Which),
    /// Let it work again
    Resume(Which),
    /// End its shifts, and its work for good
    Offboard(Which),
    /// List those who report to a persona
    Reports {
        #[command(flatten)]
        shown: Shown,
        /// Also those who report to them
        #[arg(long, short)]
        all: bool,
    },
    /// List its manager, and theirs
    Chain(Shown),
}

#[derive(Args)]
pub struct Which {
    /// A persona's id or name
    persona: String,
}

#[derive(Args)]
pub struct Shown {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct PersonaFlags {
    /// Its settings in YAML or JSON, under the other flags
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// What it does
    #[arg(long, value_name = "JOB_TITLE")]
    title: Option<String>,
    /// The coding agent that does its work, as in claude-code
    #[arg(long)]
    agent: Option<String>,
    /// A shell line to run instead, with the task in $CAGED_TASK
    #[arg(long, value_name = "LINE")]
    command: Option<String>,
    /// The agent's model
    #[arg(long)]
    model: Option<String>,
    /// Its sandboxes' image
    #[arg(long, value_name = "IMAGE")]
    template: Option<String>,
    /// Variables for them; repeat it, or join them with commas
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<Variables>,
    /// How much it does without asking [default: probation, or its role's]
    #[arg(long, value_name = "TIER", value_parser = TIERS)]
    autonomy: Option<String>,
    /// The most that all of its shifts may cost, or none
    #[arg(long, value_name = "DOLLARS", value_parser = budget, allow_negative_numbers = true)]
    budget: Option<f64>,
    /// The persona that it reports to, or '' for none
    #[arg(long, value_name = "PERSONA")]
    manager: Option<String>,
}

fn budget(text: &str) -> Result<f64, &'static str> {
    if text == "none" { Ok(0.0) } else { cost::budget::parse(text) }
}

impl PersonaFlags {
    /// A harness is replaced whole, so flags for a part of it go over the `current` one.
    fn settings(self, name: Option<String>, current: &Harness) -> Result<PersonaSettings> {
        let file = self.file.as_deref().map(caged_project::read_document).transpose()?;
        let file: PersonaSettings = file.unwrap_or_default();
        let mut harness = file.harness.unwrap_or_else(|| current.clone());
        harness.env.extend(self.env.into_iter().flatten());
        let harness = Harness {
            agent: self.agent.or(harness.agent),
            command: self.command.or(harness.command),
            model: self.model.or(harness.model),
            template: self.template.or(harness.template),
            ..harness
        };
        Ok(PersonaSettings {
            name: name.or(file.name),
            job_title: self.title.or(file.job_title),
            harness: (harness != *current).then_some(harness),
            autonomy: self.autonomy.or(file.autonomy),
            budget: self.budget.or(file.budget),
            manager: self.manager.or(file.manager),
            ..file
        })
    }
}

pub async fn persona(client: &Client, command: PersonaCommand, out: &mut impl Write) -> Result<()> {
    let find = |Which { persona }: &Which| client.get(&["personas", persona]).fetch::<Persona>();
    let (Which { persona }, verb) = match command {
        PersonaCommand::Hire { name, role, flags } => {
            return hire(client, Some(name), role, flags, out).await;
        }
        PersonaCommand::List { all, format } => {
            let found = client.get(&["personas"]).query("all", all).fetch::<Vec<_>>().await?;
            return list(
                &found,
                &format,
                "there are no personas; hire one with `caged persona hire`",
                out,
            );
        }
        PersonaCommand::Reports { shown, all } => {
            let found =
                client.get(&["personas", &shown.which.persona, "reports"]).query("all", all);
            return list(
                &found.fetch::<Vec<_>>().await?,
                &shown.format,
                "nobody reports to it",
                out,
            );
        }
        PersonaCommand::Chain(Shown { which, format }) => {
            let found =
                client.get(&["personas", &which.persona, "chain"]).fetch::<Vec<_>>().await?;
            return list(&found, &format, "it has no manager", out);
        }
        PersonaCommand::Show(Shown { which, format }) => {
            return Ok(format.write(out, &find(&which).await?, show)?);
        }
        PersonaCommand::Set { which, flags } => {
            let Persona { id, harness, .. } = find(&which).await?;
            let changed = client
                .put(&["personas", &id])
                .json(&flags.settings(None, &harness)?)
                .fetch()
                .await?;
            return Ok(show(out, &changed)?);
        }
        PersonaCommand::Pause(which) => (which, "pause"),
        PersonaCommand::Resume(which) => (which, "resume"),
        PersonaCommand::Offboard(which) => (which, "offboard"),
    };
    let Persona { name, status, .. } = client.post(&["personas", &persona, verb]).fetch().await?;
    text::say(&format!("{name} is {status}"));
    Ok(())
}

pub async fn hire(
    client: &Client,
    name: Option<String>,
    role: Option<Pinned>,
    flags: PersonaFlags,
    out: &mut impl Write,
) -> Result<()> {
    let request = match role {
        None => {
            let settings = flags.settings(name, &Harness::default())?;
            ensure!(settings.job_title.is_some(), "it has no job; give --title or --role");
            client.post(&["personas"]).json(&settings)
        }
        Some(role) => {
            let role = role.find(client).await?;
            let request =
                client.post(&["roles", &role.id, "install"]).query("version", role.version);
            request.json(&flags.settings(name, &role.definition.harness)?)
        }
    };
    let hired: Persona = request.fetch().await?;
    text::say(&format!(
        "{} is hired as {}, at {}",
        hired.name,
        hired.job_title,
        describe_tier(&hired)
    ));
    Ok(text::write_line(out, &hired.id)?)
}

fn list(
    personas: &[Persona],
    format: &Format,
    when_empty: &str,
    out: &mut impl Write,
) -> Result<()> {
    let row = |it: &Persona| {
        [
            it.name.clone(),
            it.job_title.clone(),
            it.status.to_string(),
            it.autonomy.clone(),
            it.shift_count.to_string(),
            cost::spent_of(it.cost, it.budget, 4),
            text::or_dash(describe_trust(it)),
        ]
    };
    let header = ["PERSONA", "JOB", "STATUS", "TIER", "SHIFTS", "COST", "TRUST"];
    Ok(format.list(out, personas, header, row, when_empty)?)
}

fn show(out: &mut impl Write, persona: &Persona) -> io::Result<()> {
    let role = persona.role_id.as_ref().zip(persona.role_version);
    let fields = [
        ("persona", Some(format!("{} ({})", persona.name, persona.id))),
        ("job", Some(persona.job_title.clone())),
        ("status", Some(persona.status.to_string())),
        ("tier", Some(describe_tier(persona))),
        ("manager", persona.manager_id.clone()),
        ("role", role.map(|(id, version)| format!("{id}@{version}"))),
        ("shifts", Some(persona.shift_count.to_string())),
        ("cost", Some(cost::spent_of(persona.cost, persona.budget, cost::DECIMALS))),
        ("trust", describe_trust(persona)),
        ("tools", Some(persona.tools.join(", "))),
    ];
    let kpis = persona.kpis.iter().map(|KpiResult { kpi, value, met }| {
        let verdict = if *met == Some(true) { "met" } else { "missed" };
        let result = value
            .map_or("nothing to measure yet".into(), |value| format!("{verdict}, at {value:.2}"));
        ("kpi", Some(format!("{}: {result}", describe_target(kpi))))
    });
    let rules = persona.guardrails.iter().map(describe_guardrail);
    text::write_fields(
        out,
        fields.into_iter().chain(rules).chain(kpis).chain(describe_harness(&persona.harness)),
    )
}

fn describe_tier(persona: &Persona) -> String {
    let has_own_tools = persona.harness.agent.is_some() || persona.harness.command.is_some();
    let caveat = has_own_tools && !persona.tier_enforced;
    format!(
        "{}{}",
        persona.autonomy,
        if caveat { ", which is not enforced on its harness's own tools" } else { "" }
    )
}

fn describe_trust(persona: &Persona) -> Option<String> {
    Some(trust(persona.trust_score?, persona.trust_lowest?))
}
