//! The settings of a new sandbox.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use caged_protocol::TRUST_STORE;

use super::{Sandbox, start};
use crate::error::{Error, Result};
use crate::guest::Watch;
use crate::record::LAST;
use crate::{Engine, Isolation, Network};

pub(crate) const DEFAULT_TEMPLATE: &str = "minimal";

const ENVIRONMENT: [(&str, &str); 7] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/root"),
    ("LANG", "C.UTF-8"),
    // These tools bring roots of their own, which lack the host's.
    ("NODE_EXTRA_CA_CERTS", TRUST_STORE),
    ("PIP_CERT", TRUST_STORE),
    ("REQUESTS_CA_BUNDLE", TRUST_STORE),
    ("SSL_CERT_FILE", TRUST_STORE),
];

const SENSITIVE_PATHS: [&str; 12] = [
    "/etc/gshadow",
    "/etc/shadow",
    ".aws/credentials",
    ".docker/config.json",
    ".env",
    ".env.*",
    ".git-credentials",
    ".kube/config",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".ssh/*",
];

const SUMMARISED_FOLDERS: [&str; 11] = [
    ".cache",
    ".gradle",
    ".next",
    ".venv",
    "__pycache__",
    "build",
    "dist",
    "node_modules",
    "site-packages",
    "target",
    "venv",
];

const MAX_NAME_LEN: usize = 63;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub cpus: u8,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

/// The settings of a new [`Sandbox`]. They are checked by [`Self::create`].
#[derive(Clone)]
#[must_use]
pub struct SandboxBuilder {
    pub(super) engine: Engine,
    pub(super) name: Option<String>,
    pub(super) isolation: Isolation,
    pub(super) template: String,
    pub(super) kernel: Option<PathBuf>,
    pub(super) size: Size,
    pub(super) network: Option<Network>,
    pub(super) pcap: Option<PathBuf>,
    pub(super) env: Vec<(OsString, OsString)>,
    pub(super) workdir: PathBuf,
    pub(super) sensitive_paths: Vec<String>,
    pub(super) summarised_folders: Vec<String>,
    pub(super) start_timeout: Duration,
    pub(super) watch: Watch,
}

impl SandboxBuilder {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            name: None,
            isolation: Isolation::Vm,
            template: DEFAULT_TEMPLATE.into(),
            kernel: None,
            network: None,
            pcap: None,
            size: Size { cpus: 2, memory_mib: 512, disk_gib: 5 },
            env: ENVIRONMENT.map(|(name, value)| (name.into(), value.into())).into(),
            workdir: "/workspace".into(),
            sensitive_paths: SENSITIVE_PATHS.map(String::from).into(),
            summarised_folders: SUMMARISED_FOLDERS.map(String::from).into(),
            start_timeout: Duration::from_secs(120),
            watch: Watch { silence: Duration::from_secs(10), record_mib: 1024 },
        }
    }

    /// A name that works wherever the id does, and is the guest's host name: letters, digits,
    /// `-`, `_` and `.`. No two running sandboxes share one.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The default is [`Isolation::Vm`].
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// The root image. The default is `minimal`.
    pub fn template(mut self, name: impl Into<String>) -> Self {
        self.template = name.into();
        self
    }

    /// A microVM's kernel, as a `vmlinux` or a `bzImage`. The default is Caged's own.
    pub fn kernel(mut self, path: impl Into<PathBuf>) -> Self {
        self.kernel = Some(path.into());
        self
    }

    /// From 1 to 8. The default is 2.
    pub fn cpus(mut self, cpus: u8) -> Self {
        self.size.cpus = cpus;
        self
    }

    /// From 128 to 8192. The default is 512.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.size.memory_mib = mib;
        self
    }

    /// The writable disk, from 1 to 50. The default is 5. Only what is written takes space.
    pub fn disk_gib(mut self, gib: u32) -> Self {
        self.size.disk_gib = gib;
        self
    }

    /// What it may reach. The default is [`Network::Full`] or, with a notice, nothing for a
    /// container whose user cannot make a TAP device.
    pub fn network(mut self, network: Network) -> Self {
        self.network = Some(network);
        self
    }

    /// Writes every frame to and from the guest to this file, in pcap format, up to 4 GiB.
    pub fn pcap(mut self, path: impl Into<PathBuf>) -> Self {
        self.pcap = Some(path.into());
        self
    }

    /// Sets a variable for every command. `PATH`, `HOME`, `LANG` and those that name the trust store
    /// have defaults; nothing comes from this process's own environment.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Where commands start and relative paths lead from. It is created. The default is
    /// `/workspace`.
    pub fn workdir(mut self, path: impl Into<PathBuf>) -> Self {
        self.workdir = path.into();
        self
    }

    /// Also records reads of the files that match `glob`, beside the usual secrets such as `.env`.
    /// It matches in any folder, unless it starts with `/`, `./` (the working folder) or `~/`.
    pub fn sensitive_path(mut self, glob: impl Into<String>) -> Self {
        self.sensitive_paths.push(glob.into());
        self
    }

    /// The names of the folders under which changes are counted, not listed. It replaces the
    /// default list of dependency and build folders, such as `node_modules` and `target`.
    pub fn summarised_folders(
        mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.summarised_folders = names.into_iter().map(Into::into).collect();
        self
    }

    /// How long the guest may take to come up, not counting any build. The default is 2 minutes.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.start_timeout = timeout;
        self
    }

    /// How long the agent's heartbeat may stop before that is an event, in whole seconds from 2.
    /// The default is 10 seconds.
    pub fn heartbeat_timeout(mut self, timeout: Duration) -> Self {
        self.watch.silence = timeout;
        self
    }

    /// How much of the host's disk the session's events may take. Past it the sandbox is ended,
    /// since it may not run unrecorded. The default is 1024.
    pub fn record_limit_mib(mut self, mib: u32) -> Self {
        self.watch.record_mib = mib;
        self
    }

    /// Starts the sandbox. The first use of a template or of Caged's kernel builds it, which takes
    /// minutes. On an error, nothing of the sandbox is left.
    pub async fn create(self) -> Result<Sandbox> {
        self.check()?;
        start::start(self).await
    }

    fn check(&self) -> Result<()> {
        check_range("the number of CPUs", self.size.cpus, 1..=8)?;
        check_range("the memory, in MiB,", self.size.memory_mib, 128..=8192)?;
        check_range("the disk size, in GiB,", self.size.disk_gib, 1..=50)?;
        check_range("the record limit, in MiB,", self.watch.record_mib, 1..=1 << 20)?;
        check_range(
            "the heartbeat timeout, in seconds,",
            self.watch.silence.as_secs(),
            2..=86_400,
        )?;
        self.name.as_deref().map_or(Ok(()), check_name)?;
        check_env(&self.env)?;
        check_text("the working folder", self.workdir.as_os_str())?;
        if !self.workdir.is_absolute() {
            let workdir = &self.workdir;
            return Err(Error::Invalid(format!(
                "the working folder {workdir:?} must start with /"
            )));
        }
        if let Some(name) = self.summarised_folders.iter().find(|n| n.is_empty() || n.contains('/'))
        {
            return Err(Error::Invalid(format!(
                "{name:?} is not a folder's name; give one with no /"
            )));
        }
        self.sensitive_paths.iter().try_for_each(|glob| check_glob(glob))
    }
}

