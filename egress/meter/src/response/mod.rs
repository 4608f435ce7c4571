//! Reads responses, streamed or whole, into one [`Tally`] and a reply.

mod chat;
mod document;
mod framing;
mod gemini;
mod messages;
mod responses;
mod room;

use std::fmt::Debug;

use caged_notation::Money;
use serde_json::Value;

pub(crate) use self::framing::Framing;
use self::room::Room;
use crate::endpoint::{Api, Shape};
use crate::prices::Terms;
use crate::{Format, Tokens, ToolCall, json};

const MAX_ERROR_BYTES: usize = 1000;
const MAX_TOOL_CALLS: usize = 256;

/// Reads one shape of response.
trait Reader: Debug + Send + Sync {
    /// Takes in a stream's event, or a whole response.
    fn read(&mut self, event: Value, tally: &mut Tally);

    /// The reply as a whole response has it, and the tools that it asks for.
    fn finish(self: Box<Self>) -> (Value, Vec<ToolCall>);
}

/// What a response has said of its cost so far.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) model: Option<String>,
    pub(crate) tokens: Tokens,
    /// Work that `tokens` leaves out, with the model that did it if that was another.
    pub(crate) extras: Vec<(Option<String>, Tokens)>,
    pub(crate) progress: Progress,
    pub(crate) terms: Terms,
    pub(crate) searches: u64,
    /// The provider's own figure.
    pub(crate) charged: Option<Money>,
    pub(crate) error: Option<String>,
    room: Room,
    /// Text that has not reached `room` yet.
    unfinished_bytes: u64,
}

/// How far the counts can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Final ones are still to come.
    #[default]
    Opening,
    /// They are final if the response ends well.
    Running,
    Final,
}

impl Tally {
    /// The length of all that the model wrote, kept or not.
    pub(crate) fn bytes_said(&self) -> u64 {
        self.room.offered() + self.unfinished_bytes
    }

    /// Notes the model and the tier, which OpenAI's shapes keep beside the usage.
    fn note_service(&mut self, response: &Value) {
        update(&mut self.model, &response["model"]);
        update(&mut self.terms.service_tier, &response["service_tier"]);
    }

    fn note_error(&mut self, error: &Value) {
        if let Some(message) = error["message"].as_str().or(error.as_str()) {
            self.error = Some(json::clip(message, MAX_ERROR_BYTES).into());
        }
    }

    /// Notes a usage of OpenAI's, where the prompt's count includes what was cached.
    fn note_usage(&mut self, api: Api, usage: &Value) {
        let either = |chat: &str, responses: &str| usage.get(chat).unwrap_or(&usage[responses]);
        let prompt = count(either("prompt_tokens", "input_tokens"));
        let details = either("prompt_tokens_details", "input_tokens_details");
        let cache_read = count(&details["cached_tokens"]);
        let written = count(&details["cache_write_tokens"]);
        let long = count(&details["cache_write_tokens_details"]["ttl_12h_tokens"]);
        // xAI and Gemini count reasoning in the total only.
        let output = count(either("completion_tokens", "output_tokens"))
            .max(count(&usage["total_tokens"]).saturating_sub(prompt));
        self.tokens = Tokens {
            input: prompt.saturating_sub(cache_read).saturating_sub(written.max(long)),
            cache_read,
            cache_write: written.saturating_sub(long),
            cache_write_long: long,
            output,
        };
        self.charged = charged(api, usage);
    }
}

fn charged(api: Api, usage: &Value) -> Option<Money> {
    const PICOS_PER_TICK: u64 = 100;
    let dollars = |value: &Value| Money::from_dollars(value.as_f64()?).ok();
    match api {
        Api::XAi => {
            let ticks = usage["cost_in_usd_ticks"].as_u64()?;
            Some(Money::from_picos(ticks.saturating_mul(PICOS_PER_TICK)))
        }
        // With the user's own key, `cost` is only OpenRouter's fee.
        Api::OpenRouter if usage["is_byok"] == true => Some(
            dollars(&usage["cost"])? + dollars(&usage["cost_details"]["upstream_inference_cost"])?,
        ),
        Api::OpenRouter => dollars(&usage["cost"]),
        _ => None,
    }
}

/// A response, as far as it has come.
#[derive(Debug)]
pub(crate) struct Response {
    reader: Box<dyn Reader>,
    tally: Tally,
}

impl Response {
    pub(crate) fn new(Format { api, shape }: Format) -> Self {
        let reader: Box<dyn Reader> = match shape {
            Shape::Messages => Box::<messages::Messages>::default(),
            Shape::Chat | Shape::Embeddings => Box::new(chat::Chat::new(api)),
            Shape::Responses => Box::new(responses::Responses::new(api)),
            Shape::Gemini => Box::<gemini::Gemini>::default(),
        };
        Self { reader, tally: Tally::default() }
    }

    pub(crate) fn read(&mut self, event: Value) {
        if event.is_object() {
            self.tally.note_error(&event["error"]);
            self.reader.read(event, &mut self.tally);
        }
    }

    pub(crate) fn finish(self) -> (Tally, Value, Vec<ToolCall>) {
        let (reply, mut tool_calls) = self.reader.finish();
        tool_calls.truncate(MAX_TOOL_CALLS);
        (self.tally, reply, tool_calls)
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Overwrites `slot` with a name, unless `value` holds none.
fn update(slot: &mut Option<String>, value: &Value) {
    if let Some(text) = value.as_str().filter(|&it| !it.is_empty() && Some(it) != slot.as_deref()) {
        *slot = Some(json::name(text));
    }
}

/// Moves a member out. Unlike indexing for writing, it cannot panic.
fn take(value: &mut Value, key: &str) -> Value {
    value.get_mut(key).map(Value::take).unwrap_or_default()
}

fn take_items(value: &mut Value, key: &str) -> Vec<Value> {
    match take(value, key) {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Arguments that came as text: their JSON, if they are that.
fn arguments(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

fn tool_call(id: &Value, name: &str, arguments: Value, by_provider: bool) -> ToolCall {
    ToolCall { id: id.as_str().map(json::name), name: json::name(name), arguments, by_provider }
}
