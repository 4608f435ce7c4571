//! Finds the registries that an image's package managers are set to use.
//!
//! Asking them takes about a second, so it is done once for each image, and in a sandbox of its own
//! where nothing else has run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use caged_images::Image;
use caged_trust::Exemption;
use sha2::{Digest, Sha256};

use super::repo::host_of;
use crate::error::{Error, OnPath, Result};
use crate::sandbox::run::Run;
use crate::sandbox::{SandboxBuilder, SandboxInfo, Spec};
use crate::util::blocking;
use crate::{Engine, Network, Sandbox};

/// Prints the address of each registry.
const SCRIPT: &str = include_str!("registries.sh");

const MAX_REGISTRIES: usize = 32;

/// The variables with which a caller names other registries.
const VARIABLES: [&str; 7] = [
    "GOPROXY",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "YARN_REGISTRY",
];

impl Sandbox {
    /// The caller's variables, of which there are `given`, have no say: they may be a stranger's.
    pub(super) async fn ask_registries(&self, run: &Arc<Run>, given: usize) -> Result<Vec<String>> {
        let ask = self.shell(SCRIPT).exempt(Exemption::Setup).without_env(given).cwd("/");
        let ask = ask.timeout(self.spec().start_timeout).spawn_in(run).await?;
        let output = ask.collect(64 << 10).await?.map(|output| output.stdout).unwrap_or_default();
        Ok(hosts_in(&String::from_utf8_lossy(&output)))
    }
}

fn hosts_in(addresses: &str) -> Vec<String> {
    let words = addresses.split(|char: char| char.is_whitespace() || ",|".contains(char));
    let mut hosts: Vec<_> = words.filter_map(host_of).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts.truncate(MAX_REGISTRIES);
    hosts
}

/// The hosts of the image's registries, and of those in the builder's variables.
pub async fn registries_of(
    builder: &SandboxBuilder,
    info: &SandboxInfo,
    image: &Image,
) -> Vec<String> {
    let mut hosts = named_by_image(builder, info, image).await;
    for (name, value) in &builder.spec.env {
        if VARIABLES.iter().any(|variable| name.eq_ignore_ascii_case(variable)) {
            hosts.extend(hosts_in(&value.to_string_lossy()));
        }
    }
    hosts
}

/// The future is boxed, since making a sandbox leads here.
pub(super) fn named_by_image<'a>(
    builder: &'a SandboxBuilder,
    info: &'a SandboxInfo,
    image: &'a Image,
) -> Pin<Box<dyn Future<Output = Vec<String>> + Send + 'a>> {
    // If the image cannot boot, its real sandbox is about to say why. If the answer cannot be kept,
    // registries are unknown hosts, which errs against the guest.
    Box::pin(async move { cached(builder, info, image).await.unwrap_or_default() })
}

async fn cached(
    builder: &SandboxBuilder,
    info: &SandboxInfo,
    image: &Image,
) -> Result<Vec<String>> {
    let folder = builder.engine.state.registries();
    let (path, heading) = (folder.join(image.id()), hex::encode(Sha256::digest(SCRIPT)));
    let read = || {
        let text = fs::read_to_string(&path).ok()?;
        Some(text.strip_prefix(&heading)?.split_whitespace().map(str::to_owned).collect())
    };
    if let Some(hosts) = read() {
        return Ok(hosts);
    }
    // Many sandboxes may start at once, and one asks for all.
    let (_turn, mut aside) = blocking(move || take_turn(&folder).on("use", &folder)).await?;
    if let Some(hosts) = read() {
        return Ok(hosts);
    }
    let hosts = ask(builder, info, image).await?;
    writeln!(aside, "{heading}\n{}", hosts.join("\n")).on("write", &path)?;
    aside.persist(&path).map_err(io::Error::from).on("write", &path)?;
    Ok(hosts)
}

fn take_turn(folder: &Path) -> io::Result<(File, tempfile::NamedTempFile)> {
    fs::create_dir_all(folder)?;
    let turn = File::open(folder)?;
    turn.lock()?;
    Ok((turn, tempfile::NamedTempFile::new_in(folder)?))
}

/// The asking sandbox has a state folder of its own, so it is in nobody's record, limits or costs.
async fn ask(builder: &SandboxBuilder, info: &SandboxInfo, image: &Image) -> Result<Vec<String>> {
    let state = Arc::clone(&builder.engine.state);
    let (_home, engine) = blocking(move || {
        let parent = state.home.path();
        let home = tempfile::tempdir_in(parent).on("write in", parent)?;
        let engine = Engine::builder().home(home.path()).cache(state.cache.dir()).open()?;
        Ok((home, engine))
    })
    .await?;
    let Spec { kernel, start_timeout, heartbeat_timeout, .. } = builder.spec.clone();
    let spec = Spec { kernel, start_timeout, heartbeat_timeout, ..Spec::default() };
    let installs_for = Some((info.id.clone(), image.clone()));
    let mut asker = SandboxBuilder { spec, installs_for, ..engine.sandbox() };
    // It may be the one to build the kernel.
    asker.engine.progress = Arc::clone(&builder.engine.progress);
    let asker = asker.isolation(info.isolation).cpus(1).network(Network::None).create().await?;
    let hosts = async { asker.ask_registries(&asker.running().await?, 0).await }.await;
    asker.destroy().await?;
    match hosts {
        // It has no shell.
        Err(Error::Program { .. }) => Ok(Vec::new()),
        hosts => hosts,
    }
}
