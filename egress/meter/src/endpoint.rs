//! Which of a provider's paths may be called: those that are metered, and those known to be free.

/// Whose conventions a host follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Anthropic,
    OpenAi,
    Gemini,
    XAi,
    OpenRouter,
}

impl Api {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::Anthropic, Self::OpenAi, Self::Gemini, Self::XAi, Self::OpenRouter];
        all.into_iter().find(|api| api.name().eq_ignore_ascii_case(name))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Gemini => "gemini",
            Self::XAi => "xai",
            Self::OpenRouter => "openrouter",
        }
    }

    /// What comes before an endpoint on the provider's own host.
    fn prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic | Self::OpenAi | Self::XAi => &["/v1"],
            Self::Gemini => &["/v1", "/v1beta", "/v1alpha", "/v1beta/openai"],
            Self::OpenRouter => &["/api/v1"],
        }
    }
}

/// How a request and its response are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Messages,
    Chat,
    Responses,
    Embeddings,
    Gemini,
}

/// How to read the calls to one endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub(crate) api: Api,
    pub(crate) shape: Shape,
}

/// What a request is to the meter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// A call to a model.
    Metered(Format),
    /// Known to cost nothing.
    Free,
    /// Anything else, with the reason to give the client.
    Refused(&'static str),
}

/// Who answers on a metered host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Provider {
    pub(crate) api: Api,
    /// Gateways and local servers mount the endpoints where they like.
    pub(crate) any_prefix: bool,
}

/// Paths that clients read to see whether the host is up.
const PROBES: [&str; 4] = ["/", "/api/hello", "/health", "/robots.txt"];

/// Where Claude Code reads the rules that the key's organisation has set for it.
const CLAUDE_CODE_RULES: [&str; 2] =
    ["/api/claude_code/settings", "/api/claude_code/policy_limits"];

impl Provider {
    /// The API that it speaks, as [`ModelHosts::add`](crate::ModelHosts::add) names them.
    pub fn name(self) -> &'static str {
        self.api.name()
    }

    /// What a request for `path` is. A query after the path is ignored.
    pub fn endpoint(self, method: &str, path: &str) -> Endpoint {
        let path = path.split_once('?').map_or(path, |(path, _query)| path);
        let is_rules = self.api == Api::Anthropic && CLAUDE_CODE_RULES.contains(&path);
        if matches!(method, "GET" | "HEAD") && (is_rules || PROBES.contains(&path)) {
            return Endpoint::Free;
        }
        if !is_plain(path) {
            return Endpoint::Refused(
                "this path cannot be metered: write it without escapes, dot segments or extra slashes",
            );
        }
        let splits = path.match_indices('/').filter_map(|(at, _)| path.split_at_checked(at));
        let found = splits
            .filter(|(prefix, _)| self.any_prefix || self.api.prefixes().contains(prefix))
            .find_map(|(_, rest)| match method {
                "POST" => self.posted(rest),
                "GET" | "HEAD" => self.is_listing(rest).then_some(Endpoint::Free),
                _ => None,
            });
        found.unwrap_or(Endpoint::Refused(
            "this endpoint is not metered: only model calls, model lists and token counts pass",
        ))
    }

    fn posted(self, path: &str) -> Option<Endpoint> {
        use Api::{Anthropic, Gemini, OpenAi, OpenRouter, XAi};
        let shape = match (self.api, path) {
            (Anthropic, "/messages") => Shape::Messages,
            (OpenAi | XAi | OpenRouter | Gemini, "/chat/completions") => Shape::Chat,
            (OpenAi | XAi | OpenRouter, "/responses") => Shape::Responses,
            (OpenAi, "/responses/compact") => Shape::Responses,
            (OpenAi | OpenRouter, "/embeddings") => Shape::Embeddings,
            (Anthropic, "/messages/count_tokens") | (OpenAi, "/responses/input_tokens") => {
                return Some(Endpoint::Free);
            }
            (Gemini, _) => match gemini_call(path.strip_prefix("/models/")?)?.1 {
                "generateContent" | "streamGenerateContent" => Shape::Gemini,
                "countTokens" => return Some(Endpoint::Free),
                _ => return None,
            },
            _ => return None,
        };
        Some(Endpoint::Metered(Format { api: self.api, shape }))
    }

    fn is_listing(self, path: &str) -> bool {
        let about_the_key: &[&str] = match self.api {
            Api::XAi => &["/api-key", "/language-models"],
            Api::OpenRouter => &["/key", "/auth/key", "/credits", "/generation"],
            _ => &[],
        };
        // After a colon Google reads a method, and a parameter can turn a GET into a POST.
        let is_model = |name: &str| self.api != Api::Gemini || !name.contains([':', '/']);
        path == "/models"
            || path.strip_prefix("/models/").is_some_and(is_model)
            || about_the_key.contains(&path)
    }
}

/// The model and the method in `model:method`.
pub(crate) fn gemini_call(segment: &str) -> Option<(&str, &str)> {
    segment.split_once(':').filter(|(model, _)| !model.is_empty() && !model.contains('/'))
}

/// Whether every server reads this path the same way.
fn is_plain(path: &str) -> bool {
    let is_segment = |segment: &str| {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:@~".contains(&byte);
        !matches!(segment, "" | "." | "..") && segment.bytes().all(fits)
    };
    path.len() <= 1024 && path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_segment))
}
