//! Fills and trims the cache, which all accounts share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use caged_images::{Image, Listed};

use super::{Engine, State};
use crate::error::{Error, Result};
use crate::progress;
use crate::record::Scope;

/// An image in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// What [`SandboxBuilder::template`](crate::SandboxBuilder::template) takes. Empty if none does.
    pub name: String,
    /// A digest of its files.
    pub id: String,
    /// The space that it takes.
    pub bytes: u64,
    /// When it entered the cache.
    pub created_at: SystemTime,
    /// Where it is not what was asked for. Show these to the user.
    pub notices: Vec<String>,
}

impl ImageInfo {
    fn new(Listed { name, id, bytes, created }: Listed) -> Self {
        Self { name, id, bytes, created_at: created, notices: Vec::new() }
    }
}

impl Engine {
    /// Builds the guest kernel, unless it is cached, from the distribution's source package or
    /// from a source `tarball`. Returns its path.
    pub async fn build_kernel(&self, tarball: Option<&Path>) -> Result<PathBuf> {
        let (tarball, progress) = (tarball.map(Path::to_owned), Arc::clone(&self.progress));
        self.with_state(move |state, _| state.kernel(tarball.as_deref(), &progress)).await
    }

    /// Fetches or builds a template or an OCI reference, unless it is cached.
    pub async fn pull_image(&self, name: &str) -> Result<ImageInfo> {
        let (name, report) = (name.to_owned(), progress::for_images(Arc::clone(&self.progress)));
        self.with_state(move |state, _| {
            describe(state, &name, &state.cache.image(&name, &report).map_err(Error::image)?)
        })
        .await
    }

    /// Caches an OCI layout, a `docker save` archive or a root file system's tar, under `name`.
    pub async fn import_image(&self, path: impl AsRef<Path>, name: &str) -> Result<ImageInfo> {
        let (path, name) = (path.as_ref().to_owned(), name.to_owned());
        let report = progress::for_images(Arc::clone(&self.progress));
        self.with_state(move |state, _| {
            describe(
                state,
                &name,
                &state.cache.import(&path, &name, &report).map_err(Error::image)?,
            )
        })
        .await
    }

    /// Whether `name` is a template or is cached, and so has the host contact no registry of the
    /// caller's choosing.
    pub async fn offers_image(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        self.with_state(move |state, _| {
            let cached = || state.cache.cached_image(&name).map_err(Error::image);
            Ok(caged_images::is_template(&name) || cached()?.is_some())
        })
        .await
    }

    /// The images in the cache.
    pub async fn images(&self) -> Result<Vec<ImageInfo>> {
        let listed = self.with_state(|state, _| state.cache.images().map_err(Error::image)).await?;
        Ok(listed.into_iter().map(ImageInfo::new).collect())
    }

    /// Drops an image's name. [`Self::prune_images`] frees its space.
    pub async fn forget_image(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.with_state(move |state, _| state.cache.forget(&name).map_err(Error::image)).await
    }

    /// Removes the images that no sandbox or snapshot of this state folder has, and that have no name or, with
    /// `named_too`, any. Returns them.
    pub async fn prune_images(&self, named_too: bool) -> Result<Vec<ImageInfo>> {
        self.with_state(move |state, _| {
            let mut sandboxes = state.record.store.existing_sandboxes(&Scope::default())?;
            sandboxes.extend(state.record.store.sandboxes_with_last_snapshot()?);
            let mut keep = state.record.store.images_of_snapshots()?;
            keep.extend(sandboxes.into_iter().filter_map(|info| info.image));
            let pruned = state.cache.prune(&keep, named_too).map_err(Error::image)?;
            for Listed { id, .. } in &pruned {
                caged_container::remove_unpacked(id, &state.trees()).map_err(Error::isolation)?;
                // An image that never booted has none.
                let _ = std::fs::remove_file(state.registries().join(id));
            }
            Ok(pruned.into_iter().map(ImageInfo::new).collect())
        })
        .await
    }
}

fn describe(state: &State, name: &str, image: &Image) -> Result<ImageInfo> {
    let listed = state.cache.images().map_err(Error::image)?;
    let listed = listed.into_iter().find(|listed| listed.id == image.id());
    let listed = listed.ok_or_else(|| Error::NotFound(format!("{name} was pruned meanwhile")))?;
    Ok(ImageInfo { name: name.into(), notices: image.notices().into(), ..ImageInfo::new(listed) })
}
