//! Adds packages and agents to an image, once: in a sandbox of their own, whose files become a new image.
//!
//! Every account shares the result, so that sandbox gets nothing of the caller's but the names.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use caged_images::Image;
use caged_protocol::TRUST_STORE;
use caged_trust::Exemption;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use super::{Step, agents};
use crate::error::{Error, OnPath, Result};
use crate::operator::Operator;
use crate::sandbox::{SandboxBuilder, SandboxInfo, Spec};
use crate::util::blocking;
use crate::{Network, Progress, Sandbox};

const INSTALL: &str = include_str!("install.sh");
const FORGET_ROOTS: &str = include_str!("forget_roots.sh");

/// BusyBox's tar knows no extended attributes.
const EXPORT: &str = r#"tar --version 2>&1 | grep -q GNU && set -- --xattrs --xattrs-include='*'
exec tar -c -C / --numeric-owner "$@" --exclude './dev/*' --exclude './proc/*' \
  --exclude './sys/*' --exclude './tmp/*' . 2>/dev/null"#;

/// Package managers need more than a small sandbox has.
const MEMORY_MIB: u32 = 1024;

const MAX_IMAGE_GIB: u64 = 20;

/// One run of a script in the installer.
pub struct Task {
    /// What failed, if it does.
    pub name: &'static str,
    /// What it installs.
    pub what: String,
    pub script: &'static str,
    pub args: Vec<String>,
}

pub fn check_package(package: &str) -> Result<()> {
    let name = ["apt:", "apk:", "npm:", "pip:"].iter().find_map(|it| package.strip_prefix(it));
    let name = name.unwrap_or(package);
    let allowed = |char: char| char.is_ascii_alphanumeric() || "@/._-+=<>~^[],:!*".contains(char);
    let starts_well = name.starts_with(|char: char| char.is_ascii_alphanumeric() || char == '@');
    if starts_well && name.chars().all(allowed) && !name.contains("://") {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{package:?} is not a package; give one name, as in ripgrep, npm:pnpm@9 or pip:ruff==0.6"
    )))
}

/// `base` with the builder's packages and agents. The future is boxed, since making a sandbox leads
/// here.
pub fn with_packages<'a>(
    builder: &'a SandboxBuilder,
    info: &'a SandboxInfo,
    operator: &'a Operator,
    base: Image,
) -> Pin<Box<dyn Future<Output = Result<Image>> + Send + 'a>> {
    Box::pin(async move {
        let state = Arc::clone(&builder.engine.state);
        let tasks = tasks(builder)?;
        let recipe: Vec<_> = tasks.iter().map(|task| (task.script, &task.args)).collect();
        let recipe = serde_json::to_string(&recipe).map_err(Error::record)?;
        // An image that keeps the host's roots must not outlast one of them.
        let rooted = recipe.clone() + &hex::encode(Sha256::digest(state.roots(operator).concat()));
        for recipe in [&recipe, &rooted] {
            if let Some(image) = state.cache.derived(&base, recipe).map_err(Error::image)? {
                return Ok(image);
            }
        }
        if info.network == Network::None {
            return Err(Error::Invalid(
                "these packages are not cached, and the network mode is none; make one sandbox \
                 with them in another mode first"
                    .into(),
            ));
        }

        let installer = installer(builder, info, operator, &base).create().await?;
        let archive = installer.0.ledger.folder.export();
        let image = async {
            let recipe = if install(&installer, builder, &tasks).await? { recipe } else { rooted };
            export(&installer, &archive).await?;
            blocking(move || {
                state.cache.add_derived(&base, &recipe, &archive).map_err(Error::image)
            })
            .await
        };
        let image = image.await;
        installer.destroy().await.and(image)
    })
}

/// Packages come first, since an agent's runtime would change where a bare name is looked for.
fn tasks(builder: &SandboxBuilder) -> Result<Vec<Task>> {
    let mut packages = builder.packages.clone();
    packages.sort_unstable();
    packages.dedup();
    let (name, what) = ("installing the packages", packages.join(", "));
    let own =
        (!packages.is_empty()).then_some(Task { name, what, script: INSTALL, args: packages });
    Ok(own.into_iter().chain(agents::tasks(&builder.agents)?).collect())
}

fn installer(
    builder: &SandboxBuilder,
    info: &SandboxInfo,
    operator: &Operator,
    base: &Image,
) -> SandboxBuilder {
    let Spec { kernel, start_timeout, heartbeat_timeout, .. } = builder.spec.clone();
    let user = Some("0".to_owned());
    let spec = Spec { kernel, start_timeout, heartbeat_timeout, user, ..Spec::default() };
    let installs_for = Some((info.id.clone(), base.clone()));
    let fresh = SandboxBuilder { spec, installs_for, ..builder.engine.sandbox() };
    let fresh = fresh.template(&info.template).isolation(info.isolation).cpus(info.cpus);
    let memory = info.memory_mib.max(MEMORY_MIB.min(operator.limits.memory_mib));
    fresh.memory_mib(memory).disk_gib(info.disk_gib).network(info.network.clone())
}

/// Returns whether the result is free of the host's roots.
async fn install(installer: &Sandbox, builder: &SandboxBuilder, tasks: &[Task]) -> Result<bool> {
    let (run, report) = (installer.running().await?, &*builder.engine.progress);
    for Task { name, what, script, args } in tasks {
        let command = installer.shell(*script).arg("install").args(args).cwd("/");
        let step = Step { name, title: format!("Installing {what}"), command };
        // Asked anew each time, since the last task may have brought a package manager.
        let registries = installer.registries(&run, 0).await?;
        installer.reaching(&run, &registries, step.run(&run, report)).await?;
    }

    report(Progress::Step("Saving the image for next time"));
    let forget = installer.shell(FORGET_ROOTS).args(["forget", TRUST_STORE]).cwd("/");
    Ok(forget.exempt(Exemption::Setup).output().await?.status.success())
}

/// Writes all of the installer's files to the archive at `path`.
async fn export(installer: &Sandbox, path: &Path) -> Result<()> {
    let mut file = tokio::fs::File::create(path).await.on("create", path)?;
    let mut export = installer.shell(EXPORT).for_transfer().spawn().await?;
    let limit = MAX_IMAGE_GIB << 30;
    if let Some(archive) = export.stdout.take() {
        let copied = tokio::io::copy(&mut archive.take(limit), &mut file).await;
        if copied.on("write", path)? == limit {
            return Err(Error::TooLarge(format!("the image would be over {MAX_IMAGE_GIB} GiB")));
        }
    }
    match export.wait().await?.code() {
        0 => Ok(()),
        code => Err(Error::Image(format!("the image's tar failed with exit code {code}").into())),
    }
}
