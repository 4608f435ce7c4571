//! Adds packages to an image, once: in a sandbox of their own, whose files become a new image.
//!
//! Every account shares the result, so that sandbox gets nothing of the caller's but the names.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use caged_images::Image;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use super::Step;
use crate::error::{Error, OnPath, Result};
use crate::operator::Operator;
use crate::sandbox::{SandboxBuilder, SandboxInfo, Spec};
use crate::util::blocking;
use crate::{Network, Progress, Sandbox};

const INSTALL: &str = include_str!("install.sh");

/// BusyBox's tar knows no extended attributes.
const EXPORT: &str = r#"tar --version 2>&1 | grep -q GNU && set -- --xattrs --xattrs-include='*'
exec tar -c -C / --numeric-owner "$@" --exclude './dev/*' --exclude './proc/*' \
  --exclude './sys/*' --exclude './tmp/*' . 2>/dev/null"#;

/// Package managers need more than a small sandbox has.
const MEMORY_MIB: u32 = 1024;

const MAX_IMAGE_GIB: u64 = 20;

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

/// `base` with the builder's packages. The future is boxed, since making a sandbox leads here.
pub fn with_packages<'a>(
    builder: &'a SandboxBuilder,
    info: &'a SandboxInfo,
    operator: &'a Operator,
    base: Image,
) -> Pin<Box<dyn Future<Output = Result<Image>> + Send + 'a>> {
    Box::pin(async move {
        let state = Arc::clone(&builder.engine.state);
        let mut packages = builder.packages.clone();
        packages.sort_unstable();
        packages.dedup();
        // The image will trust the host's roots, and must not outlast one of them.
        let roots = hex::encode(Sha256::digest(state.roots(operator).concat()));
        let recipe = format!("{INSTALL}\n{}\n{roots}", packages.join(" "));
        if let Some(image) = state.cache.derived(&base, &recipe).map_err(Error::image)? {
            return Ok(image);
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
            install(&installer, builder, &packages, &archive).await?;
            blocking(move || {
                state.cache.add_derived(&base, &recipe, &archive).map_err(Error::image)
            })
            .await
        };
        let image = image.await;
        installer.destroy().await.and(image)
    })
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

/// Ends by writing all of the installer's files to the archive at `path`.
async fn install(
    installer: &Sandbox,
    builder: &SandboxBuilder,
    packages: &[String],
    path: &Path,
) -> Result<()> {
    let (run, report) = (installer.running().await?, &*builder.engine.progress);
    let command = installer.shell(INSTALL).arg("install").args(packages).cwd("/");
    let title = format!("Installing {}", packages.join(", "));
    let step = Step { name: "installing the packages", title, command };
    installer.reaching(&run, &installer.registries(&run, 0).await?, step.run(&run, report)).await?;

    report(Progress::Step("Saving the packages for next time"));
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
