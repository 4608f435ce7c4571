//! What each agent is made of, and what it needs.

use caged_protocol::TRUST_STORE;

/// Where an agent's package comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Npm,
    /// Python 3.10 to 3.12.
    Pip,
}

pub struct Provider {
    pub host: &'static str,
    /// The names that its key may be stored under. The first is the usual one.
    pub secrets: &'static [&'static str],
}

pub struct Agent {
    pub name: &'static str,
    pub program: &'static str,
    pub source: Source,
    /// With the version that `cargo xtask agents` passes with.
    pub package: &'static str,
    /// Each with the variable in which the agent looks for that provider's key.
    pub providers: &'static [(Provider, &'static str)],
    /// Those that make it run as root, call no one but its provider, and trust the proxy.
    pub env: &'static [(&'static str, &'static str)],
    /// The path and the text of a file, for what no variable can set.
    pub settings: Option<(&'static str, &'static str)>,
    /// Where it may look for updates or send telemetry. They are not allowed, only expected.
    pub side_hosts: &'static [&'static str],
}

const ANTHROPIC: Provider = Provider { host: "api.anthropic.com", secrets: &["ANTHROPIC_API_KEY"] };
const OPENAI: Provider =
    Provider { host: "api.openai.com", secrets: &["OPENAI_API_KEY", "CODEX_API_KEY"] };
const GEMINI: Provider = Provider {
    host: "generativelanguage.googleapis.com",
    secrets: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
};
const XAI: Provider = Provider { host: "api.x.ai", secrets: &["XAI_API_KEY"] };
const OPENROUTER: Provider = Provider { host: "openrouter.ai", secrets: &["OPENROUTER_API_KEY"] };

/// Its plugins would have it fetch from GitHub, and its list of models from ChatGPT, at each start.
const CODEX_SETTINGS: &str = "\
analytics.enabled = false
check_for_update_on_startup = false
features.api_key_model_discovery = false
features.plugins = false
";

pub static AGENTS: [Agent; 7] = [
    Agent {
        name: "claude-code",
        program: "claude",
        source: Source::Npm,
        package: "@anthropic-ai/claude-code@2.1.358",
        providers: &[(ANTHROPIC, "ANTHROPIC_API_KEY")],
        env: &[("IS_SANDBOX", "1"), ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
        settings: None,
        side_hosts: &["downloads.claude.ai", "*.datadoghq.com"],
    },
    Agent {
        name: "codex",
        program: "codex",
        source: Source::Npm,
        package: "@openai/codex@0.177.3",
        providers: &[(OPENAI, "CODEX_API_KEY")],
        env: &[("CODEX_CA_CERTIFICATE", TRUST_STORE)],
        settings: Some(("/etc/codex/config.toml", CODEX_SETTINGS)),
        side_hosts: &["ab.chatgpt.com"],
    },
    Agent {
        name: "aider",
        program: "aider",
        source: Source::Pip,
        package: "aider-chat==0.86.2",
        providers: &[
            (ANTHROPIC, "ANTHROPIC_API_KEY"),
            (OPENAI, "OPENAI_API_KEY"),
            (GEMINI, "GEMINI_API_KEY"),
            (OPENROUTER, "OPENROUTER_API_KEY"),
        ],
        env: &[
            ("AIDER_ANALYTICS", "false"),
            ("AIDER_CHECK_UPDATE", "false"),
            ("AIDER_SHOW_MODEL_WARNINGS", "false"),
            ("AIDER_SHOW_RELEASE_NOTES", "false"),
            ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ],
        settings: None,
        side_hosts: &["raw.githubusercontent.com", "us.i.posthog.com"],
    },
    Agent {
        name: "grok",
        program: "grok",
        source: Source::Npm,
        package: "@xai-official/grok@1.0.41",
        providers: &[(XAI, "XAI_API_KEY")],
        env: &[
            ("GROK_DISABLE_AUTOUPDATER", "1"),
            ("GROK_EXTRA_CA_BUNDLE", TRUST_STORE),
            ("GROK_TELEMETRY_ENABLED", "false"),
            ("GROK_TURN_SUMMARY", "false"),
        ],
        settings: None,
        side_hosts: &["x.ai", "cli-chat-proxy.grok.com"],
    },
    Agent {
        name: "cline",
        program: "cline",
        source: Source::Npm,
        package: "cline@3.0.76",
        providers: &[
            (ANTHROPIC, "ANTHROPIC_API_KEY"),
            (OPENAI, "OPENAI_API_KEY"),
            (OPENROUTER, "OPENROUTER_API_KEY"),
        ],
        env: &[("CLINE_NO_AUTO_UPDATE", "1")],
        settings: None,
        side_hosts: &["data.cline.bot", "otel.cline.bot", "models.dev"],
    },
    Agent {
        name: "continue",
        program: "cn",
        source: Source::Npm,
        package: "@continuedev/cli@1.5.47",
        providers: &[(ANTHROPIC, "ANTHROPIC_API_KEY")],
        env: &[],
        settings: None,
        side_hosts: &["api.continue.dev"],
    },
    Agent {
        name: "goose",
        program: "goose",
        source: Source::Npm,
        package: "@aaif/goose-acp@1.50.0",
        providers: &[
            (ANTHROPIC, "ANTHROPIC_API_KEY"),
            (OPENAI, "OPENAI_API_KEY"),
            (GEMINI, "GOOGLE_API_KEY"),
            (OPENROUTER, "OPENROUTER_API_KEY"),
        ],
        env: &[
            ("GOOSE_CA_CERT_PATH", TRUST_STORE),
            ("GOOSE_DISABLE_KEYRING", "1"),
            ("GOOSE_DISABLE_SESSION_NAMING", "true"),
            ("GOOSE_TELEMETRY_ENABLED", "false"),
        ],
        settings: None,
        side_hosts: &["*.posthog.com"],
    },
];