/// Paths are matched in their plainest form, so any other would silently match nothing.
fn check_glob(glob: &str) -> Result<()> {
    let path = glob.strip_prefix("./").or(glob.strip_prefix('/')).unwrap_or(glob);
    let unbalanced = |(open, close)| glob.matches(open).count() != glob.matches(close).count();
    let mend = if glob.ends_with('/') {
        "for a whole folder, end it in /**"
    } else if path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
        "write it without '..', '/./' or '//'"
    } else if [('[', ']'), ('{', '}')].into_iter().any(unbalanced) {
        "close its brackets"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the sensitive path {glob:?} matches no file; {mend}")))
}

fn check_range<T: PartialOrd + Display + Copy>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    let (low, high) = range.into_inner();
    if low <= value && value <= high {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} must be from {low} to {high}, not {value}")))
}

fn check_name(name: &str) -> Result<()> {
    let allowed = |char: char| char.is_ascii_alphanumeric() || "-_.".contains(char);
    if !name.starts_with(|char: char| char.is_ascii_alphanumeric())
        || !name.chars().all(allowed)
        || name.len() > MAX_NAME_LEN
    {
        return Err(Error::Invalid(format!(
            "{name:?} is not a valid name; start with a letter or a digit, and use up to \
             {MAX_NAME_LEN} of those, '-', '_' and '.'"
        )));
    }
    if name == LAST || name.starts_with("cage_") || name.starts_with("ses_") {
        return Err(Error::Invalid(format!(
            "the name {name:?} would read as an id; choose another"
        )));
    }
    Ok(())
}

pub(super) fn check_env(env: &[(OsString, OsString)]) -> Result<()> {
    env.iter().try_for_each(|(name, value)| {
        if name.is_empty() || name.as_bytes().iter().any(|byte| b"= \t\n\0".contains(byte)) {
            return Err(Error::Invalid(format!(
                "{name:?} is not a variable's name; give one with no '=' or white space"
            )));
        }
        check_text(&format!("the value of {}", name.display()), value)
    })
}

/// The kernel ends a string at its first NUL, so it would take less than was recorded.
pub(super) fn check_text(what: &str, text: &OsStr) -> Result<()> {
    if text.as_bytes().contains(&0) {
        return Err(Error::Invalid(format!("{what} holds a NUL byte; remove it")));
    }
    Ok(())
}
