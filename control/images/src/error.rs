use std::fmt::Display;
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

    #[error(
        "there is no template or image named {name:?}; choose from: {available}; \
         or give a reference with its tag, such as debian:13"
    )]
    UnknownTemplate { name: String, available: String },

    #[error(
        "{name:?} is not an image reference ({reason}); write [HOST/]NAME:TAG or \
         [HOST/]NAME@sha256:DIGEST, or import a file with `caged image import`"
    )]
    BadReference { name: String, reason: String },

    #[error("an image cannot be named {name:?}: {reason}")]
    BadName { name: String, reason: &'static str },

    #[error("no image named {name:?} is cached; `caged image list` shows those that are")]
    NotCached { name: String },

    #[error("the image {id} has just been removed from the cache; try again")]
    Removed { id: String },

    #[error("cannot read {}: {cause}{}", path.display(), mend(cause))]
    NoSource { path: PathBuf, cause: io::Error },

    #[error(
        "cannot import {} ({reason}); give a whole OCI layout, `docker save` archive or tar of a \
         root, for linux/amd64",
        path.display()
    )]
    BadSource { path: PathBuf, reason: String },

    #[error("cannot make an image of the sandbox's files ({reason}); check what was installed")]
    BadRoot { reason: String },

    #[error(
        "CAGED_IMAGE_MIRROR is not valid; set it to HOST[:PORT][/PREFIX] of a registry that \
         speaks HTTPS, or to none"
    )]
    BadMirror,

    #[error(
        "no registry answers for {name} ({reason}); check the network and HTTPS_PROXY, set \
         CAGED_IMAGE_MIRROR to a mirror, use `caged image import`, or choose a template that \
         needs no registry: minimal, node-20 or python-311"
    )]
    NoRegistry { name: String, reason: String },

    #[error("{registry} has no image {name}; check its name and tag")]
    NoSuchImage { name: String, registry: String },

    #[error(
        "{registry} refuses access to {name} ({login}); check the name, and run \
         `docker login {registry}` as the user who runs Caged"
    )]
    Denied { name: String, registry: String, login: String },

    #[error("cannot use {name} ({reason}); choose another image")]
    UnusableImage { name: String, reason: String },

    #[error("cannot pull {name} ({reason}); try again, or have the image pushed anew")]
    Pull { name: String, reason: String },

    #[error(
        "cannot enter a user namespace to build the template ({reason}); allow user \
         namespaces, and give your user 65536 unused ids in /etc/subuid and /etc/subgid"
    )]
    NoUserNamespace { reason: String },

    #[error("{} is damaged; delete that directory to have it built again", path.display())]
    DamagedEntry { path: PathBuf },

    #[error("a disk of {bytes} bytes is not supported; choose from 1 to 50 GiB")]
    DiskSize { bytes: u64 },
}

impl Error {
    /// Whether the name or the file that the user gave is wrong.
    pub fn is_invalid(&self) -> bool {
        matches!(
            self,
            Self::BadName { .. }
                | Self::BadReference { .. }
                | Self::BadSource { .. }
                | Self::BadTarball { .. }
                | Self::Denied { .. }
                | Self::NoSource { .. }
                | Self::NoSuchImage { .. }
                | Self::NotCached { .. }
                | Self::UnknownTemplate { .. }
                | Self::UnusableImage { .. }
        )
    }

    pub(crate) fn pull(name: &str, cause: &io::Error) -> Self {
        let (name, reason) = (name.to_owned(), printable(&cause.to_string()));
        match cause.kind() {
            io::ErrorKind::Unsupported => Self::UnusableImage { name, reason },
            _ => Self::Pull { name, reason },
        }
    }

    pub(crate) fn import(path: &Path, cause: &io::Error) -> Self {
        Self::BadSource { path: path.to_owned(), reason: printable(&cause.to_string()) }
    }
}

/// Whether a parser or a decoder failed, as opposed to a disk or the network.
pub(crate) fn is_about_content(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof | Other)
}

pub(crate) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// The start of a stranger's text, fit to be part of a message.
pub(crate) fn excerpt(text: &impl Display) -> String {
    printable(&format!("{:.300}", text.to_string()))
}

fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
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
