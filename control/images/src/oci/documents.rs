//! The JSON that describes an image. Docker's formats and the OCI's agree on all that is read here.

use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Digest, unsupported};
use crate::error::excerpt;
use crate::image::Settings;
use crate::rootfs::invalid;

/// What registries accept of a manifest.
const MAX_DOCUMENT: u64 = 4 << 20;

/// Reads a document to its end, where its digest is checked, before parsing it.
pub(crate) fn parse<T: DeserializeOwned>(what: &str, document: impl Read) -> io::Result<T> {
    let mut bytes = Vec::new();
    if document.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT {
        return Err(invalid(format!("its {what} is over 4 MiB")));
    }
    serde_json::from_slice(&bytes).map_err(|error| {
        invalid(format!("its {what} is not that of a container image: {}", excerpt(&error)))
    })
}

#[derive(Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// Some tools leave the fields empty.
    fn is_ours(&self) -> bool {
        matches!((&*self.os, &*self.architecture), ("linux" | "", "amd64" | ""))
    }

    /// Higher levels of amd64 need instructions that a processor may lack.
    fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1"))
    }

    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
    }
}

/// An image's manifest, or an index of them.
#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub(super) manifests: Option<Vec<Descriptor>>,
    pub(super) config: Option<Descriptor>,
    pub(super) layers: Option<Vec<Descriptor>>,
}

/// Picks the entry of an index that runs here.
pub(super) fn choose(index: &[Descriptor]) -> io::Result<&Descriptor> {
    let platforms = || index.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let ours = platforms().filter(|(_, platform)| platform.is_ours());
    if let Some((entry, _)) = ours.min_by_key(|(_, platform)| !platform.is_baseline()) {
        return Ok(entry);
    }
    // A layout lists an image once for each of its tags.
    let mut unmarked = index.iter().filter(|entry| entry.platform.is_none());
    match unmarked.next() {
        Some(first) if unmarked.all(|entry| entry.digest == first.digest) => Ok(first),
        Some(_) => Err(several_images()),
        None if index.is_empty() => Err(invalid("its index is empty")),
        None => Err(foreign(platforms().map(|(_, platform)| platform))),
    }
}

pub(super) fn several_images() -> io::Error {
    unsupported("it holds several images, and must hold one")
}

fn foreign<'a>(platforms: impl IntoIterator<Item = &'a Platform>) -> io::Error {
    let names: Vec<_> = platforms.into_iter().map(Platform::name).collect();
    unsupported(format!("it is for {}, not linux/amd64", excerpt(&names.join(", "))))
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Option<Vec<Digest>>,
}

impl Config {
    pub(super) fn check_platform(&self) -> io::Result<()> {
        if self.platform.is_ours() { Ok(()) } else { Err(foreign([&self.platform])) }
    }

    /// The digest of each layer once it is decompressed, from the bottom up.
    pub(super) fn diff_ids(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    pub(super) fn into_settings(self) -> Settings {
        let Process { env, user } = self.config.unwrap_or_default();
        let variable = |text: &String| {
            let (name, value) = text.split_once('=')?;
            (!name.is_empty() && !text.contains('\0')).then(|| (name.into(), value.into()))
        };
        Settings {
            env: env.iter().flatten().filter_map(variable).collect(),
            user: user.filter(|user| !user.is_empty()),
        }
    }
}
