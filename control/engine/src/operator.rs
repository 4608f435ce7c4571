//! The operator's settings: from `config.toml`, the environment and the engine's builder.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use caged_egress::{Policy, Proxy, Route, Rule, Settings, Shields};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::network::roots;

/// What the engine's builder adds to `config.toml`.
#[derive(Default)]
pub struct Options {
    pub allow_private: Vec<String>,
    pub routes: Vec<(String, String)>,
    pub extra_ca: Vec<PathBuf>,
    /// The URL and the hosts that bypass it, instead of the environment's.
    pub proxy: Option<(String, String)>,
}

pub struct Operator {
    pub settings: Arc<Settings>,
    /// Why the upstream proxy cannot be used. That matters only to a sandbox with a network.
    proxy_fault: Option<String>,
    pub extra_roots: Vec<String>,
    pub limits: Limits,
}

impl Operator {
    pub fn new(config: &Config, options: &Options, shields: &Arc<Shields>) -> Result<Self> {
        let invalid = |error: caged_egress::ParseError| Error::Invalid(error.to_string());
        let mut settings = Settings { shields: Arc::clone(shields), ..Settings::default() };
        let mut extra_roots = Vec::new();

        let file = &config.egress;
        for entry in &file.allow_private {
            settings.allow_private.push(config.check(entry, |text| text.parse::<Rule>())?);
        }
        for (from, to) in &file.routes {
            settings.routes.push(config.check(to, |to| Route::new(from, to))?);
        }
        for path in &file.extra_ca {
            extra_roots.extend(config.check(path, |path| roots::read(&config.resolve(path)))?);
        }
        for entry in &options.allow_private {
            settings.allow_private.push(entry.parse().map_err(invalid)?);
        }
        for (from, to) in &options.routes {
            settings.routes.push(Route::new(from, to).map_err(invalid)?);
        }
        for path in &options.extra_ca {
            extra_roots.extend(roots::read(path)?);
        }

        let variable = |name: &str| {
            let spellings = [name.to_lowercase(), name.to_owned()];
            spellings
                .into_iter()
                .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let from_env =
            || Some((variable("HTTPS_PROXY")?, variable("NO_PROXY").unwrap_or_default()));
        let proxy = options.proxy.clone().or_else(from_env).filter(|(url, _)| !url.is_empty());
        let proxy = proxy.map(|(url, no_proxy)| Proxy::new(&url, &no_proxy)).transpose();
        let proxy_fault =
            proxy.as_ref().err().map(|error| format!("HTTPS_PROXY is unusable: {error}"));
        settings.proxy = proxy.ok().flatten();
        Ok(Self {
            settings: Arc::new(settings),
            proxy_fault,
            extra_roots,
            limits: Limits::new(config)?,
        })
    }

    /// Refuses a policy that would go around a proxy which the operator asked for.
    pub fn permit(&self, policy: &Policy) -> Result<()> {
        let fault = self.proxy_fault.clone().filter(|_| *policy != Policy::None);
        fault.map_or(Ok(()), |fault| Err(Error::Invalid(fault)))
    }
}
