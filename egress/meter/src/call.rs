//! A call that is over, in terms that all providers share.

use caged_notation::Money;
use serde::Serialize;
use serde_json::Value;

/// What a call used. No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tokens {
    /// Of the prompt, those that were neither read from a cache nor written to one.
    pub input: u64,
    /// Those read from a cache.
    pub cache_read: u64,
    /// Those written to one, for the short time.
    pub cache_write: u64,
    /// Those written for the long time.
    pub cache_write_long: u64,
    /// The reply, with its reasoning.
    pub output: u64,
}

impl Tokens {
    /// The size of the whole prompt.
    pub fn prompt(&self) -> u64 {
        let cached = [self.cache_read, self.cache_write, self.cache_write_long];
        cached.into_iter().fold(self.input, u64::saturating_add)
    }
}

/// Where a cost comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The model's listed prices.
    #[default]
    Listed,
    /// The provider's own figure.
    Provider,
    /// The prices for a model that is not listed.
    Fallback,
}

/// A tool that the model asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    /// The provider's id for it.
    pub id: Option<String>,
    /// The tool.
    pub name: String,
    /// Its arguments: as JSON if they are that, else as text.
    pub arguments: Value,
    /// Whether the provider ran it, outside the sandbox.
    pub by_provider: bool,
}

/// One call to a model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// The model that served it or, if the response does not say, the one that was asked for.
    pub model: Option<String>,
    /// The response's HTTP status, if there was one.
    pub status: Option<u16>,
    /// Whether the response was a stream.
    pub streamed: bool,
    /// What it used.
    pub tokens: Tokens,
    /// The searches that the provider ran for it.
    pub web_searches: u64,
    /// What it cost.
    pub cost: Money,
    /// Where that figure comes from.
    pub basis: Basis,
    /// Whether the final counts never came, so that some are guessed from lengths.
    pub estimated: bool,
    /// Why it failed, or was cut short.
    pub error: Option<String>,
    /// The request in pieces that repeat unchanged from turn to turn. Each is a JSON object.
    pub prompt: Vec<String>,
    /// What the model said, as a response that is not streamed would have it.
    pub reply: Value,
    /// The tools that it asked for.
    pub tool_calls: Vec<ToolCall>,
}
