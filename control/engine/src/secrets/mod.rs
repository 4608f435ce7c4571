//! Credentials that sandboxes can use, and cannot read.

mod cipher;
mod known;
mod vault;

use std::fmt;
use std::time::SystemTime;

use caged_egress::Binding;

pub(crate) use self::cipher::Cipher;
pub(crate) use self::known::{is_known, placeholder};
pub(crate) use self::vault::{Grant, Vault};
use crate::error::{Error, Result};

const MAX_NAME_LEN: usize = 128;
const MAX_VALUE_LEN: usize = 16 << 10;
const MAX_HOSTS: usize = 32;

/// A credential, for [`Engine::set_secret`](crate::Engine::set_secret).
///
/// A sandbox that is [given](crate::SandboxBuilder::secret) it finds a placeholder in the variable
/// of that name. The host swaps that for the value in the credentials of requests to its hosts.
#[derive(Clone)]
#[must_use]
pub struct Secret {
    name: String,
    value: String,
    hosts: Vec<String>,
    shared: bool,
}

/// A stored [`Secret`], without its value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecretInfo {
    /// Its name.
    pub name: String,
    /// Where it may go.
    pub hosts: Vec<String>,
    /// Whether all of its account's members may use it.
    pub shared: bool,
    /// When it was last set.
    pub updated_at: SystemTime,
}

impl Secret {
    /// White space around `value` is dropped.
    pub fn new(name: impl Into<String>, value: impl Into<String>) -> Self {
        let value = value.into().trim().to_owned();
        Self { name: name.into(), value, hosts: Vec::new(), shared: false }
    }

    /// Adds a host that may get it: `name` or `*.name`, with `:port` unless that is 443, or with
    /// `http://` in front for one without TLS. With none, a well-known name such as
    /// `ANTHROPIC_API_KEY` has its provider's.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// Lets every member of the account use it. A member's own of the same name goes first.
    pub fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared
    }

    /// Checks it, and returns its hosts in their plainest spelling.
    fn check(&self) -> Result<Vec<String>> {
        check_name(&self.name)?;
        check_value(&self.name, &self.value)?;
        let invalid = |error| Error::Invalid(format!("the host {error}"));
        let plain =
            |host: &String| host.parse::<Binding>().map(|it| it.to_string()).map_err(invalid);
        let mut hosts = self.hosts.iter().map(plain).collect::<Result<Vec<_>>>()?;
        if hosts.is_empty() {
            hosts = known::hosts(&self.name).iter().map(|&host| host.into()).collect();
        }
        if !(1..=MAX_HOSTS).contains(&hosts.len()) {
            return Err(Error::Invalid(format!(
                "say which hosts may get {}, from 1 to {MAX_HOSTS}, as in --host api.example.com",
                self.name
            )));
        }
        Ok(hosts)
    }
}

/// What is wrong is not repeated, since it may be a value in the place of a name.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let allowed = |char: char| char.is_ascii_alphanumeric() || char == '_';
    let starts_well = name.starts_with(|char: char| !char.is_ascii_digit());
    if starts_well && name.chars().all(allowed) && name.len() <= MAX_NAME_LEN {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a secret is named as a variable is, as in ANTHROPIC_API_KEY: with up to {MAX_NAME_LEN} \
         letters, digits and '_'. Its value is given apart"
    )))
}

fn check_value(name: &str, value: &str) -> Result<()> {
    let fault = if value.is_empty() {
        "is empty".into()
    } else if value.len() > MAX_VALUE_LEN {
        format!("is over {MAX_VALUE_LEN} bytes")
    } else if !value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        "has a line break, or a character that no HTTP header can hold".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the value of {name} {fault}; give the key alone, on one line")))
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).finish_non_exhaustive()
    }
}
