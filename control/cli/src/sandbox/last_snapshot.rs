//! Reads the files of a sandbox, also after its budget has destroyed it.

use anyhow::Result;
use caged_api::Sandbox;

use super::label;
use crate::client::Client;
use crate::progress::ProgressLine;

/// Runs `work` with the id of a sandbox that has the files: this one, or one on its last snapshot.
pub async fn with_files<T>(
    client: &Client,
    sandbox: &Sandbox,
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    if !sandbox.has_last_snapshot {
        return work(&sandbox.id).await;
    }
    let progress = ProgressLine::default();
    progress.step(&format!("Opening the last snapshot of {}", label(sandbox)));
    let request = client.post(&["sandboxes", &sandbox.id, "last-snapshot"]);
    let (reader, _lease): (Sandbox, _) = request.lease(&progress).await?;
    drop(progress);
    let result = work(&reader.id).await;
    // The lease would end it too, but the next command must find the snapshot free.
    let closed = client.delete(&["sandboxes", &reader.id]).send().await;
    result.and_then(|result| closed.map(|()| result))
}

/// Destroys it or, if its budget has, deletes its last snapshot.
pub async fn delete_files(client: &Client, sandbox: &Sandbox) -> Result<()> {
    let snapshot = sandbox.has_last_snapshot.then_some("last-snapshot");
    let path: Vec<_> = ["sandboxes", &sandbox.id].into_iter().chain(snapshot).collect();
    client.delete(&path).send().await
}
