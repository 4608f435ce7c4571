//! Clones a repository, from inside the sandbox.

use std::fmt;
use std::path::{Component, Path};

use caged_protocol::WORKSPACE;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Step;
use crate::error::{Error, Result};
use crate::sandbox::Spec;
use crate::secrets::{self, Grant, Vault};
use crate::{Sandbox, Secret};

const CLONE: &str = include_str!("clone.sh");

/// The variable that holds the token's placeholder.
const TOKEN: &str = "CAGED_GIT_TOKEN";

const CREDENTIAL_HELPER: &str =
    r#"!f() { printf 'username=%s\npassword=%s\n' "$CAGED_GIT_USER" "$CAGED_GIT_TOKEN"; }; f"#;

/// Forges take a token in the place of the user. No person's name is this long.
const MIN_TOKEN_AS_USER: usize = 20;

/// A git repository to clone into `/workspace`, with its submodules.
#[derive(Clone, Default)]
#[must_use]
pub struct Repo {
    url: String,
    token: Option<String>,
    pub(in crate::sandbox) secret: Option<String>,
    branch: String,
    commit: String,
    pub(in crate::sandbox) subdirectory: String,
}

impl Repo {
    /// The repository at an `https`, `http` or `git` address. A password in it counts as the token.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    /// A token for that address's host. It is a [`Secret`] of this sandbox alone: git gets a
    /// placeholder, for the clone and for as long as the sandbox may reach that host.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// A [stored](crate::Engine::set_secret) secret to use as the token.
    pub fn secret(self, name: impl Into<String>) -> Self {
        Self { secret: Some(name.into()), ..self }
    }

    /// A branch or a tag. The default is the repository's own.
    pub fn branch(self, branch: impl Into<String>) -> Self {
        Self { branch: branch.into(), ..self }
    }

    /// A commit to check out. It wins over the branch.
    pub fn commit(self, commit: impl Into<String>) -> Self {
        Self { commit: commit.into(), ..self }
    }

    /// A folder of the repository, in which commands then start.
    pub fn subdirectory(self, path: impl Into<String>) -> Self {
        Self { subdirectory: path.into().trim_matches('/').to_owned(), ..self }
    }

    pub(in crate::sandbox) fn check(&self) -> Result<()> {
        self.parse()?;
        let is_plain = |text: &str| !text.starts_with('-') && !text.contains(char::is_control);
        if let Some(name) = [&self.branch, &self.commit].into_iter().find(|name| !is_plain(name)) {
            return Err(Error::Invalid(format!("{name:?} names no branch or commit")));
        }
        if Path::new(&self.subdirectory).components().any(|part| part == Component::ParentDir) {
            return Err(Error::Invalid("give the repository's folder without '..'".into()));
        }
        if self.token.is_some() && self.secret.is_some() {
            return Err(Error::Invalid("give the repository a token or a secret, not both".into()));
        }
        if self.token.as_ref().is_some_and(|token| token.trim().contains(char::is_control)) {
            return Err(Error::Invalid("the repository's token must be one line".into()));
        }
        Ok(())
    }

    fn parse(&self) -> Result<Url> {
        let text = self.url.trim();
        // As people paste it from a browser's address bar.
        let bare = !text.contains([':', '@']) && text.starts_with(char::is_alphanumeric);
        let url = Url::parse(&if bare { format!("https://{text}") } else { text.to_owned() });
        // The address is not repeated, since it may hold a password.
        url.ok().filter(|url| host_of(url.as_str()).is_some()).ok_or_else(|| {
            Error::Invalid(
                "the sandbox clones the repository itself, and has no SSH key or host folder; \
                 give an https:// address, with a token if it is private"
                    .into(),
            )
        })
    }

    pub(in crate::sandbox) fn public_url(&self) -> Result<String> {
        let mut url = self.parse()?;
        // These fail only for an address that has no host.
        let _ = (url.set_username(""), url.set_password(None));
        Ok(url.into())
    }

    pub(super) fn host(&self) -> Result<String> {
        Ok(host_of(self.parse()?.as_str()).unwrap_or_default())
    }

    /// Gives a sandbox the token, if there is one, and has its git use that for this host.
    pub(in crate::sandbox) fn grant(&self, vault: &Vault<'_>, spec: &mut Spec) -> Result<()> {
        let url = self.parse()?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = Some(decode(url.username())).filter(|user| !user.is_empty());
        let (user, token) = match self.token.clone().or(url.password().map(decode)) {
            Some(token) => (user, Some(token)),
            None => (None, user.filter(|user| user.len() >= MIN_TOKEN_AS_USER)),
        };
        let origin = url.origin().ascii_serialization();
        let placeholder = match (&self.secret, token.filter(|_| url.scheme() != "git")) {
            (Some(name), _) => spec.grant(name)?,
            (None, Some(token)) => {
                let own = Some(vault.seal(&Secret::new(TOKEN, token).host(&origin))?);
                let placeholder = secrets::placeholder(TOKEN)?;
                spec.secrets.push(Grant {
                    name: TOKEN.into(),
                    placeholder: placeholder.clone(),
                    own,
                });
                placeholder
            }
            (None, None) => return Ok(()),
        };
        let variables = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", &format!("credential.{origin}.helper")),
            ("GIT_CONFIG_VALUE_0", CREDENTIAL_HELPER),
            ("CAGED_GIT_USER", user.as_deref().unwrap_or("x-access-token")),
            (TOKEN, &placeholder),
        ];
        spec.env.splice(..0, variables.map(|(name, value)| (name.into(), value.into())));
        Ok(())
    }

    pub(super) fn step<'a>(&self, sandbox: &'a Sandbox) -> Result<Step<'a>> {
        let public = self.public_url()?;
        let branch = if self.commit.is_empty() { &self.branch } else { "" };
        let args = ["clone", &public, branch, &self.commit, &self.subdirectory];
        let command =
            sandbox.shell(CLONE).args(args).cwd(WORKSPACE).env("GIT_TERMINAL_PROMPT", "0");
        Ok(Step { name: "the clone", title: format!("Cloning {public}"), command })
    }
}

impl fmt::Debug for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repo").field("url", &self.public_url().ok()).finish_non_exhaustive()
    }
}

/// An address's host as an allowlist entry, with its port unless that is the scheme's own.
pub fn host_of(address: &str) -> Option<String> {
    let url =
        Url::parse(address).ok().filter(|url| ["https", "http", "git"].contains(&url.scheme()))?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let entry = format!("{}{port}", url.host_str().filter(|host| !host.contains('*'))?);
    entry.parse::<caged_egress::Rule>().is_ok().then_some(entry)
}
