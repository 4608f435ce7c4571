//! A sandbox's files.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use caged::{FileInfo, FileKind};
use caged_api::{FileEntry, GitDiff, GitFile, WriteFile, Written};
use caged_common::clock::rfc3339;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};

const MAX_READ: usize = 1 << 20;

/// How many links of one folder are followed, to see which lead to folders.
const MAX_LINKS: usize = 64;

#[derive(Deserialize, IntoParams)]
pub struct Place {
    /// A relative one leads from the sandbox's working folder, which is also a folder's default.
    path: Option<String>,
}

fn required(path: Option<String>) -> Result<String> {
    path.filter(|path| !path.is_empty())
        .ok_or_else(|| Refusal::invalid("no file is named; add ?path="))
}

/// Lists a folder, by name.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files", tag = "work", params(Place),
    responses((status = 200, body = [FileEntry])))]
pub async fn list_files(
    caller: Caller,
    Path(id): Path<String>,
    Query(Place { path }): Query<Place>,
) -> Result<Json<Vec<FileEntry>>> {
    let sandbox = caller.sandbox(&id).await?;
    let folder = sandbox.info().workdir.join(path.unwrap_or_default());
    let list = async { Ok(sandbox.list_dir(&folder).await?) };
    let call = ("filesystem_list", || json!({ "path": folder }));
    let mut entries = caller.gated(&sandbox, call, list, |_| true).await?;
    for link in entries.iter_mut().filter(|it| it.kind == FileKind::Symlink).take(MAX_LINKS) {
        link.kind = sandbox.metadata(folder.join(&link.name)).await.map_or(link.kind, |it| it.kind);
    }
    let describe = |FileInfo { name, kind, size, modified, .. }| FileEntry {
        path: folder.join(&name).components().as_path().to_string_lossy().into(),
        name: name.to_string_lossy().into(),
        kind: if kind == FileKind::Directory { "directory" } else { "file" }.into(),
        size,
        mod_time: modified.map(rfc3339),
    };
    Ok(Json(entries.into_iter().map(describe).collect()))
}

/// Reads a file of up to 1 MiB.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/files/content", tag = "work", params(Place),
    responses((status = 200, body = String)))]
pub async fn read_file(
    caller: Caller,
    Path(id): Path<String>,
    Query(Place { path }): Query<Place>,
) -> Result<impl IntoResponse> {
    let (sandbox, path) = (caller.sandbox(&id).await?, required(path)?);
    let read = async { Ok(sandbox.read_file_up_to(&path, MAX_READ).await?) };
    let call = ("filesystem_read", || json!({ "path": path }));
    let bytes = caller.gated(&sandbox, call, read, |_| true).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], bytes))
}

/// Creates or replaces a file, and any folders above it.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/files/content", tag = "work", params(Place),
    request_body = WriteFile, responses((status = 200, body = Written)))]
pub async fn write_file(
    caller: Caller,
    Path(id): Path<String>,
    Query(Place { path }): Query<Place>,
    Input(file): Input<WriteFile>,
) -> Result<Json<Written>> {
    let (sandbox, path) = (caller.sandbox(&id).await?, required(path.or(file.path))?);
    let write = async { Ok(sandbox.write_file(&path, &file.content).await?) };
    let call = ("filesystem_write", || json!({ "path": path, "content": file.content }));
    caller.gated(&sandbox, call, write, |()| true).await?;
    Ok(Json(Written { status: "ok".into(), path }))
}

/// Shows the uncommitted changes of the repository that holds a folder.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/git/diff", tag = "work", params(Place),
    responses((status = 200, body = GitDiff)))]
pub async fn git_diff(
    caller: Caller,
    Path(id): Path<String>,
    Query(Place { path }): Query<Place>,
) -> Result<Json<GitDiff>> {
    let diff = caller.sandbox(&id).await?.git_diff(path.unwrap_or_default()).await?;
    let files = diff.files.into_iter().map(|(path, is)| GitFile { path, status: is.to_string() });
    Ok(Json(GitDiff { files: files.collect(), diff: diff.unstaged, staged_diff: diff.staged }))
}
