//! Getting and unpacking the kernel's source.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use crate::build::{self, Build};
use crate::error::Context;
use crate::{Error, Progress, tools};

const PACKAGE: &str = "linux-source-6.12";
const PACKAGED_TARBALL: &str = "usr/src/linux-source-6.12.tar.xz";

/// Each format's magic number, its offset, and the option with which `tar` reads it from a pipe.
const FORMATS: [(&[u8], usize, Option<&str>); 5] = [
    (b"\xfd7zXZ\0", 0, Some("--xz")),
    (b"\x1f\x8b", 0, Some("--gzip")),
    (b"\x28\xb5\x2f\xfd", 0, Some("--zstd")),
    (b"BZh", 0, Some("--bzip2")),
    (b"ustar", 257, None),
];

/// An open file that starts as a tar archive does.
pub(super) struct Tarball {
    path: PathBuf,
    file: File,
    compression: Option<&'static str>,
}

impl Tarball {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let bad = |reason: &str| Error::BadTarball { path: path.into(), reason: reason.into() };
        if !path.metadata().context("read", path)?.is_file() {
            return Err(bad("it is not a file"));
        }
        let mut file = File::open(path).context("read", path)?;
        let mut start = Vec::new();
        (&file).take(512).read_to_end(&mut start).context("read", path)?;
        file.rewind().context("read", path)?;
        let (.., compression) = FORMATS
            .into_iter()
            .find(|(magic, at, _)| start.get(*at..).is_some_and(|rest| rest.starts_with(magic)))
            .ok_or_else(|| bad("it is not a tar archive"))?;
        Ok(Self { path: path.into(), file, compression })
    }

    /// The distribution's source package: installed, or else downloaded, which needs no root.
    pub(super) fn packaged(build: &Build, progress: &dyn Fn(Progress<'_>)) -> Result<Self, Error> {
        let installed = Path::new("/").join(PACKAGED_TARBALL);
        if installed.exists() {
            return Self::open(&installed);
        }
        let unavailable = |reason| Error::NoKernelSource { package: PACKAGE, reason };
        if tools::find("apt-get").is_none() {
            return Err(unavailable("this host has no apt-get".into()));
        }

        progress(Progress::Step("Downloading the kernel source"));
        let dir = build.scratch().join("package");
        fs::create_dir(&dir).context("create", &dir)?;
        let mut download = build.tool("apt-get");
        download.args(["download", PACKAGE]).current_dir(&dir);
        build::attempt(download, |_| {})?.map_err(|failure| unavailable(failure.reason))?;
        let package =
            only_child(&dir).ok_or_else(|| unavailable("apt-get saved nothing".into()))?;

        let mut extract = build.tool("dpkg-deb");
        extract.arg("--extract").args([&package, &dir]);
        build.run(extract, |_| {})?;
        Self::open(&dir.join(PACKAGED_TARBALL))
    }

    /// Returns the top of the unpacked source tree.
    pub(super) fn unpack(
        self,
        build: &Build,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        progress(Progress::Step("Unpacking the kernel source"));
        let bad = |reason| Error::BadTarball { path: self.path.clone(), reason };
        let dir = build.scratch().join("unpacked");
        fs::create_dir(&dir).context("create", &dir)?;
        let total = self.file.metadata().context("read", &self.path)?.len();

        let mut tar = build.tool("tar");
        tar.args(["--extract", "--file=-", "--no-same-owner", "--checkpoint=1000"]);
        tar.args(self.compression).current_dir(&dir);
        // The clone shares its offset with our file, which so tells how far tar has read.
        tar.stdin(self.file.try_clone().context("read", &self.path)?);
        let mut complaint = None;
        let outcome = build::attempt(tar, |line| {
            if line.contains(" checkpoint ") {
                let done = (&self.file).stream_position().unwrap_or(0);
                progress(Progress::Advance { done, total });
            } else if complaint.is_none() && !line.is_empty() {
                complaint = Some(line.to_owned());
            }
        })?;
        if let Err(failure) = outcome {
            let reason = complaint.unwrap_or(failure.reason);
            if reason.contains("No space left") || reason.contains("Wrote only") {
                return Err(std::io::ErrorKind::StorageFull.into()).context("unpack into", &dir);
            }
            return Err(bad(reason));
        }

        let top = (only_child(&dir).into_iter().chain([dir]))
            .find(|top| top.join("Makefile").is_file() && top.join("arch/x86/Kconfig").is_file())
            .ok_or_else(|| bad("it holds no Linux source tree".into()))?;
        // The tarball's own name for the tree may not suit kbuild.
        let tree = build.scratch().join("linux");
        fs::rename(&top, &tree).context("rename", &top)?;
        Ok(tree)
    }
}

fn only_child(dir: &Path) -> Option<PathBuf> {
    let mut children = fs::read_dir(dir).ok()?;
    let first = children.next()?.ok()?;
    children.next().is_none().then(|| first.path())
}
