//! Where an account's notifications go.

use std::collections::BTreeSet;

use caged_api::{CLEAR, ChangeNotificationConfig, NotificationConfig};
use rusqlite::{OptionalExtension, Transaction};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::{Notifier, Result, formats, outbox};
use crate::Error;
use crate::database::stored_by_name;

const MAX_VALUE_BYTES: usize = 2048;

/// A hint shows the end of a URL's path only if that is a small part of it.
const HINT_CHARS: usize = 4;
const MIN_HINTED_PATH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    InApp,
    Webhook,
    Slack,
    Discord,
    Email,
}

stored_by_name!(Channel "channel" {
    InApp = "in_app", Webhook = "webhook", Slack = "slack", Discord = "discord", Email = "email"
});

/// This is a stored format: only add to it. It holds credentials, and so has no `Debug`.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Destinations {
    /// Each of these has an address.
    pub enabled: BTreeSet<Channel>,
    webhook: Option<String>,
    slack: Option<String>,
    discord: Option<String>,
    email: Option<String>,
    pub webhook_secret: Option<String>,
    pub slack_channel: Option<String>,
}

impl Default for Destinations {
    fn default() -> Self {
        Self {
            enabled: [Channel::InApp].into(),
            webhook: None,
            slack: None,
            discord: None,
            email: None,
            webhook_secret: None,
            slack_channel: None,
        }
    }
}

impl Destinations {
    /// The channel's URL, or mail address.
    pub fn address(&self, channel: Channel) -> Option<&str> {
        match channel {
            Channel::InApp => Some(""),
            Channel::Webhook => self.webhook.as_deref(),
            Channel::Slack => self.slack.as_deref(),
            Channel::Discord => self.discord.as_deref(),
            Channel::Email => self.email.as_deref(),
        }
    }

    fn apply(&mut self, change: ChangeNotificationConfig) -> Result<()> {
        set(
            &mut self.slack_channel,
            "slack_channel_id",
            change.slack_channel_id.as_deref(),
            |_| Ok(()),
        )?;
        let is_key = |secret: &str| formats::signing_key(secret).map(drop);
        set(&mut self.webhook_secret, "webhook_secret", change.webhook_secret.as_deref(), is_key)?;
        for (channel, address, name, new) in [
            (Channel::Webhook, &mut self.webhook, "webhook_url", change.webhook_url),
            (Channel::Slack, &mut self.slack, "slack_webhook_url", change.slack_webhook_url),
            (
                Channel::Discord,
                &mut self.discord,
                "discord_webhook_url",
                change.discord_webhook_url,
            ),
            (Channel::Email, &mut self.email, "email_address", change.email_address),
        ] {
            let is_first = address.is_none();
            set(
                address,
                name,
                new.as_deref(),
                if channel == Channel::Email { check_mail } else { check_url },
            )?;
            if address.is_none() {
                self.enabled.remove(&channel);
            } else if is_first {
                self.enabled.insert(channel);
            }
        }

        if let Some(names) = change.enabled_channels {
            self.enabled = names.iter().map(|name| name.parse()).collect::<Result<_>>()?;
        }
        let single = [
            ("email", change.email_enabled),
            ("slack", change.slack_enabled),
            ("discord", change.discord_enabled),
        ];
        let single = single.into_iter().filter_map(|(name, on)| Some((name.to_owned(), on?)));
        for (name, on) in change.channels.into_iter().flatten().chain(single) {
            let channel = name.parse()?;
            if on {
                self.enabled.insert(channel)
            } else {
                self.enabled.remove(&channel)
            };
        }
        match self.enabled.iter().find(|&&channel| self.address(channel).is_none()) {
            Some(channel) => Err(Error::Invalid(format!(
                "the channel {channel} has no address; give it one, or leave it disabled"
            ))),
            None => Ok(()),
        }
    }

