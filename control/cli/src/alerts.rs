//! `caged alerts`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use caged_api::{
    Alert, AlertPage, AlertRule, CLEAR, ChangeAlertRule, ChangeNotificationConfig, Delivery,
    NotificationConfig,
};
use clap::{Args, Subcommand};

use crate::client::Client;
use crate::text;

const CHANNELS: [&str; 5] = ["in_app", "webhook", "slack", "discord", "email"];
const PAGE: u32 = 100;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct AlertsArgs {
    #[command(subcommand)]
    command: Option<AlertsCommand>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(Subcommand)]
enum AlertsCommand {
    /// List the open alerts, the newest first. This is the default
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Mark alerts as dealt with
    Resolve {
        #[arg(required = true)]
        ids: Vec<String>,
    },
    /// List the rules, or change one
    #[command(alias = "rule")]
    Rules(RuleArgs),
    /// List where alerts go, or change one channel. A webhook's URL is read from standard input
    #[command(alias = "channels")]
    Channel(ChannelArgs),
    /// Send a test to each enabled channel
    Test,
    /// List what was sent out, and what waits to be
    Deliveries,
}

#[derive(Args)]
struct ListArgs {
    /// Also those that are resolved or muted
    #[arg(short, long)]
    all: bool,
    /// Only those of this sandbox
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct RuleArgs {
    /// The rule to change
    rule: Option<String>,
    /// Its numbers. Zero is the default
    #[arg(value_name = "NAME=NUMBER", value_parser = parse_number)]
    numbers: Vec<(String, f64)>,
    /// Enable it
    #[arg(long, requires = "rule", conflicts_with = "off")]
    on: bool,
    /// Disable it
    #[arg(long, requires = "rule")]
    off: bool,
    /// Send its alerts only to these channels; with none, to all
    #[arg(long, requires = "rule", value_delimiter = ',', num_args = 0..=1)]
    channels: Option<Vec<String>>,
    /// For this long after an alert, mute the sandbox's further ones, unless they are graver
    #[arg(long, requires = "rule", value_name = "MINUTES")]
    cooldown: Option<u32>,
}

#[derive(Args)]
#[group(skip)]
struct ChannelArgs {
    /// The channel to change
    #[arg(value_parser = CHANNELS)]
    channel: Option<String>,
    /// For email, where mail goes
    #[arg(group = "change")]
    address: Option<String>,
    /// For webhook, read a key to sign with in place of the URL
    #[arg(long, group = "change", requires = "channel")]
    secret: bool,
    /// Enable it
    #[arg(long, group = "change", requires = "channel")]
    on: bool,
    /// Disable it, and keep its address
    #[arg(long, group = "change", requires = "channel")]
    off: bool,
    /// Disable it, and forget its address
    #[arg(long, group = "change", requires = "channel")]
    remove: bool,
}

pub async fn alerts(client: &Client, args: AlertsArgs, out: &mut impl Write) -> Result<()> {
    match args.command.unwrap_or(AlertsCommand::List(args.list)) {
        AlertsCommand::List(args) => list(client, &args, out).await?,
        AlertsCommand::Resolve { ids } => {
            for id in ids {
                client.post(&["alerts", &id, "resolve"]).send().await?;
                text::say(&format!("{id} is resolved"));
            }
        }
        AlertsCommand::Rules(args) => rules(client, args, out).await?,
        AlertsCommand::Channel(args) => channel(client, &args, out).await?,
        AlertsCommand::Test => {
            let sent: Vec<Delivery> = client.post(&["notifications", "test"]).fetch().await?;
            let all_arrived = sent.iter().all(|delivery| delivery.error.is_none());
            let rows = sent.into_iter().map(|it| [it.channel, it.error.unwrap_or(it.state)]);
            let when_empty = "no channel is enabled; see `caged alerts channel`";
            text::write_list(out, ["CHANNEL", "OUTCOME"], rows, when_empty)?;
            ensure!(all_arrived, "the test did not reach every channel");
        }
        AlertsCommand::Deliveries => {
            let sent: Vec<Delivery> = client.get(&["notifications", "deliveries"]).fetch().await?;
            let header = ["QUEUED", "CHANNEL", "STATE", "ATTEMPTS", "WHAT", "LAST ERROR"];
            text::write_list(out, header, sent.into_iter().map(delivery_row), "nothing was sent")?;
        }
    }
    Ok(())
}

async fn list(client: &Client, args: &ListArgs, out: &mut impl Write) -> Result<()> {
    let mut alerts = Vec::new();
    loop {
        let request = client.get(&["alerts"]).query("limit", PAGE).query("offset", alerts.len());
        let request = request.query("state", (!args.all).then_some("open"));
        let page: AlertPage = request.query("sandbox", &args.sandbox).fetch().await?;
        let is_last = page.alerts.len() < PAGE as usize;
        alerts.extend(page.alerts);
        if is_last {
            break;
        }
    }
    if args.json {
        return Ok(text::write_json(out, &alerts)?);
    }
    if alerts.is_empty() {
        text::say(if args.all { "there are no alerts" } else { "there are no open alerts" });
    }
    for Alert { id, created_at, severity, state, title, message, .. } in alerts {
        let state = if state == "open" { String::new() } else { format!(" ({state})") };
        let time = text::local_time(&created_at);
        text::write_line(out, &format!("{id}  {time}  {severity:8}  {title}{state}"))?;
        text::write_line(out, &format!("    {message}"))?;
    }
    Ok(())
}

async fn rules(client: &Client, args: RuleArgs, out: &mut impl Write) -> Result<()> {
    let rules: Vec<AlertRule> = match args.rule {
        None => client.get(&["alerts", "rules"]).fetch().await?,
        Some(rule) => {
            let change = ChangeAlertRule {
                enabled: (args.on || args.off).then_some(args.on),
                config: Some(args.numbers.into_iter().collect()),
                threshold: None,
                channels: args.channels,
                cooldown_minutes: args.cooldown,
            };
            vec![client.put(&["alerts", "rules", &rule]).json(&change).fetch().await?]
        }
    };
    let rows = rules.into_iter().map(|rule| {
        let numbers: Vec<_> = rule.config.iter().map(|(name, it)| format!("{name}={it}")).collect();
        let channels =
            if rule.channels.is_empty() { "all".into() } else { rule.channels.join(",") };
        let cooldown =
            (rule.cooldown_minutes > 0).then(|| format!("{} min", rule.cooldown_minutes));
        [rule.id, on_or_off(rule.enabled), channels, text::or_dash(cooldown), numbers.join(" ")]
    });
    Ok(text::write_list(out, ["RULE", "STATE", "CHANNELS", "COOLDOWN", "NUMBERS"], rows, "")?)
}

async fn channel(client: &Client, args: &ChannelArgs, out: &mut impl Write) -> Result<()> {
    let path = ["notifications", "config"];
    let request = match &args.channel {
        None => client.get(&path),
        Some(channel) => client.put(&path).json(&channel_change(channel, args)?),
    };
    let config: NotificationConfig = request.fetch().await?;
    let signed = if config.webhook_secret_configured { " (signed)" } else { "" };
    let addresses = [
        String::new(),
        config.webhook_hint + signed,
        config.slack_webhook_hint,
        config.discord_webhook_hint,
        config.email_address,
    ];
    let rows = CHANNELS.into_iter().zip(addresses).map(|(name, address)| {
        [name.into(), on_or_off(config.enabled_channels.iter().any(|it| it == name)), address]
    });
    Ok(text::write_list(out, ["CHANNEL", "STATE", "ADDRESS"], rows, "")?)
}

fn channel_change(channel: &str, args: &ChannelArgs) -> Result<ChangeNotificationConfig> {
    ensure!(
        args.address.is_none() || channel == "email",
        "a webhook's URL is a credential, which others can read in a command line; pipe it in"
    );
    ensure!(!args.secret || channel == "webhook", "only webhook takes a secret; leave it out");
    let mut change = ChangeNotificationConfig::default();
    if args.secret {
        change.webhook_secret = Some(read_hidden("secret")?);
        return Ok(change);
    }
    change.channels = Some([(channel.into(), !args.off && !args.remove)].into());
    let address = match channel {
        _ if args.on || args.off => return Ok(change),
        "webhook" => &mut change.webhook_url,
        "slack" => &mut change.slack_webhook_url,
        "discord" => &mut change.discord_webhook_url,
        "email" => &mut change.email_address,
        _ => return Ok(change),
    };
    *address = Some(match channel {
        _ if args.remove => CLEAR.into(),
        "email" => args.address.clone().context("there is no address; give one after `email`")?,
        _ => read_hidden("URL")?,
    });
    change.webhook_secret = (args.remove && channel == "webhook").then(|| CLEAR.into());
    Ok(change)
}

fn read_hidden(what: &str) -> Result<String> {
    let value = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("The {what} (not shown): "))
    } else {
        io::read_to_string(io::stdin())
    };
    let value = value.with_context(|| format!("cannot read the {what}"))?;
    ensure!(!value.trim().is_empty(), "there is no {what}; give it on standard input");
    Ok(value)
}

fn parse_number(text: &str) -> Result<(String, f64), &'static str> {
    let pair = text.split_once('=').and_then(|(name, number)| {
        Some((name.into(), number.parse().ok().filter(|number: &f64| number.is_finite())?))
    });
    pair.ok_or("give a name and a number, as in threshold_percent=50")
}

fn delivery_row(it: Delivery) -> [String; 6] {
    let (queued, attempts) = (text::local_time(&it.created_at), it.attempts.to_string());
    [queued, it.channel, it.state, attempts, it.title, text::or_dash(it.error)]
}

fn on_or_off(enabled: bool) -> String {
    if enabled { "on" } else { "off" }.into()
}
