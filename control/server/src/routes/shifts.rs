//! The shifts of personas. Wherever a path has one's id, its sandbox's or `last` works too.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use caged_api::{Shift, StartShift, StartedShift};
use caged_common::{given, set};
use caged_workforce::ShiftBuilder;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{agent_keys, create};
use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};
use crate::updates::Updates;

#[derive(Deserialize, IntoParams)]
pub struct Listing {
    /// Only this persona's, by id or name.
    persona: Option<String>,
    /// How many to skip. A page has 100.
    #[serde(default)]
    offset: u32,
}

/// Starts a shift in a sandbox of its own, and answers once that is set up.
///
/// It takes the same `Accept` as making a sandbox does. The shift outlasts the request.
#[utoipa::path(post, path = "/v1/personas/{id}/shifts", tag = "workforce", request_body = StartShift,
    responses((status = 201, body = StartedShift)))]
pub async fn start_shift(
    caller: Caller,
    updates: Updates,
    Path(id): Path<String>,
    Input(request): Input<StartShift>,
) -> Result<Response> {
    if given(request.sandbox.persona_id.as_deref()).is_some() {
        return Err(Refusal::invalid("the path names the persona; leave persona_id out"));
    }
    let start = declare(caller.clone(), &updates, &id, request).await?;
    let work = async move {
        let started = start.await?;
        Ok(StartedShift {
            credential: agent_keys::reveal(&caller, started.key.into(), started.secret),
            shift: started.shift,
        })
    };
    Ok(updates.answer(StatusCode::CREATED, work).await)
}

/// Refuses all that can be at once, and returns the rest of the start.
pub async fn declare(
    caller: Caller,
    updates: &Updates,
    persona: &str,
    StartShift { task, expires_in, sandbox }: StartShift,
) -> Result<impl Future<Output = Result<caged_workforce::StartedShift>> + use<>> {
    if sandbox.ephemeral {
        return Err(Refusal::invalid("a shift outlasts its request; leave ephemeral out"));
    }
    let base = create::starting_point(&caller, updates, &sandbox).await?;
    let shift = caller.workforce().new_shift(persona, base).await?;
    if given(sandbox.autonomy.as_deref()).is_some() {
        return Err(Refusal::invalid(
            "the tier is the persona's; change it with `caged persona set`",
        ));
    }
    let shift = shift.sandbox(|new| create::describe(&caller, new, sandbox))?;
    let shift = set(shift, expires_in.map(Duration::from_secs), ShiftBuilder::lifetime);
    let pending = {
        let _admission = caller.admit_new(1).await?;
        set(shift, task, ShiftBuilder::task).declare().await?
    };
    caller.check_declared(&pending.sandbox_info()).await?;
    Ok(async move {
        let started = pending.start().await?;
        tracing::info!(sandbox = started.sandbox.id(), member = caller.member.id, "created");
        caller.app.hold(&started.sandbox);
        Ok(started)
    })
}

/// Lists shifts, the newest first.
#[utoipa::path(get, path = "/v1/shifts", tag = "workforce", params(Listing), responses((status = 200, body = [Shift])))]
pub async fn list_shifts(
    caller: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Shift>>> {
    Ok(Json(caller.workforce().shifts(listing.persona.as_deref(), listing.offset).await?))
}

/// Describes a shift, with what its harness has printed.
#[utoipa::path(get, path = "/v1/shifts/{id}", tag = "workforce", responses((status = 200, body = Shift)))]
pub async fn get_shift(caller: Caller, Path(id): Path<String>) -> Result<Json<Shift>> {
    Ok(Json(caller.workforce().shift(&id).await?))
}

/// Revokes a shift's credential, and stops its sandbox. Doing so twice is no error.
#[utoipa::path(post, path = "/v1/shifts/{id}/end", tag = "workforce", responses((status = 200, body = Shift)))]
pub async fn end_shift(caller: Caller, Path(id): Path<String>) -> Result<Json<Shift>> {
    Ok(Json(caller.workforce().end_shift(&id, &caller.member.name).await?))
}
