//! Why a container cannot be had.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A failure, worded as one sentence with its mend.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "{file} gives the user {user} no range of 65536 ids for a container; add one with \
         `sudo usermod --add-subuids {free} --add-subgids {free} {user}`"
    )]
    NoIdRange { file: &'static str, user: String, free: String },
    #[error(
        "this host restricts user namespaces, which containers and jails need; allow them with \
         `sudo sysctl -w {setting}={value}`"
    )]
    Restricted { setting: &'static str, value: &'static str },
    #[error(
        "a container's network needs /dev/net/tun ({0}); run `sudo modprobe tun` and \
         `sudo chmod 666 /dev/net/tun`, which is its usual mode"
    )]
    NoTap(io::Error),
    #[error("the launcher failed: {0}")]
    Launcher(String),
    #[error("cannot run the launcher: {0}")]
    Spawn(io::Error),
    #[error("cannot {verb} {}: {error}", path.display())]
    File { verb: &'static str, path: PathBuf, error: io::Error },
}

/// Each setting that can forbid user namespaces: the value that does, and one that does not.
const RESTRICTIONS: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "16384"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

impl Error {
    /// Explains a launcher that failed after printing `log`. The kernel's own error for a
    /// restricted namespace names no setting.
    pub fn from_log(log: &str) -> Self {
        let is_root = rustix::process::geteuid().is_root();
        let applies = |setting: &str| !is_root || !setting.contains("unprivileged");
        let read =
            |setting: &str| fs::read_to_string(format!("/proc/sys/{}", setting.replace('.', "/")));
        let restriction = RESTRICTIONS.into_iter().find(|(setting, forbidding, _)| {
            applies(setting) && read(setting).is_ok_and(|value| value.trim() == *forbidding)
        });
        match restriction.filter(|_| log.contains("namespace")) {
            Some((setting, _, value)) => Self::Restricted { setting, value },
            None => Self::Launcher(log.lines().next().unwrap_or("it was killed").to_owned()),
        }
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait OnPath<T> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> OnPath<T> for Result<T, E> {
    fn on(self, verb: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|error| Error::File { verb, path: path.to_owned(), error: error.into() })
    }
}
