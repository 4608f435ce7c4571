//! The names whose hosts are known.

use crate::error::Result;
use crate::util::random;

struct Known {
    names: &'static [&'static str],
    hosts: &'static [&'static str],
    /// How real keys start. Some tools refuse any other.
    prefix: &'static str,
}

const KNOWN: [Known; 7] = [
    Known {
        names: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        hosts: &["api.anthropic.com"],
        prefix: "sk-ant-api03-",
    },
    Known {
        names: &["OPENAI_API_KEY", "CODEX_API_KEY"],
        hosts: &["api.openai.com"],
        prefix: "sk-",
    },
    Known {
        names: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        hosts: &["generativelanguage.googleapis.com"],
        prefix: "AIza",
    },
    Known { names: &["XAI_API_KEY"], hosts: &["api.x.ai"], prefix: "xai-" },
    Known { names: &["OPENROUTER_API_KEY"], hosts: &["openrouter.ai"], prefix: "sk-or-v1-" },
    Known {
        names: &["GITHUB_TOKEN", "GH_TOKEN"],
        hosts: &["github.com", "api.github.com", "uploads.github.com"],
        prefix: "",
    },
    Known { names: &["GITLAB_TOKEN"], hosts: &["gitlab.com"], prefix: "" },
];

fn find(name: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.names.contains(&name))
}

pub fn is_known(name: &str) -> bool {
    find(name).is_some()
}

pub fn hosts(name: &str) -> &'static [&'static str] {
    find(name).map_or(&[], |known| known.hosts)
}

/// A new stand-in for the secret. It is worth nothing outside its sandbox.
pub fn placeholder(name: &str) -> Result<String> {
    let prefix = find(name).map_or("", |known| known.prefix);
    Ok(format!("{prefix}caged-placeholder-{}", hex::encode(random::<16>()?)))
}
