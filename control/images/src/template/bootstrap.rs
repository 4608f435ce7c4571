//! Making a root file system from Debian packages, with mmdebstrap.

use std::path::Path;

use super::apt;
use super::table::DEBIAN_13;
use crate::build::{self, Build};
use crate::{Error, Progress, tools};

/// What every template has on top of Debian's essential packages and apt.
const PACKAGES: [&str; 8] =
    ["bash", "ca-certificates", "curl", "git", "mount", "passwd", "procps", "sudo"];

/// dpkg keeps applying these in the sandbox. Licences stay, and so do the manual's folders,
/// without which some packages fail to install.
const DPKG_OPTIONS: [&str; 7] = [
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/man/*",
    "path-include=/usr/share/man/man[1-9]",
    "path-exclude=/usr/share/locale/*",
    "path-include=/usr/share/locale/locale.alias",
];

/// Runs last, with the new root as `$1`. It replaces what mmdebstrap copied from the host, and
/// removes the documents of the first packages, which are unpacked before dpkg exists.
const FINISH: &str = r#"set -e
cd "$1"
rm -f etc/hostname etc/resolv.conf etc/apt/apt.conf.d/99mmdebstrap
umask 022
echo caged >etc/hostname
printf '127.0.0.1 localhost caged\n::1 localhost\n' >etc/hosts
: >etc/resolv.conf
mkdir workspace
find usr/share/doc usr/share/info usr/share/man usr/share/locale \
    -type f ! -name copyright ! -name locale.alias -delete
"#;

/// The starts of mmdebstrap's messages, in the order of its stages.
const STAGES: [&str; 7] = [
    "I: running apt-get update",
    "I: downloading packages",
    "I: extracting archives",
    "I: installing essential packages",
    "I: installing remaining packages",
    "I: creating tarball",
    "I: success",
];

pub(super) struct Recipe {
    pub(super) release: &'static str,
    /// Those of this template alone.
    pub(super) packages: &'static [&'static str],
    /// Patterns of files that dpkg must not install.
    pub(super) excluded: &'static [&'static str],
    /// Runs once the packages are installed, with the new root as `$1`.
    pub(super) script: Option<&'static str>,
}

impl Recipe {
    pub(super) const PLAIN: Self =
        Self { release: DEBIAN_13, packages: &[], excluded: &[], script: None };

    /// All that decides an image's content, apart from what the mirror holds today.
    pub(super) fn arguments(&self) -> Vec<String> {
        let packages = [&PACKAGES, self.packages].concat().join(",");
        let mut arguments = vec!["--variant=apt".into(), format!("--include={packages}")];
        arguments.extend(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")));
        arguments.extend(self.excluded.iter().map(|path| format!("--dpkgopt=path-exclude={path}")));
        arguments.extend(self.script.map(|script| format!("--customize-hook={script}")));
        arguments.extend([format!("--customize-hook={FINISH}"), self.release.into()]);
        arguments
    }
}

/// Writes the root file system of `recipe` to `tar`.
pub(super) fn run(
    build: &Build,
    recipe: &Recipe,
    tar: &Path,
    progress: &dyn Fn(Progress<'_>),
) -> Result<(), Error> {
    let mut mmdebstrap = build.tool("mmdebstrap");
    mmdebstrap.args(mode(build)?).arg("--format=tar");
    mmdebstrap.arg(format!("--keyring={}", tools::DEBIAN_KEYRING));
    apt::inherit_settings(&mut mmdebstrap);
    mmdebstrap.args(recipe.arguments()).arg(tar).args(apt::sources(recipe.release));
    build.run(mmdebstrap, |line| {
        if let Some(stage) = STAGES.iter().position(|start| line.starts_with(start)) {
            progress(Progress::Advance { done: stage as u64, total: STAGES.len() as u64 - 1 });
        }
    })
}

/// Root uses namespaces too, so that a killed build leaves no mount behind. Where root may not
/// make them, as in a container, it may not mount either.
fn mode(build: &Build) -> Result<&'static [&'static str], Error> {
    let mut probe = build.tool("mmdebstrap");
    probe.args(["--unshare-helper", "true"]);
    match build::attempt(probe, |_| {})? {
        // Root's new mount namespace would otherwise share its mounts with the host's.
        Ok(()) if tools::is_root() => {
            Ok(&["--mode=unshare", "--setup-hook=mount --make-rprivate /"])
        }
        Ok(()) => Ok(&["--mode=unshare"]),
        Err(_) if tools::is_root() => Ok(&["--mode=root"]),
        Err(failure) => Err(Error::NoUserNamespace { reason: failure.reason }),
    }
}
