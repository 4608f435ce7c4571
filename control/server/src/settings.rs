//! `[server]` in the operator's `config.toml`. This is a stored format: only add to it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use caged::Isolation;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::Error;
use crate::notifier::Relay;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7433);

/// The engine checks the other tables.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    server: Settings,
}

/// An unknown key is an error: a misspelt rule must not be a missing one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "origin")]
    pub public_url: Option<Url>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub isolation: Option<Isolation>,
    pub allow_containers: bool,
    #[serde(deserialize_with = "domain")]
    pub preview_domain: Option<String>,
    /// Requests a minute for each shared link. Zero is no limit.
    pub preview_rate: Option<u32>,
    /// The same for each account, at the API.
    pub request_rate: Option<u32>,
    /// How many one address may have open. Zero is no limit.
    pub connections: Option<usize>,
    pub smtp: Option<Relay>,
}

impl Settings {
    pub fn read(home: &Path) -> Result<Self, Error> {
        let path = home.join("config.toml");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            bytes => caged_notation::decode(&bytes.map_err(Error::io("read config.toml"))?),
        };
        let Document { mut server } = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            Error::Invalid(format!("{}, line {line}: {}", path.display(), error.message()))
        })?;
        if server
            .smtp
            .as_ref()
            .is_some_and(|it| it.username.is_some() != it.password_file.is_some())
        {
            let mend = "give both username and password_file under [server.smtp], or neither";
            return Err(Error::Invalid(format!("{}: {mend}", path.display())));
        }
        let password = server.smtp.as_mut().and_then(|relay| relay.password_file.as_mut());
        for path in
            [server.tls_cert.as_mut(), server.tls_key.as_mut(), password].into_iter().flatten()
        {
            let in_home = path.strip_prefix("~").ok().zip(env::home_dir());
            *path = in_home.map_or_else(|| home.join(&path), |(rest, own)| own.join(rest));
        }
        Ok(server)
    }
}

/// Reads `ADDRESS:PORT`, `localhost:PORT`, or a port alone, which is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.map_err(|_| "give an address and a port, as in 127.0.0.1:7433 or 0.0.0.0:443")
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    let value = toml::Value::deserialize(from)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse_address(&text).map(Some).map_err(de::Error::custom)
}

fn origin<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(&String::deserialize(from)?).ok();
    let url = url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    url.map(Some)
        .ok_or_else(|| de::Error::custom("give one with no path, as in https://example.com"))
}

fn domain<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match url::Host::parse(String::deserialize(from)?.trim().trim_matches(['*', '.'])) {
        Ok(url::Host::Domain(domain)) => Ok(Some(domain)),
        _ => Err(de::Error::custom("give a name alone, as in previews.example.com")),
    }
}
