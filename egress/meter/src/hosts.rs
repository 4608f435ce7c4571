//! Which hosts serve models.

use std::net::IpAddr;

use crate::Error;
use crate::endpoint::{Api, Provider};

const METERED: [(&str, Api); 5] = [
    ("api.anthropic.com", Api::Anthropic),
    ("api.openai.com", Api::OpenAi),
    ("generativelanguage.googleapis.com", Api::Gemini),
    ("api.x.ai", Api::XAi),
    ("openrouter.ai", Api::OpenRouter),
];

/// A `*` stands for any text, dots too.
const UNMETERABLE: &[&str] = &[
    // Regional and other aliases of the metered hosts.
    "*.api.anthropic.com",
    "api-*.anthropic.com",
    "*.api.openai.com",
    "*generativelanguage.*googleapis.com",
    "generativelanguage.*.google.com",
    "*.api.x.ai",
    "*.openrouter.ai",
    // Clouds.
    "bedrock*.amazonaws.com",
    "bedrock*.api.aws",
    "*.openai.azure.com",
    "*.cognitiveservices.azure.com",
    "*.api.cognitive.microsoft.com",
    "*.ai.azure.com",
    "*aiplatform.*googleapis.com",
    // Subscriptions.
    "chatgpt.com",
    "chat.openai.com",
    "claude.ai",
    "grok.com",
    "cli-chat-proxy.grok.com",
    "cloudcode-pa.googleapis.com",
    "api.cline.bot",
    "*.githubcopilot.com",
    "copilot-proxy.githubusercontent.com",
    "models.github.ai",
    // Other providers, and gateways to many.
    "ai-gateway.vercel.sh",
    "api.cerebras.ai",
    "api.cohere.ai",
    "api.cohere.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.minimax.io",
    "api.mistral.ai",
    "api.moonshot.ai",
    "api.moonshot.cn",
    "api.perplexity.ai",
    "api.replicate.com",
    "api.sambanova.ai",
    "api.together.ai",
    "api.together.xyz",
    "api.z.ai",
    "api-inference.huggingface.co",
    "codestral.mistral.ai",
    "dashscope*.aliyuncs.com",
    "gateway.ai.cloudflare.com",
    "integrate.api.nvidia.com",
    "open.bigmodel.cn",
    "router.huggingface.co",
];

/// What is known of a host that serves models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its calls can be read and priced.
    Metered {
        /// Who answers there.
        provider: Provider,
        /// The one port on which they can.
        port: u16,
        /// Whether that port speaks HTTP without TLS.
        plain: bool,
    },
    /// They cannot.
    Unmeterable,
}

/// The well-known hosts that serve models, and those that the operator names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelHosts {
    named: Vec<Named>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Named {
    host: String,
    port: u16,
    plain: bool,
    api: Api,
}

impl ModelHosts {
    /// Meters one port of a host as `api`: `openai`, `anthropic`, `gemini`, `xai` or `openrouter`.
    pub fn add(&mut self, host: &str, port: u16, plain_http: bool, api: &str) -> Result<(), Error> {
        let api = Api::named(api).ok_or_else(|| Error::Api(api.into()))?;
        let name = canonical(host);
        let is_label = |label: &str| {
            let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !label.is_empty() && label.bytes().all(fits)
        };
        if name.parse::<IpAddr>().is_err() && !name.split('.').all(is_label) {
            return Err(Error::Host(host.into()));
        }
        self.named.retain(|named| (&named.host, named.port) != (&name, port));
        self.named.push(Named { host: name, port, plain: plain_http, api });
        Ok(())
    }

    /// What is known of `host`.
    ///
    /// A well-known host is found whatever the port, so that its other ports can be refused. One
    /// that the operator named is found on its own port, or if none is given.
    pub fn find(&self, host: &str, port: Option<u16>) -> Option<Standing> {
        let host = canonical(host);
        let is_it = |named: &&Named| named.host == host && port.is_none_or(|it| it == named.port);
        if let Some(&Named { port, plain, api, .. }) = self.named.iter().find(is_it) {
            let provider = Provider { api, any_prefix: true };
            return Some(Standing::Metered { provider, port, plain });
        }
        if let Some(&(_, api)) = METERED.iter().find(|(name, _)| *name == host) {
            let provider = Provider { api, any_prefix: false };
            return Some(Standing::Metered { provider, port: 443, plain: false });
        }
        UNMETERABLE.iter().any(|pattern| matches(pattern, &host)).then_some(Standing::Unmeterable)
    }

    /// The name, or the address, of each metered host.
    pub fn metered_names(&self) -> impl Iterator<Item = &str> {
        let named = self.named.iter().map(|named| named.host.as_str());
        METERED.iter().map(|(name, _)| *name).chain(named)
    }
}

fn canonical(host: &str) -> String {
    match host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        Ok(address) => address.to_canonical().to_string(),
        Err(_) => host.trim_end_matches('.').to_ascii_lowercase(),
    }
}

fn matches(pattern: &str, host: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == host };
    let Some(host) = host.strip_prefix(start) else { return false };
    (0..=host.len()).any(|skipped| host.get(skipped..).is_some_and(|host| matches(rest, host)))
}
