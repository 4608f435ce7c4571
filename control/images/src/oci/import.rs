//! Images in files: an OCI layout, the output of `docker save`, or a bare root file system.

use std::fs::File;
use std::io;
use std::path::{Component, Path};

use serde::Deserialize;

use super::documents::several_images;
use super::{Digest, Meter, Store, Stream, add_layers, flatten, parse, unsupported};
use crate::Progress;
use crate::error::excerpt;
use crate::image::Settings;
use crate::rootfs::{Rootfs, decompress, invalid};

const LAYOUT_INDEX: &str = "index.json";
const SAVED_INDEX: &str = "manifest.json";

/// Reads the image at `source`, whichever form it has. Working files go in `dir`.
pub(crate) fn import(
    source: &Path,
    dir: &Path,
    progress: &dyn Fn(Progress<'_>),
) -> io::Result<(Rootfs, Settings)> {
    let files = if source.is_dir() {
        Files::Folder(source)
    } else {
        progress(Progress::Step("Reading the archive"));
        let archive = import_rootfs(source, dir, progress)?;
        // A root may hold any file, but an image's archive holds no system.
        let is_root = ["bin", "etc", "usr"].iter().any(|path| archive.contains(path));
        if is_root || !(archive.contains(SAVED_INDEX) || archive.contains(LAYOUT_INDEX)) {
            return Ok((archive, Settings::default()));
        }
        Files::Archive(archive)
    };

    progress(Progress::Step("Flattening the layers"));
    let mut rootfs = Rootfs::new(dir)?;
    // Since version 25 Docker writes both, and its own names the platform that it saved.
    let settings = if let Some((index, _)) = files.find(SAVED_INDEX)? {
        files.flatten_saved(&parse::<Vec<_>>(SAVED_INDEX, index)?, &mut rootfs, progress)?
    } else if let Some((index, _)) = files.find(LAYOUT_INDEX)? {
        flatten(&files, parse(LAYOUT_INDEX, index)?, &mut rootfs, progress)?
    } else {
        return Err(unsupported("it is a folder but no OCI layout; pack a root with tar first"));
    };
    Ok((rootfs, settings))
}

/// Reads the archive at `source` as the files that it holds.
pub(crate) fn import_rootfs(
    source: &Path,
    dir: &Path,
    progress: &dyn Fn(Progress<'_>),
) -> io::Result<Rootfs> {
    let file = File::open(source)?;
    let meter = Meter::new([file.metadata()?.len()], progress);
    let mut rootfs = Rootfs::new(dir)?;
    rootfs.add_archive(decompress(meter.watch(file))?)?;
    if rootfs.is_empty() { Err(invalid("it holds no files")) } else { Ok(rootfs) }
}

/// One image in the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Option<Vec<String>>,
}

enum Files<'a> {
    Folder(&'a Path),
    Archive(Rootfs),
}

impl Files<'_> {
    /// The content and the size of the file at `path`, which the image itself may have named.
    fn find(&self, path: &str) -> io::Result<Option<(Stream<'_>, u64)>> {
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        match self {
            Self::Archive(archive) => {
                Ok(archive.open(path).map(|(file, size)| (Box::new(file) as Stream<'_>, size)))
            }
            Self::Folder(folder)
                if Path::new(path).components().all(descends) && folder.join(path).is_file() =>
            {
                let file = File::open(folder.join(path))?;
                let size = file.metadata()?.len();
                Ok(Some((Box::new(file), size)))
            }
            Self::Folder(_) => Ok(None),
        }
    }

    fn open(&self, path: &str) -> io::Result<(Stream<'_>, u64)> {
        self.find(path)?.ok_or_else(|| invalid(format!("it lacks the file {}", excerpt(&path))))
    }

    /// The configuration's file is named after its digest, and it has those of the layers.
    fn flatten_saved(
        &self,
        images: &[Saved],
        rootfs: &mut Rootfs,
        progress: &dyn Fn(Progress<'_>),
    ) -> io::Result<Settings> {
        let image = images.first().ok_or_else(|| invalid("it holds no image"))?;
        if images.iter().any(|other| other.config != image.config) {
            return Err(several_images());
        }
        let hex = image.config.trim_end_matches(".json").rsplit(['/', ':']).next();
        let digest = Digest::try_from(format!("sha256:{}", hex.unwrap_or_default()))?;
        let config = parse("configuration", digest.verify(self.open(&image.config)?.0))?;

        let layers = image.layers.as_deref().unwrap_or_default();
        let sizes = layers.iter().map(|path| Ok(self.open(path)?.1));
        let meter = Meter::new(sizes.collect::<io::Result<Vec<_>>>()?, progress);
        add_layers(config, layers.iter().map(|path| Ok(meter.watch(self.open(path)?.0))), rootfs)
    }
}

impl Store for Files<'_> {
    fn manifest(&self, digest: &Digest) -> io::Result<Stream<'_>> {
        self.blob(digest)
    }

    fn blob(&self, digest: &Digest) -> io::Result<Stream<'_>> {
        Ok(self.open(&format!("blobs/{}", digest.to_string().replace(':', "/")))?.0)
    }
}
