//! Lets an agent that runs outside a sandbox call models on that sandbox's meter.

use caged_egress::{Policy, Rule};
use caged_meter::Standing;
use tokio::io::DuplexStream;

use super::Sandbox;
use crate::error::{Error, Result};

/// A connection to a provider of models, through a sandbox's proxy.
#[derive(Debug)]
#[non_exhaustive]
pub struct ModelConnection {
    /// Speak plain HTTP/1.1 on it. The proxy adds the TLS.
    pub stream: DuplexStream,
    /// What each request's `Host` must be.
    pub authority: String,
    /// What to send as the key, if the sandbox has a secret for that host.
    pub placeholder: Option<String>,
}

impl Sandbox {
    /// Connects to a metered host, such as `api.anthropic.com`, whatever the sandbox's own network
    /// allows. Calls on it are recorded, priced and held to the budget as the sandbox's own are.
    pub async fn connect_to_model(&self, host: &str) -> Result<ModelConnection> {
        let (run, name) = (self.running().await?, host.to_owned());
        run.change(move |run, resources| {
            let operator = &resources.operator;
            let unmetered = || {
                Error::NotFound(format!(
                    "{name:?} is not metered; name a provider, or a host under [llm.hosts] in config.toml"
                ))
            };
            let Some(Standing::Metered { port, plain, .. }) = operator.model_hosts.find(&name, None) else {
                return Err(unmetered());
            };
            let rule: Rule = format!("{name}:{port}").parse().map_err(|_| unmetered())?;
            let (host, _) = rule.only().ok_or_else(unmetered)?;
            operator.check(&crate::Network::allowlist([rule.to_string()]))?;
            operator.confine(Policy::Full)?;
            let egress = resources.egress.as_ref().ok_or_else(|| {
                Error::Unsupported("this container has no proxy; `caged doctor` says why".into())
            })?;
            let secrets = caged_egress::Warden::secrets(&*run.warden);
            let is_bound = |secret: &&caged_egress::Secret| {
                secret.bindings.iter().any(|binding| binding.rule.meet(&rule).is_some())
            };
            Ok(ModelConnection {
                placeholder: secrets.iter().find(is_bound).map(|it| it.placeholder.clone()),
                authority: format!("{host}:{port}"),
                stream: egress.visit(host, port, !plain),
            })
        })
        .await
    }
}
