//! What each boot of a sandbox needs, beside what listings show. It may hold secrets, so it is
//! kept only in the folders of the sandbox and its snapshots. This is a stored format: only add to it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use caged_protocol::{TOOLS_ADDRESS, TRUST_STORE};
use serde::{Deserialize, Serialize};

use crate::error::{Error, OnPath, Result};
use crate::home::SandboxFolder;
use crate::secrets::{self, Grant};
use crate::{Checkpoints, Policy};

const ENVIRONMENT: [(&str, &str); 6] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("LANG", "C.UTF-8"),
    // These tools bring roots of their own, which lack the host's.
    ("NODE_EXTRA_CA_CERTS", TRUST_STORE),
    ("PIP_CERT", TRUST_STORE),
    ("REQUESTS_CA_BUNDLE", TRUST_STORE),
    ("SSL_CERT_FILE", TRUST_STORE),
];

const SENSITIVE_PATHS: [&str; 14] = [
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
    "credentials.json",
    "secrets.{env,json,toml,yaml,yml}",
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub kernel: Option<PathBuf>,
    /// A later entry wins.
    pub env: Vec<(OsString, OsString)>,
    /// Who commands run as, if not root.
    pub user: Option<String>,
    pub sensitive_paths: Vec<String>,
    pub summarised_folders: Vec<String>,
    pub start_timeout: Duration,
    pub heartbeat_timeout: Duration,
    pub record_mib: u32,
    pub init_script: Option<String>,
    pub services: BTreeMap<String, String>,
    /// What set-up may reach beside the allowlist. `None` once it has succeeded.
    pub setup_hosts: Option<Vec<String>>,
    pub secrets: Vec<Grant>,
    /// Hosts that its settings imply, which its trust score takes as known.
    pub known_hosts: Vec<String>,
    /// The packages that it was made with, which its trust score takes as declared.
    pub packages: Vec<String>,
    pub record_prompts: bool,
    #[serde(default)]
    pub checkpoints: Checkpoints,
    /// Its own rules for tools, as TOML.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub policy: String,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            kernel: None,
            env: Vec::new(),
            user: None,
            sensitive_paths: SENSITIVE_PATHS.map(String::from).into(),
            summarised_folders: SUMMARISED_FOLDERS.map(String::from).into(),
            start_timeout: Duration::from_secs(120),
            heartbeat_timeout: Duration::from_secs(10),
            record_mib: 1024,
            init_script: None,
            services: BTreeMap::new(),
            setup_hosts: Some(Vec::new()),
            secrets: Vec::new(),
            known_hosts: Vec::new(),
            packages: Vec::new(),
            record_prompts: true,
            checkpoints: Checkpoints::default(),
            policy: String::new(),
        }
    }
}

impl Spec {
    /// Puts our defaults, and then the image's, under what was asked for.
    pub fn inherit(&mut self, image: &caged_images::Image) {
        let of_image = image.env().iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let defaults = ENVIRONMENT.into_iter().chain(of_image);
        self.env.splice(..0, defaults.map(|(name, value)| (name.into(), value.into())));
        self.env.insert(0, ("CAGED_MCP_URL".into(), format!("http://{TOOLS_ADDRESS}/mcp").into()));
        self.user = self.user.take().or(image.user().map(str::to_owned));
    }

    /// Gives it a stored secret, in the variable of that name. Returns the placeholder.
    pub fn grant(&mut self, name: &str) -> Result<String> {
        if let Some(grant) = self.secrets.iter().find(|grant| grant.name == name) {
            return Ok(grant.placeholder.clone());
        }
        if self.env.iter().any(|(given, _)| given == name) {
            return Err(Error::Invalid(format!(
                "{name} is both a secret and a variable; leave the variable out"
            )));
        }
        let placeholder = secrets::placeholder(name)?;
        self.env.push((name.into(), placeholder.clone().into()));
        self.secrets.push(Grant { name: name.into(), placeholder: placeholder.clone(), own: None });
        Ok(placeholder)
    }

    /// Takes these secrets away, with their variables.
    pub fn revoke(&mut self, is_revoked: impl Fn(&Grant) -> bool) {
        for grant in self.secrets.extract_if(.., |grant| is_revoked(grant)) {
            self.env.retain(|(_, value)| *value != *grant.placeholder);
        }
    }

    pub fn policy(&self) -> Result<Policy> {
        Ok(self.policy.parse()?)
    }

    /// The sensitive paths, as globs over absolute ones.
    pub fn sensitive_globs(&self, workdir: &Path) -> Vec<String> {
        let anchored = |glob: &String| match glob.strip_prefix("./") {
            Some(rest) => format!("{}/{rest}", workdir.to_string_lossy().trim_end_matches('/')),
            None if glob.starts_with('/') => glob.clone(),
            None => glob
                .strip_prefix("~/")
                .map_or(format!("**/{glob}"), |rest| format!("/{{root,home/*}}/{rest}")),
        };
        self.sensitive_paths.iter().map(anchored).collect()
    }

    pub fn load(folder: &SandboxFolder) -> Result<Self> {
        let path = folder.spec();
        serde_json::from_slice(&fs::read(&path).on("read", &path)?)
            .map_err(io::Error::from)
            .on("read", &path)
    }

    pub fn save(&self, folder: &SandboxFolder) -> Result<()> {
        let (path, json) = (folder.spec(), serde_json::to_vec(self).map_err(Error::record)?);
        let write = || {
            let mut aside = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
            aside.write_all(&json)?;
            aside.as_file().sync_data()?;
            aside.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().on("write", &path)
    }
}
