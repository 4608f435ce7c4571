//! Finds snapshots, moves them in and out, and makes sandboxes of them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::{Engine, State};
use crate::error::{Error, OnPath, Result};
use crate::record::Scope;
use crate::sandbox::{DEFAULT_TEMPLATE, Origin};
use crate::snapshot::{self, Kind, Label, Manifest, Part, layers};
use crate::{Sandbox, SandboxBuilder, Session, SnapshotInfo, Trigger};

/// Wherever a method takes `snapshot`, that is a snapshot's id or name, a checkpoint's id, or `last`.
impl Engine {
    /// The snapshots, the newest first. Checkpoints are left out.
    pub async fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.with_state(|state, scope| state.record.store.snapshots(scope, None, false)).await
    }

    /// As [`Self::snapshots`], of one sandbox.
    pub async fn snapshots_of(&self, which: &str) -> Result<Vec<SnapshotInfo>> {
        let id = self.sandbox_info(which).await?.id;
        self.with_state(move |state, scope| state.record.store.snapshots(scope, Some(&id), false))
            .await
    }

    /// The checkpoints of a session's sandbox, the newest first.
    pub async fn checkpoints(&self, which: &str) -> Result<Vec<SnapshotInfo>> {
        let id = self.session(which).await?.sandbox_id;
        self.with_state(move |state, scope| state.record.store.snapshots(scope, Some(&id), true))
            .await
    }

    /// Finds a snapshot.
    pub async fn snapshot_info(&self, snapshot: &str) -> Result<SnapshotInfo> {
        self.with_snapshot(snapshot, |_, info| Ok(info)).await
    }

    /// The newest checkpoint or snapshot that holds nothing from after the session's event with
    /// this number. To rewind, pass its id to [`Self::sandbox_from`].
    pub async fn checkpoint_at(&self, which: &str, sequence: u64) -> Result<SnapshotInfo> {
        let Session { id, sandbox_id, .. } = self.session(which).await?;
        let count = self.receipt(&id).await?.event_count();
        if !(1..=count).contains(&sequence) {
            return Err(Error::Invalid(format!("{id} has events 1 to {count}, and no {sequence}")));
        }
        self.with_state(move |state, _| {
            state.record.store.snapshot_at(&sandbox_id, &id, sequence)?.ok_or_else(|| {
                Error::NotFound(format!(
                    "{id} has no checkpoint at or before event {sequence}; `caged snapshot list \
                     --checkpoints {id}` shows those that it has"
                ))
            })
        })
        .await
    }

    /// Describes a new sandbox with a snapshot's files, and its processes if it has them.
    ///
    /// The settings start as those of the sandbox that was saved, but for its name, lifetime,
    /// persistence and mounts. Unless it is given a budget, it shares what is left of that one's.
    pub async fn sandbox_from(&self, snapshot: &str) -> Result<SandboxBuilder> {
        let origin = self.with_snapshot(snapshot, |state, info| {
            state.shelf.read(&info.id).map(|stored| Origin::of_snapshot(info, stored))
        });
        Ok(SandboxBuilder::from_origin(self.clone(), origin.await?))
    }

    /// Makes a running sandbox's files those of a snapshot: what it changed itself is undone. Its
    /// processes, its mounts and what it has spent stay as they are.
    pub async fn restore_snapshot(&self, snapshot: &str, into: &Sandbox) -> Result<()> {
        let open = |state: &State, SnapshotInfo { id, .. }| {
            Ok((state.shelf.read(&id)?.1.open(Kind::Files)?, id))
        };
        let (layers, id) = self.with_snapshot(snapshot, open).await?;
        into.restore_files(id, layers).await
    }

    /// Writes a snapshot's files as a `.tar.gz`. If they are damaged, it fails before it has
    /// written any. The sandbox's settings and its memory stay on this host.
    pub async fn export_snapshot(
        &self,
        snapshot: &str,
        out: impl Write + Send + 'static,
    ) -> Result<()> {
        self.with_snapshot(snapshot, |state, info| {
            let (Manifest { workdir, .. }, bundle) = state.shelf.read(&info.id)?;
            let SnapshotInfo { name, description, template, image, .. } = info;
            let template = Some(template);
            let label = Label { name, description, template, image, workdir, ..Label::current() };
            let label = serde_json::to_vec(&label).map_err(Error::record)?;
            let (layers, out) = (bundle.open(Kind::Files)?, (out, Path::new("the archive")));
            layers::compress(&layers, Some(&label), out, layers::damaged).map(drop)
        })
        .await
    }

    /// Makes a snapshot of what [`Self::export_snapshot`] wrote, or of any tar archive, with or
    /// without gzip, whose paths lead from the root. Without `name`, it keeps the one that it had.
    pub async fn import_snapshot(
        &self,
        archive: impl Read + Send + 'static,
        name: Option<&str>,
    ) -> Result<SnapshotInfo> {
        snapshot::check_texts(name, None)?;
        let mut info = SnapshotInfo::new(&self.account, &self.member, Trigger::Import)?;
        info.name = name.map(str::to_owned);
        self.with_state(move |state, _| {
            let quota = state.quota()?;
            state.shelf.add(info, &quota, |folder, info| {
                // It is read twice.
                let mut copy = tempfile::tempfile_in(folder).on("write", folder)?;
                let copied = io::copy(&mut archive.take(quota.bytes(false) + 1), &mut copy);
                if copied.on("copy the archive into", folder)? > quota.bytes(false) {
                    return Err(quota.too_large(false));
                }
                let mut label = None;
                let part = Part::write(folder, Kind::Files, 0, |file| {
                    let invalid = |error| Error::Invalid(format!("cannot import that: {error}"));
                    let mut out = Capped { file, room: Some(quota.bytes(false)) };
                    let written = layers::compress(&[copy], None, (&mut out, folder), invalid);
                    label = out.room.map_or_else(|| Err(quota.too_large(false)), |_| written)?;
                    Ok(())
                })?;
                let label = label.as_deref().map(Label::parse).transpose()?.unwrap_or_default();
                Ok(Manifest::new(vec![part], take_over(label, info)?, None))
            })
        })
        .await
    }

    /// Frees what only this snapshot needs. The sandboxes and snapshots that came of it go on.
    pub async fn delete_snapshot(&self, snapshot: &str) -> Result<()> {
        self.with_snapshot(snapshot, |state, info| state.shelf.delete(&info.id)).await
    }

    async fn with_snapshot<T: Send + 'static>(
        &self,
        snapshot: &str,
        work: impl FnOnce(&State, SnapshotInfo) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (which, asker) = (snapshot.to_owned(), self.member.clone());
        self.with_state(move |state, scope| work(state, find(state, scope, &asker, &which)?)).await
    }
}

/// An archive may grow much when it is compressed anew.
struct Capped<'a> {
    file: &'a File,
    room: Option<u64>,
}

impl Write for Capped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.and_then(|room| room.checked_sub(bytes.len() as u64));
        self.room.ok_or(io::ErrorKind::QuotaExceeded)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn find(state: &State, scope: &Scope, asker: &str, which: &str) -> Result<SnapshotInfo> {
    state.record.store.snapshot(scope, asker, which)?.ok_or_else(|| {
        Error::NotFound(format!("no snapshot matches {which:?}; `caged snapshot list` lists them"))
    })
}

/// Has `info` say what the label does. Returns the working folder, which each start checks.
fn take_over(label: Label, info: &mut SnapshotInfo) -> Result<Option<std::path::PathBuf>> {
    let Label { name, description, template, image, workdir, .. } = label;
    (info.name, info.description) = (info.name.take().or(name), description);
    snapshot::check_texts(info.name.as_deref(), info.description.as_deref())?;
    let is_plain = |text: &String| text.len() <= 512 && !text.contains(char::is_control);
    info.template = template.filter(is_plain).unwrap_or_else(|| DEFAULT_TEMPLATE.into());
    info.image = image.filter(|id| is_plain(id) && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
    Ok(workdir)
}
