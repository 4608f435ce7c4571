//! Container images: from a manifest, through verified blobs, to one root file system.
//!
//! Layers are flattened as they stream in. Nothing is kept of an image unless every digest held.

mod digest;
mod documents;
mod import;

use std::cell::Cell;
use std::io::{self, Read};

pub(crate) use self::digest::Digest;
use self::documents::Config;
pub(crate) use self::documents::{Descriptor, Manifest, parse};
pub(crate) use self::import::{import, import_rootfs};
use crate::Progress;
use crate::error::is_about_content;
use crate::image::Settings;
use crate::rootfs::{Rootfs, decompress, invalid};

/// An index may list indexes, as a layout's does for an image with several platforms.
const MAX_NESTING: usize = 4;

pub(crate) type Stream<'a> = Box<dyn Read + 'a>;

/// Where content is found by its digest. The caller verifies what it gets.
pub(crate) trait Store {
    fn manifest(&self, digest: &Digest) -> io::Result<Stream<'_>>;

    fn blob(&self, digest: &Digest) -> io::Result<Stream<'_>>;
}

/// Adds to `rootfs` the image for this platform that `manifest` is, or lists.
pub(crate) fn flatten(
    store: &impl Store,
    mut manifest: Manifest,
    rootfs: &mut Rootfs,
    progress: &dyn Fn(Progress<'_>),
) -> io::Result<Settings> {
    for _ in 0..MAX_NESTING {
        let Some(index) = &manifest.manifests else { break };
        let entry = documents::choose(index)?;
        manifest = parse("manifest", entry.verify(store.manifest(&entry.digest)?))?;
    }
    let (Some(config), Some(layers)) = (manifest.config, manifest.layers) else {
        return Err(unsupported("its manifest is neither the OCI's nor Docker's schema 2"));
    };
    let open = |blob: &Descriptor| Ok(blob.verify(store.blob(&blob.digest)?));
    let config = parse("configuration", open(&config)?)?;
    let meter = Meter::new(layers.iter().map(|layer| layer.size), progress);
    add_layers(config, layers.iter().map(|layer| open(layer).map(|blob| meter.watch(blob))), rootfs)
}

impl Descriptor {
    fn verify<R: Read>(&self, content: R) -> impl Read + use<R> {
        // One byte too many spoils the digest, and no more need be read.
        self.digest.verify(content.take(self.size.saturating_add(1)))
    }
}

fn add_layers(
    config: Config,
    layers: impl ExactSizeIterator<Item = io::Result<impl Read>>,
    rootfs: &mut Rootfs,
) -> io::Result<Settings> {
    config.check_platform()?;
    if layers.len() != config.diff_ids().len() {
        return Err(invalid("its manifest and its configuration disagree on the layers"));
    }
    for (blob, diff_id) in layers.zip(config.diff_ids()) {
        let mut blob = blob?;
        let added = decompress(&mut blob).and_then(|tar| rootfs.add_layer(diff_id.verify(tar)));
        // Damage upsets the decoders first, but the blob's digest says better what is wrong.
        if added.as_ref().err().is_none_or(is_about_content) {
            io::copy(&mut blob, &mut io::sink())?;
        }
        added?;
    }
    Ok(config.into_settings())
}

/// Reports how much has been read of several streams.
struct Meter<'a> {
    done: Cell<u64>,
    total: u64,
    progress: &'a dyn Fn(Progress<'_>),
}

impl<'a> Meter<'a> {
    /// How many bytes are worth a report.
    const GRAIN: u64 = 1 << 20;

    fn new(sizes: impl IntoIterator<Item = u64>, progress: &'a dyn Fn(Progress<'_>)) -> Self {
        Self { done: Cell::new(0), total: sizes.into_iter().fold(0, u64::saturating_add), progress }
    }

    fn watch<R: Read>(&self, stream: R) -> Metered<'_, R> {
        Metered { stream, meter: self }
    }

    fn advance(&self, bytes: usize) {
        let before = self.done.get();
        let done = before.saturating_add(bytes as u64).min(self.total);
        self.done.set(done);
        if done > before && (done == self.total || done / Self::GRAIN > before / Self::GRAIN) {
            (self.progress)(Progress::Advance { done, total: self.total });
        }
    }
}

struct Metered<'a, R> {
    stream: R,
    meter: &'a Meter<'a>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&length| self.meter.advance(length))
    }
}

/// The image is sound, but not one that a sandbox can run.
fn unsupported(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason.into())
}