    fn describe(self, account: &str) -> NotificationConfig {
        let hint = |url: &Option<String>| {
            url.as_ref().and_then(|url| url.parse().ok()).as_ref().map(hint).unwrap_or_default()
        };
        NotificationConfig {
            account_id: account.into(),
            enabled_channels: self.enabled.iter().map(Channel::to_string).collect(),
            slack_webhook_configured: self.slack.is_some(),
            slack_webhook_hint: hint(&self.slack),
            slack_bot_token_configured: false,
            slack_bot_token_hint: String::new(),
            discord_webhook_configured: self.discord.is_some(),
            discord_webhook_hint: hint(&self.discord),
            webhook_configured: self.webhook.is_some(),
            webhook_hint: hint(&self.webhook),
            webhook_secret_configured: self.webhook_secret.is_some(),
            email_address: self.email.unwrap_or_default(),
            slack_channel_id: self.slack_channel.unwrap_or_default(),
        }
    }
}

/// An empty value keeps the old one, since a form sends that for a field which it could not fill.
/// The error never repeats the value.
fn set(
    stored: &mut Option<String>,
    name: &str,
    new: Option<&str>,
    check: impl Fn(&str) -> std::result::Result<(), &'static str>,
) -> Result<()> {
    match new.unwrap_or_default().trim() {
        "" => {}
        CLEAR => *stored = None,
        new => {
            let checked = if new.len() > MAX_VALUE_BYTES {
                Err("give at most 2048 bytes")
            } else {
                check(new)
            };
            checked.map_err(|mend| Error::Invalid(format!("the {name} is wrong; {mend}")))?;
            *stored = Some(new.into());
        }
    }
    Ok(())
}

fn check_url(url: &str) -> std::result::Result<(), &'static str> {
    let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(drop).ok_or("give a whole URL, as in https://example.com/hook")
}

fn check_mail(address: &str) -> std::result::Result<(), &'static str> {
    address.parse::<lettre::Address>().map(drop).or(Err("give one address, as in a@example.com"))
}

/// Some services put the secret in the name's first labels, so those are left out too.
pub fn site(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    match (url.host(), host.rmatch_indices('.').nth(1)) {
        (Some(Host::Domain(_)), Some((dot, _))) => format!("…{}", &host[dot..]),
        _ => host.into(),
    }
}

fn hint(url: &Url) -> String {
    // A URL's path is ASCII.
    let path = url.path();
    let end = if path.len() < MIN_HINTED_PATH { "" } else { &path[path.len() - HINT_CHARS..] };
    format!("{}/…{end}", site(url))
}

impl Notifier {
    pub fn config(&self, account: &str) -> Result<NotificationConfig> {
        Ok(self.destinations(account)?.describe(account))
    }

    pub fn change_config(
        &self,
        account: &str,
        change: ChangeNotificationConfig,
    ) -> Result<NotificationConfig> {
        self.database.transact(|to| {
            // If their key is lost, setting them anew is the mend.
            let mut destinations = match self.read_destinations(to, account) {
                Err(Error::Invalid(_)) => Destinations::default(),
                destinations => destinations?,
            };
            destinations.apply(change)?;
            let json = serde_json::to_vec(&destinations).expect("it has only strings for keys");
            let sealed = self.engine.seal(&purpose(account), &json)?;
            to.execute("INSERT OR REPLACE INTO destinations VALUES (?, ?)", (account, sealed))?;
            outbox::hasten(to, account)?;
            self.queued.notify_one();
            Ok(destinations.describe(account))
        })
    }

    pub(super) fn destinations(&self, account: &str) -> Result<Destinations> {
        self.database.transact(|from| self.read_destinations(from, account))
    }

    pub(super) fn read_destinations(
        &self,
        from: &Transaction<'_>,
        account: &str,
    ) -> Result<Destinations> {
        let sql = "SELECT sealed FROM destinations WHERE account = ?";
        let sealed = from.query_one(sql, [account], |row| row.get::<_, Vec<u8>>(0)).optional()?;
        let Some(sealed) = sealed else { return Ok(Destinations::default()) };
        let json = self.engine.unseal(&purpose(account), &sealed).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(|| {
            let mend = "set them again with `caged alerts channel`";
            Error::Invalid(format!("the stored channels cannot be decrypted; {mend}"))
        })
    }
}

/// Binds what is sealed to its account.
fn purpose(account: &str) -> String {
    format!("destinations of {account}")
}
