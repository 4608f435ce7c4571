//! Alerts, the rules that raise them, and how they are delivered.

use std::collections::BTreeMap;

use crate::messages;

/// Erases a stored URL or secret, in a [`ChangeNotificationConfig`].
pub const CLEAR: &str = "__clear__";

messages! {
    /// Something that a rule found in the record.
    pub struct Alert {
        /// Its id.
        pub id: String,
        /// Its account.
        pub account_id: String,
        /// The rule that raised it.
        pub rule_id: String,
        /// That rule's type.
        pub rule_type: String,
        /// `warning` or `critical`.
        pub severity: String,
        /// `open`, `resolved`, or `muted` if its rule's cooldown kept it from being sent.
        pub state: String,
        /// What happened, in a line.
        pub title: String,
        /// The details. It may quote the guest.
        pub message: String,
        /// Null if it is about the whole account.
        pub sandbox_id: Option<String>,
        /// Null if it is about the whole account.
        pub session_id: Option<String>,
        /// Its figures, for programs.
        pub meta: BTreeMap<String, String>,
        /// When it was raised.
        pub created_at: String,
        /// When it was resolved.
        pub resolved_at: Option<String>,
    }

    /// Some alerts, the newest first.
    pub struct AlertPage {
        /// The alerts.
        pub alerts: Vec<Alert>,
        /// How many there are on all pages.
        pub total: u32,
        /// The most on a page.
        pub limit: u32,
        /// How many come before these.
        pub offset: u32,
    }

    /// One of an account's five rules.
    pub struct AlertRule {
        /// The same as its type.
        pub id: String,
        /// Its account.
        pub account_id: String,
        /// `budget_exceeded`, `cost_anomaly`, `agent_stuck`, `error_spike` or `trust_score_low`.
        #[serde(rename = "type")]
        pub kind: String,
        /// Whether it raises alerts.
        pub enabled: bool,
        /// The numbers in force.
        #[schema(value_type = BTreeMap<String, f64>)]
        pub config: BTreeMap<String, serde_json::Number>,
        /// The only channels that its alerts go to. Empty is all that are enabled.
        pub channels: Vec<String>,
        /// For this long after an alert, the sandbox's further ones are muted, unless graver.
        pub cooldown_minutes: u32,
        /// When the account was made.
        pub created_at: String,
    }

    /// Changes a rule. What is left out stays.
    #[derive(Default)]
    pub struct ChangeAlertRule {
        /// Whether it raises alerts.
        pub enabled: Option<bool>,
        /// Numbers, by name. Zero is the default.
        pub config: Option<BTreeMap<String, f64>>,
        /// The rule's main number. Up to 1, a budget's or a score's is a fraction.
        pub threshold: Option<f64>,
        /// As in the rule.
        pub channels: Option<Vec<String>>,
        /// As in the rule.
        pub cooldown_minutes: Option<u32>,
    }

    /// A message in the caller's inbox.
    pub struct Notification {
        /// Its id.
        pub id: String,
        /// Its account.
        pub account_id: String,
        /// `alert`, `test` or `delivery_failed`.
        #[serde(rename = "type")]
        pub kind: String,
        /// The alert that it tells of.
        pub alert_id: Option<String>,
        /// `in_app`.
        pub channel: String,
        /// What happened, in a line.
        pub title: String,
        /// The details. It may quote the guest.
        pub message: String,
        /// Whether the caller has marked it as read.
        pub read: bool,
        /// When it was made.
        pub created_at: String,
    }

    /// The newest notifications.
    pub struct NotificationPage {
        /// The newest first.
        pub notifications: Vec<Notification>,
        /// How many are unread, also beyond these.
        pub unread_count: u32,
    }

    /// How many notifications the caller has not read.
    pub struct UnreadCount {
        /// That number.
        pub unread_count: u32,
    }

    /// Where an account's notifications go. A hint is a part of a URL that gives no access.
    pub struct NotificationConfig {
        /// The account.
        pub account_id: String,
        /// Any of `in_app`, `webhook`, `slack`, `discord` and `email`.
        pub enabled_channels: Vec<String>,
        /// Where mail goes, or empty.
        pub email_address: String,
        /// The channel to ask of Slack, or empty. Only its older webhooks heed it.
        pub slack_channel_id: String,
        /// Whether Slack has a URL.
        pub slack_webhook_configured: bool,
        /// Its hint, or empty.
        pub slack_webhook_hint: String,
        /// False, as Slack is reached by webhook only.
        pub slack_bot_token_configured: bool,
        /// Empty.
        pub slack_bot_token_hint: String,
        /// Whether Discord has a URL.
        pub discord_webhook_configured: bool,
        /// Its hint, or empty.
        pub discord_webhook_hint: String,
        /// Whether the generic webhook has a URL.
        pub webhook_configured: bool,
        /// Its hint, or empty.
        pub webhook_hint: String,
        /// Whether its requests are signed.
        pub webhook_secret_configured: bool,
    }

    /// Changes where notifications go. What is left out stays, and `__clear__` erases. Giving a
    /// channel its first address enables it, unless the request says otherwise.
    #[derive(Default)]
    pub struct ChangeNotificationConfig {
        /// All the channels to enable.
        pub enabled_channels: Option<Vec<String>>,
        /// Enables or disables these channels, and leaves the others.
        pub channels: Option<BTreeMap<String, bool>>,
        /// The same, for one.
        pub email_enabled: Option<bool>,
        /// The same, for one.
        pub slack_enabled: Option<bool>,
        /// The same, for one.
        pub discord_enabled: Option<bool>,
        /// Where mail goes.
        pub email_address: Option<String>,
        /// The channel to ask of Slack.
        pub slack_channel_id: Option<String>,
        /// An incoming webhook of Slack's.
        pub slack_webhook_url: Option<String>,
        /// A webhook of Discord's.
        pub discord_webhook_url: Option<String>,
        /// Where to post each notification as JSON.
        pub webhook_url: Option<String>,
        /// The key that signs those requests.
        pub webhook_secret: Option<String>,
    }

    /// One notification's way to one channel.
    pub struct Delivery {
        /// Its id, which a webhook gets with every attempt.
        pub id: String,
        /// The channel.
        pub channel: String,
        /// The notification's title.
        pub title: String,
        /// `pending`, `delivered` or `failed`.
        pub state: String,
        /// How often it was tried.
        pub attempts: u32,
        /// Why the last attempt failed.
        pub error: Option<String>,
        /// When it was queued.
        pub created_at: String,
        /// The earliest that a pending one is tried again.
        pub next_attempt_at: Option<String>,
    }
}
