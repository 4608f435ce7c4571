use std::io;
use std::path::{Path, PathBuf};

/// Why a kernel, an image or a disk could not be made. Each message is complete on its own.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", path.display(), mend(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error(
        "some tools are missing to {purpose}; install them with `sudo apt-get install {}`",
        packages.join(" ")
    )]
    MissingTools { purpose: &'static str, packages: Vec<&'static str> },

    #[error("{tool} failed ({reason}); its full output is in {}", log.display())]
    ToolFailed { tool: String, reason: String, log: PathBuf },

    #[error(
        "there is no directory to build in; set TMPDIR to one that every user can enter, \
         with no space or punctuation in its path"
    )]
    NoBuildDirectory,

    #[error(
        "{} is not a kernel source tarball ({reason}); give one such as linux-6.12.tar.xz",
        path.display()
    )]
    BadTarball { path: PathBuf, reason: String },

    #[error(
        "cannot download the package {package} ({reason}); run `sudo apt-get update` \
         on Debian, or give a Linux 6.12 source tarball"
    )]
    NoKernelSource { package: &'static str, reason: String },

    #[error(
        "this kernel source does not accept {}; build from a Linux 6.12 tarball",
        options.join(", ")
    )]
    OptionsRejected { options: Vec<String> },

    #[error("there is no template named {name:?}; choose from: {available}")]
    UnknownTemplate { name: String, available: String },

    #[error("the template {name:?} is not supported yet; choose from: {available}")]
    UnsupportedTemplate { name: String, available: String },

    #[error(
        "cannot enter a user namespace to build the template ({reason}); allow user \
         namespaces, and give your user 65536 unused ids in /etc/subuid and /etc/subgid"
    )]
    NoUserNamespace { reason: String },

    #[error("{} is damaged; delete that directory to have it built again", path.display())]
    DamagedEntry { path: PathBuf },

    #[error("a disk of {bytes} bytes is not supported; choose from 1 to 50 GiB")]
    DiskSize { bytes: u64 },

    #[error(
        "cannot format {} ({reason}); check that its file system has free space",
        path.display()
    )]
    Format { path: PathBuf, reason: String },
}

fn mend(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded => "; free some space there and try again",
        PermissionDenied | ReadOnlyFilesystem => "; change its permissions or use another path",
        NotFound | NotADirectory | IsADirectory => "; check the path",
        AlreadyExists => "; remove it or use another path",
        _ => "",
    }
}

/// Names the action and the file behind an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().to_owned(), cause })
    }
}
