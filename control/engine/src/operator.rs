//! The operator's settings: from `config.toml`, the environment and the engine's builder.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use caged_egress::{Binding, Policy, Proxy, Route, Rule, Settings, Shields};
use caged_meter::{ModelHosts, Prices};
use caged_trust::RuleFile;

use crate::Network;
use crate::config::{Config, read_if_any};
use crate::cost::Caps;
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
    pub jail: bool,
}

pub struct Operator {
    pub settings: Arc<Settings>,
    /// Why the upstream proxy cannot be used. That matters only to a sandbox with a network.
    pub proxy_fault: Option<String>,
    pub extra_roots: Vec<String>,
    pub limits: Limits,
    /// All that any sandbox may reach.
    ceiling: Option<Vec<Rule>>,
    pub prices: Arc<Prices>,
    pub model_hosts: Arc<ModelHosts>,
    pub record_prompts: bool,
    pub trust: RuleFile<Rule>,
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
        let rules = |entries: &Vec<_>| {
            entries.iter().map(|entry| config.check(entry, str::parse)).collect::<Result<_>>()
        };
        Caps::new(config, "")?;
        Ok(Self {
            ceiling: file.ceiling.as_ref().map(rules).transpose()?,
            prices: prices(config)?,
            trust: trust(config)?,
            model_hosts: Arc::new(model_hosts(config)?),
            record_prompts: config.llm.record_prompts.unwrap_or(true),
            settings: Arc::new(settings),
            proxy_fault,
            extra_roots,
            limits: Limits::new(config)?,
        })
    }

    /// The network of a sandbox that asks for none.
    pub fn widest_network(&self) -> Network {
        match self.ceiling.as_deref() {
            None => Network::Full,
            Some([]) => Network::None,
            Some(rules) => Network::allowlist(rules.iter().map(Rule::to_string)),
        }
    }

    /// Refuses a request for more than the ceiling.
    pub fn check(&self, network: &Network) -> Result<()> {
        let Some(ceiling) = &self.ceiling else { return Ok(()) };
        let is_under = |rule: &Rule| ceiling.iter().any(|top| top.meet(rule).is_some());
        let excess = match network.policy()? {
            Policy::Full => Some("every host".to_owned()),
            Policy::Allowlist(rules) => rules.iter().find(|it| !is_under(it)).map(Rule::to_string),
            Policy::None => None,
        };
        excess.map_or(Ok(()), |excess| {
            Err(Error::Invalid(format!(
                "this host lets no sandbox reach {excess}; ask for less, or add to `ceiling` under \
                 [egress] in its config.toml"
            )))
        })
    }

    /// The part of a policy that is under the ceiling. It fails if that would go around a proxy
    /// which the operator asked for.
    pub fn confine(&self, policy: Policy) -> Result<Policy> {
        let policy = match &self.ceiling {
            Some(ceiling) => policy.under(ceiling),
            None => policy,
        };
        let fault = self.proxy_fault.clone().filter(|_| policy != Policy::None);
        fault.map_or(Ok(policy), |fault| Err(Error::Invalid(fault)))
    }
}

fn prices(config: &Config) -> Result<Arc<Prices>> {
    let path = config.resolve("prices.toml");
    let Some(text) = read_if_any(&path)? else { return Ok(Prices::built_in()) };
    let invalid = |error| Error::Invalid(format!("{}, {error}", path.display()));
    Prices::with_overrides(&text).map(Arc::new).map_err(invalid)
}

fn trust(config: &Config) -> Result<RuleFile<Rule>> {
    let path = config.resolve("trust.toml");
    let text = read_if_any(&path)?.unwrap_or_default();
    text.parse().map_err(|error| Error::Invalid(format!("{}, {error}", path.display())))
}

fn model_hosts(config: &Config) -> Result<ModelHosts> {
    let mut hosts = ModelHosts::default();
    for (place, api) in &config.llm.hosts {
        config.check(api, |api| {
            let binding = place.parse::<Binding>().map_err(|error| error.to_string())?;
            let (host, port) = binding.rule.only().ok_or("name one host, with no * or range")?;
            hosts
                .add(&host.to_string(), port, binding.plain, api)
                .map_err(|error| error.to_string())
        })?;
    }
    Ok(hosts)
}
