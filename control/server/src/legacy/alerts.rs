//! Alerts and notifications, as the 0.2 SDKs read them.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::merged;
use crate::alerts::Filter;
use crate::caller::Caller;
use crate::problem::Result;

/// They send no paging, and expect a bare array.
pub fn all_alerts(Caller { app, member, .. }: &Caller) -> Result<Response> {
    let (alerts, _) = app.alerts.list(member, Filter::default(), (0, u32::MAX))?;
    Ok(Json(Value::from_iter(alerts.iter().map(|it| alert(json!(it))))).into_response())
}

pub fn all_notifications(Caller { app, member, .. }: &Caller) -> Result<Response> {
    let inbox = app.notifier.inbox(member, false, u32::MAX)?;
    let inbox = inbox.iter().map(|it| merged(json!({ "body": it.message }), json!(it)));
    Ok(Json(Value::from_iter(inbox)).into_response())
}

pub fn alert(it: Value) -> Value {
    // They have no title, and other words for severities.
    let [title, message] = ["title", "message"].map(|name| it[name].as_str().unwrap_or_default());
    let extra = json!({
        "type": it["rule_type"], "resolved": it["state"] == "resolved",
        "severity": if it["severity"] == "critical" { "critical" } else { "medium" },
        "message": format!("{title}. {message}"),
    });
    merged(extra, it)
}

pub fn rule(it: &Value) -> Value {
    let config = &it["config"];
    let fraction = config["threshold_percent"].as_f64().or(config["score_threshold"].as_f64());
    let others = ["multiplier_threshold", "idle_minutes", "error_count_threshold"];
    let other = || others.iter().find_map(|name| config[name].as_f64());
    merged(json!({ "threshold": fraction.map(|it| it / 100.0).or_else(other) }), it.clone())
}

pub fn unread_count(it: Value) -> Value {
    merged(json!({ "count": it["unread_count"] }), it)
}

pub fn config(it: Value) -> Value {
    let is_on =
        |name: &str| it["enabled_channels"].as_array().is_some_and(|on| on.contains(&name.into()));
    let channels =
        ["in_app", "webhook", "slack", "discord", "email"].map(|name| (name, is_on(name)));
    let extra = json!({
        "email_enabled": is_on("email"), "slack_enabled": is_on("slack"),
        "discord_enabled": is_on("discord"), "channels": Value::from_iter(channels),
    });
    merged(extra, it)
}
