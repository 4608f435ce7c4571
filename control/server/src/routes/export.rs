//! A session as one file, and the check of such a file.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use caged::{ExportFormat, Receipt};
use caged_common::given;
use serde::Deserialize;
use utoipa::IntoParams;

use super::record::describe;
use crate::caller::Caller;
use crate::extract::{Path, Query};
use crate::problem::{Refusal, Result};
use crate::{offline, transfer};

#[derive(Deserialize, IntoParams)]
pub struct Wanted {
    /// `html` (the default), `cast` or `jsonl`.
    format: Option<String>,
}

#[derive(Deserialize, IntoParams)]
pub struct Signer {
    /// The key that must have signed it, in hex. The default is this server's.
    public_key: Option<String>,
}

/// Sends a session as a page that replays it offline, as an asciinema cast, or as JSON Lines.
#[utoipa::path(get, path = "/v1/sessions/{id}/export", tag = "record", params(Wanted),
    responses((status = 200,
        content(("text/html"), ("application/x-asciicast"), ("application/jsonl")))))]
pub async fn export_session(
    caller: Caller,
    Path(id): Path<String>,
    Query(Wanted { format }): Query<Wanted>,
) -> Result<impl IntoResponse> {
    let session = describe(&caller, vec![caller.engine.session(&id).await?]).await?.remove(0);
    let extension = given(format).unwrap_or_else(|| "html".into());
    let (kind, format) = match &*extension {
        "html" => ("text/html; charset=utf-8", None),
        "cast" => ("application/x-asciicast", Some(ExportFormat::Cast)),
        "jsonl" => ("application/jsonl", Some(ExportFormat::JsonLines)),
        other => {
            let detail = format!("there is no format {other:?}; choose html, cast or jsonl");
            return Err(Refusal::invalid(detail));
        }
    };
    // The file is named after the id, so no user's text gets into a header.
    let name = format!("attachment; filename=\"{}.{extension}\"", session.id);
    let Caller { app, account, engine, .. } = caller;
    let turn = app.transfers.turn(&account.id).await?;
    let body = if let Some(format) = format {
        let export = |out| async move { engine.export_session(&session.id, format, out).await };
        transfer::send(turn, export).await?
    } else {
        let dashboard = app.dashboard.ok_or_else(|| {
            Refusal::unsupported("this server has no dashboard; export as cast or jsonl")
        })?;
        let export = |out| on_thread(move || offline::write(&engine, &session, dashboard, out));
        transfer::send(turn, export).await?
    };
    Ok(([(header::CONTENT_TYPE, kind.to_owned()), (header::CONTENT_DISPOSITION, name)], body))
}

/// Checks an export in JSON Lines, and gives its receipt. A difference is a 409.
#[utoipa::path(post, path = "/v1/exports/verify", tag = "record", params(Signer),
    request_body(content_type = "application/octet-stream"),
    responses((status = 200, body = Object)))]
pub async fn verify_export(
    Caller { app, account, .. }: Caller,
    Query(Signer { public_key }): Query<Signer>,
    body: Body,
) -> Result<Json<Receipt>> {
    let key = public_key.unwrap_or_else(|| app.engine.public_key());
    let check = |export| on_thread(move || caged::verify_export(export, &key));
    Ok(Json(transfer::receive(app.transfers.turn(&account.id).await?, body, check).await?))
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, caged::Error> + Send + 'static,
) -> Result<T, caged::Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| caged::Error::Record(error.into()))?
}
