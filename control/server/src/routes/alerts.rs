//! Alerts and their rules.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{Alert, AlertPage, AlertRule, ChangeAlertRule};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Error;
use crate::alerts::{Filter, Kind};
use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};

const STATES: [&str; 3] = ["open", "resolved", "muted"];

#[derive(Deserialize, IntoParams)]
pub struct Selection {
    /// From 1 to 100. Otherwise 50.
    limit: Option<i64>,
    /// How many to skip.
    offset: Option<u32>,
    /// Only those that are `open`, `resolved` or `muted`.
    state: Option<String>,
    /// Only those of this sandbox.
    sandbox: Option<String>,
}

/// How many items a page of alerts, notifications or deliveries has.
pub fn page_size(asked: Option<i64>) -> u32 {
    let asked = asked.and_then(|limit| limit.try_into().ok());
    asked.filter(|limit| (1..=100).contains(limit)).unwrap_or(50)
}

/// Lists the alerts of the caller's sandboxes or, for an owner, the account's. The newest first.
#[utoipa::path(get, path = "/v1/alerts", tag = "alerts", params(Selection),
    responses((status = 200, body = AlertPage)))]
pub async fn list_alerts(
    Caller { app, engine, member, .. }: Caller,
    Query(selection): Query<Selection>,
) -> Result<Json<AlertPage>> {
    let state = selection.state.as_deref();
    if let Some(state) = state.filter(|state| !STATES.contains(state)) {
        let states = STATES.join(", ");
        return Err(Refusal::invalid(format!(
            "there is no state {state:?}; choose one of {states}"
        )));
    }
    let sandbox = match selection.sandbox {
        Some(which) => Some(engine.sandbox_info(&which).await?.id),
        None => None,
    };
    let (offset, limit) = (selection.offset.unwrap_or(0), page_size(selection.limit));
    let filter = Filter { state, sandbox: sandbox.as_deref() };
    let (alerts, total) = app.alerts.list(&member, filter, (offset, limit))?;
    Ok(Json(AlertPage { alerts, total, limit, offset }))
}

/// Describes an alert.
#[utoipa::path(get, path = "/v1/alerts/{id}", tag = "alerts",
    responses((status = 200, body = Alert)))]
pub async fn get_alert(caller: Caller, Path(id): Path<String>) -> Result<Json<Alert>> {
    Ok(Json(caller.app.alerts.find(&caller.member, &id)?))
}

/// Marks an alert as dealt with. Its cause does not raise it again.
#[utoipa::path(post, path = "/v1/alerts/{id}/resolve", tag = "alerts", responses((status = 204)))]
pub async fn resolve_alert(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.app.alerts.resolve(&caller.member, &id)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists the account's rules.
#[utoipa::path(get, path = "/v1/alerts/rules", tag = "alerts",
    responses((status = 200, body = [AlertRule])))]
pub async fn list_rules(Caller { app, account, .. }: Caller) -> Result<Json<[AlertRule; 5]>> {
    let rules = app.alerts.rules(&account.id)?;
    Ok(Json(Kind::ALL.map(|kind| rules.get(kind).describe(kind, &account))))
}

/// Changes a rule. Only an owner may.
#[utoipa::path(put, path = "/v1/alerts/rules/{id}", tag = "alerts", request_body = ChangeAlertRule,
    responses((status = 200, body = AlertRule)))]
pub async fn change_rule(
    caller: Caller,
    Path(id): Path<String>,
    Input(change): Input<ChangeAlertRule>,
) -> Result<Json<AlertRule>> {
    let kind = id.parse().map_err(|error: Error| Refusal::not_found(error.to_string()))?;
    caller.check_account_owner("change alert rules")?;
    let rule = caller.app.alerts.change_rule(&caller.account.id, kind, change)?;
    Ok(Json(rule.describe(kind, &caller.account)))
}
