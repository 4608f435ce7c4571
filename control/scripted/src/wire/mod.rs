//! Writes a reply in each provider's format.

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod side;

use serde_json::{Value, json};

use crate::{Format, Reply, Request};

/// The time that every reply claims, so that the same script gives the same bytes.
const CREATED: u64 = 1_790_000_000;

pub struct Rendered {
    pub status: u16,
    pub content_type: &'static str,
    pub events: Vec<String>,
}

impl Rendered {
    fn json(status: u16, body: &Value) -> Self {
        Self { status, content_type: "application/json", events: vec![body.to_string()] }
    }

    fn stream(events: Vec<String>) -> Self {
        Self { status: 200, content_type: "text/event-stream", events }
    }
}

pub fn render(request: &Request, reply: &Reply) -> Rendered {
    if let Some(status) = reply.error {
        return error(status, &reply.text);
    }
    let call = Call { request, reply };
    match (request.format, request.is_streamed()) {
        (None, _) => side::answer(request),
        (Some(Format::Anthropic), false) => Rendered::json(200, &anthropic::whole(&call)),
        (Some(Format::Anthropic), true) => Rendered::stream(anthropic::stream(&call)),
        (Some(Format::Chat), false) => Rendered::json(200, &chat::whole(&call)),
        (Some(Format::Chat), true) => Rendered::stream(chat::stream(&call)),
        (Some(Format::Responses), false) => Rendered::json(200, &responses::whole(&call)),
        (Some(Format::Responses), true) => Rendered::stream(responses::stream(&call)),
        (Some(Format::Gemini), false) => Rendered::json(200, &gemini::whole(&call)),
        (Some(Format::Gemini), true) => gemini::stream(&call),
    }
}

/// One shape, in which each provider's clients find the fields that they look for.
fn error(status: u16, message: &str) -> Rendered {
    let kind = match status {
        401 => "authentication_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    Rendered::json(status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
}

struct Call<'a> {
    request: &'a Request,
    reply: &'a Reply,
}

impl Call<'_> {
    fn model(&self) -> &str {
        self.reply.model.as_deref().unwrap_or(self.request.model())
    }

    /// Agents refuse a history in which an id comes twice.
    fn id(&self, prefix: &str, index: usize) -> String {
        format!("{prefix}scripted{:04}{index:02}", self.request.turn)
    }
}

/// `object`, with `fields` over its own.
fn with(mut object: Value, fields: Value) -> Value {
    if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
        object.extend(fields);
    }
    object
}

/// The pieces in which a stream carries text, or a tool's input.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive([' ', ':'])
}

fn data(event: &Value) -> String {
    format!("data: {event}\n\n")
}

/// An event that is named after its `type`.
fn named(event: &Value) -> String {
    format!("event: {}\n{}", event["type"].as_str().unwrap_or_default(), data(event))
}
