//! The image cache. All accounts share it, so only the operator changes it.

use std::io;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use caged_api::{Image, Prune, Pruned, PullImage};
use futures_util::StreamExt;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Query};
use crate::problem::{Refusal, Result};
use crate::updates::Updates;
use crate::wire;

#[derive(Deserialize, IntoParams)]
pub struct Named {
    /// The image's name.
    name: String,
}

/// Lists the images in the cache.
#[utoipa::path(get, path = "/v1/images", tag = "host", responses((status = 200, body = [Image])))]
pub async fn list_images(caller: Caller) -> Result<Json<Vec<Image>>> {
    Ok(Json(caller.engine.images().await?.into_iter().map(wire::image).collect()))
}

/// Fetches or builds an image, unless it is cached. It takes the same `Accept` as making a sandbox.
#[utoipa::path(post, path = "/v1/images/pull", tag = "host", request_body = PullImage,
    responses((status = 200, body = Image)))]
pub async fn pull_image(
    caller: Caller,
    updates: Updates,
    Input(PullImage { name }): Input<PullImage>,
) -> Result<Response> {
    caller.check_image(&name).await?;
    let engine = caller.engine.with_progress(updates.reporter());
    let work = async move { Ok(wire::image(engine.pull_image(&name).await?)) };
    Ok(updates.answer(StatusCode::OK, work).await)
}

/// Caches the body: a tar of an OCI layout, of `docker save` or of a root file system.
#[utoipa::path(post, path = "/v1/images/import", tag = "host", params(Named),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Image)))]
pub async fn import_image(
    caller: Caller,
    updates: Updates,
    Query(Named { name }): Query<Named>,
    body: Body,
) -> Result<Response> {
    caller.check_operator("import an image")?;
    // It has no name, so a crash leaves nothing.
    let archive = tempfile::tempfile_in(caller.engine.home());
    let save = async {
        let (mut file, mut chunks) = (tokio::fs::File::from(archive?), body.into_data_stream());
        while let Some(chunk) = chunks.next().await {
            file.write_all(&chunk.map_err(io::Error::other)?).await?;
        }
        file.flush().await.map(|()| file)
    };
    let archive = save.await.map_err(crate::Error::io("save the archive"))?;
    let engine = caller.engine.with_progress(updates.reporter());
    // A task of its own keeps the descriptor that the path names, even if the client leaves.
    let import = tokio::spawn(async move {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&archive));
        let named = |mut refusal: Refusal| {
            refusal.detail = refusal.detail.replace(&path, "the archive");
            refusal
        };
        engine.import_image(&path, &name).await.map_err(|error| named(error.into()))
    });
    let work = async { import.await.map_err(|error| Refusal::internal(&error))?.map(wire::image) };
    Ok(updates.answer(StatusCode::OK, work).await)
}

/// Drops an image's name. Pruning frees its space.
#[utoipa::path(delete, path = "/v1/images", tag = "host", params(Named), responses((status = 204)))]
pub async fn forget_image(
    caller: Caller,
    Query(Named { name }): Query<Named>,
) -> Result<StatusCode> {
    caller.check_operator("remove an image")?;
    caller.engine.forget_image(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Frees the space of unused images and, if asked, of every account's old sessions.
#[utoipa::path(post, path = "/v1/prune", tag = "host", request_body = Prune,
    responses((status = 200, body = Pruned)))]
pub async fn prune(caller: Caller, Input(prune): Input<Prune>) -> Result<Json<Pruned>> {
    caller.check_operator("prune")?;
    let engine = &caller.app.engine;
    let images = engine.prune_images(prune.all_images).await?;
    let mut sessions = 0;
    if let Some(age) = prune.history_before.map(Duration::from_secs) {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
        sessions = engine.delete_sessions_before(SystemTime::UNIX_EPOCH + since_epoch).await?;
    }
    let bytes = images.iter().map(|image| image.bytes).sum();
    Ok(Json(Pruned { images: images.len() as u64, bytes, sessions }))
}
