//! The caller's inbox, and the account's other channels.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{
    CLEAR, ChangeNotificationConfig, Delivery, NotificationConfig, NotificationPage, UnreadCount,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::alerts::page_size;
use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::notifier::{Relay, send_test};
use crate::problem::{Refusal, Result};

#[derive(Deserialize, IntoParams)]
pub struct Selection {
    /// From 1 to 100. Otherwise 50.
    limit: Option<i64>,
    /// Only those that the caller has not read.
    unread: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
pub struct Limit {
    /// From 1 to 100. Otherwise 50.
    limit: Option<i64>,
}

/// Lists the caller's notifications, the newest first.
#[utoipa::path(get, path = "/v1/notifications", tag = "alerts", params(Selection),
    responses((status = 200, body = NotificationPage)))]
pub async fn list_notifications(
    Caller { app, member, .. }: Caller,
    Query(Selection { limit, unread }): Query<Selection>,
) -> Result<Json<NotificationPage>> {
    let notifications = app.notifier.inbox(&member, unread == Some(true), page_size(limit))?;
    Ok(Json(NotificationPage { notifications, unread_count: app.notifier.unread_count(&member)? }))
}

/// Counts those that the caller has not read.
#[utoipa::path(get, path = "/v1/notifications/unread-count", tag = "alerts",
    responses((status = 200, body = UnreadCount)))]
pub async fn unread_count(Caller { app, member, .. }: Caller) -> Result<Json<UnreadCount>> {
    Ok(Json(UnreadCount { unread_count: app.notifier.unread_count(&member)? }))
}

/// Marks a notification as read, for the caller alone.
#[utoipa::path(post, path = "/v1/notifications/{id}/read", tag = "alerts",
    responses((status = 204)))]
pub async fn mark_read(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.app.notifier.mark_read(&caller.member, Some(&id))?;
    Ok(StatusCode::NO_CONTENT)
}

/// Marks them all as read.
#[utoipa::path(post, path = "/v1/notifications/read-all", tag = "alerts",
    responses((status = 204)))]
pub async fn mark_all_read(caller: Caller) -> Result<StatusCode> {
    caller.app.notifier.mark_read(&caller.member, None)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Says where the account's notifications go. It never gives a URL.
#[utoipa::path(get, path = "/v1/notifications/config", tag = "alerts",
    responses((status = 200, body = NotificationConfig)))]
pub async fn get_config(Caller { app, account, .. }: Caller) -> Result<Json<NotificationConfig>> {
    Ok(Json(app.notifier.config(&account.id)?))
}

/// Changes where they go. Only an owner may.
#[utoipa::path(put, path = "/v1/notifications/config", tag = "alerts",
    request_body = ChangeNotificationConfig, responses((status = 200, body = NotificationConfig)))]
pub async fn change_config(
    caller: Caller,
    Input(change): Input<ChangeNotificationConfig>,
) -> Result<Json<NotificationConfig>> {
    caller.check_account_owner("change where notifications go")?;
    let wants_mail = change.email_address.as_deref().is_some_and(|it| !["", CLEAR].contains(&it));
    if wants_mail && caller.app.settings.smtp.is_none() {
        return Err(Refusal::invalid(Relay::MISSING));
    }
    Ok(Json(caller.app.notifier.change_config(&caller.account.id, change)?))
}

/// Sends a test to each enabled channel, once, and says how that went. Only an owner may.
#[utoipa::path(post, path = "/v1/notifications/test", tag = "alerts",
    responses((status = 200, body = [Delivery])))]
pub async fn test_channels(caller: Caller) -> Result<Json<Vec<Delivery>>> {
    caller.check_account_owner("send a test")?;
    send_test(&caller.app, &caller.member).await?.map(Json).ok_or_else(|| {
        let detail = "the account has sent too many tests; wait a minute";
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail)
    })
}

/// Lists what was sent out, and what waits to be, the newest first. Only an owner may.
#[utoipa::path(get, path = "/v1/notifications/deliveries", tag = "alerts", params(Limit),
    responses((status = 200, body = [Delivery])))]
pub async fn list_deliveries(
    caller: Caller,
    Query(Limit { limit }): Query<Limit>,
) -> Result<Json<Vec<Delivery>>> {
    caller.check_account_owner("list deliveries")?;
    Ok(Json(caller.app.notifier.deliveries(&caller.account.id, page_size(limit))?))
}
