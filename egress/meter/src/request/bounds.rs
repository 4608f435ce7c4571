//! The most that a request can use.

use crate::endpoint::{Api, Shape};
use crate::json::{self, Object};
use crate::{Format, Refusal};

/// What a provider adds to a prompt: roles, and the instructions that go with tools.
const FRAMING_TOKENS: u64 = 4_000;
/// The largest context of any listed model.
const CONTEXT_TOKENS: u64 = 2_000_000;
/// Above what any listed model writes in one reply.
const REPLY_TOKENS: u64 = 256_000;
const SEARCHES: u64 = 100;

/// Fields with which the provider adds to the prompt.
const BRINGS_CONTEXT: [&str; 5] =
    ["previous_response_id", "conversation", "prompt", "cachedContent", "cached_content"];
/// Fields with which it runs tools of its own.
const RUNS_TOOLS: [&str; 4] = ["web_search_options", "search_parameters", "mcp_servers", "plugins"];
/// Fields with which it may pick another model.
const PICKS_MODELS: [&str; 2] = ["models", "fallbacks"];
/// Keys whose text stands for a file or a picture, whose size says little about its tokens.
const ATTACHES: [&str; 10] = [
    "url",
    "image_url",
    "file_url",
    "file_id",
    "file_data",
    "file_uri",
    "fileUri",
    "media_type",
    "mime_type",
    "mimeType",
];
/// How the types of the tools that the client runs begin.
const CLIENT_TOOLS: [&str; 10] = [
    "function",
    "custom",
    "namespace",
    "shell",
    "local_shell",
    "apply_patch",
    "bash_",
    "text_editor_",
    "computer",
    "memory_",
];
/// OpenAI charges for these by the use, and its usage does not count them.
const UNMETERED_TOOLS: [(&str, &str); 3] = [
    ("image_generation", "the image_generation tool"),
    ("code_interpreter", "the code_interpreter tool"),
    ("file_search", "the file_search tool"),
];

#[derive(Debug)]
pub(crate) struct Bounds {
    pub(crate) prompt: u64,
    pub(crate) output: u64,
    pub(crate) searches: u64,
    /// Whether a model other than the one named may do some of the work.
    pub(crate) any_model: bool,
}

impl Bounds {
    pub(super) fn read(format: Format, fields: &Object<'_>, body: &str) -> Result<Self, Refusal> {
        let has_any = |keys: &[&str]| keys.iter().any(|key| fields.get(key).is_some());
        let mut runs_tools = has_any(&RUNS_TOOLS);
        let mut any_model = has_any(&PICKS_MODELS);
        let wrong = Refusal::Field { field: "tools", expected: "a list of objects" };
        for tool in json::items(fields.get("tools").unwrap_or("[]")).ok_or(wrong.clone())? {
            let tool = Object::parse(tool).ok_or(wrong.clone())?;
            runs_tools |= is_run_by_provider(format, &tool)?;
            any_model |= tool.get("model").is_some();
        }
        // No token is shorter than a byte.
        let sent = body.len() as u64 + FRAMING_TOKENS;
        let is_open = runs_tools || has_any(&BRINGS_CONTEXT) || has_attachment(body);
        Ok(Self {
            prompt: if is_open { sent.max(CONTEXT_TOKENS) } else { sent },
            output: output(format, fields)?,
            searches: if runs_tools { SEARCHES } else { 0 },
            any_model,
        })
    }
}

fn is_run_by_provider(format: Format, tool: &Object<'_>) -> Result<bool, Refusal> {
    if format.shape == Shape::Gemini {
        return Ok(tool.0.iter().any(|(key, _)| !key.starts_with("function")));
    }
    let Some(kind) = tool.name("type") else { return Ok(false) };
    match UNMETERED_TOOLS.iter().find(|(name, _)| *name == kind) {
        Some((_, what)) if format.api == Api::OpenAi => Err(Refusal::Unmetered(what)),
        _ => Ok(!CLIENT_TOOLS.iter().any(|start| kind.starts_with(start))),
    }
}

fn has_attachment(body: &str) -> bool {
    let mut before = ["", ""];
    json::tokens(body).any(|token| {
        let [key, colon] = before;
        before = [colon, token];
        colon == ":"
            && token.starts_with('"')
            && json::string(key).is_some_and(|key| {
                ATTACHES.contains(&&*key)
                    || key == "type" && json::string(token).is_some_and(|it| it == "item_reference")
            })
    })
}

fn output(format: Format, fields: &Object<'_>) -> Result<u64, Refusal> {
    let (limit, replies) = match format.shape {
        Shape::Embeddings => return Ok(0),
        Shape::Messages => (largest(fields, &["max_tokens"])?, None),
        Shape::Responses => (largest(fields, &["max_output_tokens"])?, None),
        Shape::Chat => (
            largest(fields, &["max_tokens", "max_completion_tokens"])?,
            largest(fields, &["n", "best_of"])?,
        ),
        Shape::Gemini => {
            let config = match (fields.get("generationConfig"), fields.get("generation_config")) {
                (Some(_), Some(_)) => None,
                (camel, snake) => Object::parse(camel.or(snake).unwrap_or("{}")),
            };
            let config = config.ok_or(Refusal::Unreadable)?;
            (
                largest(&config, &["maxOutputTokens", "max_output_tokens"])?,
                largest(&config, &["candidateCount", "candidate_count"])?,
            )
        }
    };
    // xAI's limit leaves out the reasoning.
    let reasoning = if format.api == Api::XAi { REPLY_TOKENS } else { 0 };
    let each = limit.unwrap_or(REPLY_TOKENS).saturating_add(reasoning);
    Ok(each.saturating_mul(replies.unwrap_or(1)))
}

/// The largest of these counts. Servers read zero and below as no limit, so those are left out.
fn largest(object: &Object<'_>, fields: &[&'static str]) -> Result<Option<u64>, Refusal> {
    let mut largest = None;
    for &field in fields {
        let Some(text) = object.get(field) else { continue };
        let count = text.strip_suffix(".0").unwrap_or(text).parse::<i64>();
        let count = count.map_err(|_| Refusal::Field { field, expected: "a whole number" })?;
        largest = largest.max(u64::try_from(count).ok().filter(|&count| count > 0));
    }
    Ok(largest)
}
