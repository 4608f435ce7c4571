//! Which server: the environment's, else the one that `caged login` saved, else the local one.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fmt, io};

use anyhow::{Context, Result, anyhow, bail, ensure};
use caged_api::{CLIENT_FILE, ClientFile, Health, SERVER_LOCK};
use url::{Host, Url};

use super::Client;
use super::request::Unreachable;
use crate::home;

/// The file in the state folder that holds a saved login.
pub const LOGIN_FILE: &str = "login.json";

/// How often to look at a local server that is starting or stopping.
pub const POLL: Duration = Duration::from_millis(3);

/// How long that may take. Both deal with every sandbox.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// How long a server that has just taken the lock may leave its forerunner's address in place.
const STALE: Duration = Duration::from_secs(2);

/// How long an address gets to answer, before the file is read again.
const GREETING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Server {
    url: Url,
    pub(super) key: Option<String>,
    pub origin: Origin,
}

/// Where a server's address came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Environment,
    Login,
    Argument,
    Local,
}

impl Server {
    /// Takes an address as people paste it: with a last slash, or with `/v1`.
    pub fn new(address: &str, origin: Origin) -> Result<Self> {
        let base = address.trim().trim_end_matches('/');
        let url = Url::parse(base.strip_suffix("/v1").unwrap_or(base)).ok();
        let url =
            url.filter(|url| matches!(url.scheme(), "http" | "https")).with_context(|| {
                format!("{address:?} is not a server's address; write it as in https://host:8443")
            })?;
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "a server's address takes no user, password or query; leave them out"
        );
        Ok(Self { url, key: None, origin })
    }

    pub fn with_key(self, key: &str) -> Result<Self> {
        let key = key.trim();
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "that is not a key; one starts with caged_sk_ and has no spaces"
        );
        Ok(Self { key: Some(key.to_owned()), ..self })
    }

    /// Whether it is the state folder's own, and so shares our files.
    pub fn is_local(&self) -> bool {
        self.origin == Origin::Local
    }

    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
            None => false,
        }
    }

    pub fn has_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn url_of(&self, path: &[&str]) -> Result<Url> {
        // These cannot be escaped, and would lead to another route.
        if let Some(part) = path.iter().find(|part| matches!(**part, "" | "." | "..")) {
            bail!("{part:?} is not an id or a name");
        }
        let mut url = self.url.clone();
        let parts = url.path_segments_mut().map_err(|()| anyhow!("{self} can have no path"));
        parts?.pop_if_empty().extend(path);
        Ok(url)
    }

    /// Its key is the file's, unless the environment has one.
    fn from_file(file: &ClientFile, origin: Origin) -> Result<Self> {
        let key = variable("CAGED_API_KEY");
        Self::new(&file.api_url, origin)?.with_key(key.as_ref().unwrap_or(&file.api_key))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.as_str().trim_end_matches('/'))
    }
}

/// The server that the user named, if any.
pub(super) fn chosen() -> Result<Option<Server>> {
    let Some(server) = from_environment()? else { return saved() };
    if let Some(key) = variable("CAGED_API_KEY") {
        return server.with_key(&key).context("cannot use CAGED_API_KEY").map(Some);
    }
    // A saved key goes only to the server that gave it.
    let login = saved()?.filter(|login| login.url == server.url);
    login.map(Some).with_context(|| {
        format!("there is no key for {server}; set CAGED_API_KEY, or run `caged login`")
    })
}

/// The server in `CAGED_API_URL`, without a key.
pub fn from_environment() -> Result<Option<Server>> {
    let server = variable("CAGED_API_URL").map(|url| Server::new(&url, Origin::Environment));
    server.transpose().context("cannot use CAGED_API_URL")
}

pub fn saved() -> Result<Option<Server>> {
    let path = home::path()?.join(LOGIN_FILE);
    let login = || read(&path)?.map(|file| Server::from_file(&file, Origin::Login)).transpose();
    login().with_context(|| format!("cannot use {}, which `caged logout` removes", path.display()))
}

/// The state folder's server, if one runs. One that is starting or stopping is waited for.
pub async fn running_locally() -> Result<Option<Client>> {
    let (home, began, mut distrusted) = (home::path()?, Instant::now(), None);
    while is_locked(&home.join(SERVER_LOCK))? {
        let error = match greet(&home).await {
            Ok(client) => return Ok(Some(client)),
            Err(error) => error,
        };
        // Waiting mends no certificate, but the first tries may have gone to a stale address.
        distrusted = is_tls(&error).then(|| distrusted.unwrap_or_else(Instant::now));
        if began.elapsed() > PATIENCE || distrusted.is_some_and(|since| since.elapsed() > STALE) {
            return Err(error);
        }
        tokio::time::sleep(if distrusted.is_some() { STALE / 10 } else { POLL }).await;
    }
    Ok(None)
}

/// An answer also keeps an idle server from exiting under us.
async fn greet(home: &Path) -> Result<Client> {
    let path = home.join(CLIENT_FILE);
    let file = read(&path).with_context(|| format!("cannot use {}", path.display()))?;
    let file = file.context("the local server does not become ready; see its server.log")?;
    let client = Client::new(Server::from_file(&file, Origin::Local)?)?;
    client.health().timeout(GREETING).fetch::<Health>().await?;
    // The file may have been a dead server's, and its port someone else's by now.
    let is_current = read(&path)? == Some(file) && is_locked(&home.join(SERVER_LOCK))?;
    ensure!(is_current, "the local server keeps changing");
    Ok(client)
}

fn is_tls(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Unreachable>().is_some_and(|error| error.is_tls)
}

pub fn is_locked(path: &Path) -> Result<bool> {
    match File::open(path).map_err(TryLockError::Error).and_then(|file| file.try_lock_shared()) {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) if is_absent(&error) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(error).with_context(|| format!("cannot use {}", path.display()))
        }
    }
}

fn read(path: &Path) -> Result<Option<ClientFile>> {
    match fs::read(path) {
        Err(error) if is_absent(&error) => Ok(None),
        bytes => Ok(Some(serde_json::from_str(&caged_notation::decode(&bytes?))?)),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_to_another_route() {
        let server = Server::new("https://a.test/caged/v1/", Origin::Argument).unwrap();
        let url = |name| server.url_of(&["v1", name]).ok().map(String::from);
        assert_eq!(url("../a?b#c").unwrap(), "https://a.test/caged/v1/..%2Fa%3Fb%23c");
        assert_eq!(["", ".", ".."].map(url), [None, None, None]);
    }
}
