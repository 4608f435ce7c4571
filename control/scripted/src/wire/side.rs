//! The free routes that agents call beside the model: listings and token counts.

use hyper::Method;
use serde_json::{Value, json};

use super::{CREATED, Rendered, error};
use crate::Request;

const BYTES_PER_TOKEN: usize = 4;

pub fn answer(request: &Request) -> Rendered {
    let path = request.path.as_str();
    let tokens = request.body.to_string().len() / BYTES_PER_TOKEN;
    let body = match (&request.method, path.rsplit_once("/models/")) {
        (&Method::POST, _) if path.ends_with("/count_tokens") => json!({"input_tokens": tokens}),
        (&Method::POST, _) if path.ends_with(":countTokens") => json!({"totalTokens": tokens}),
        (&Method::GET, Some((_, id))) => model(id),
        (&Method::GET, _) if path.ends_with("/models") => listing(&request.host),
        _ => return error(404, "the scripted model has no such route"),
    };
    Rendered::json(200, &body)
}

fn listing(host: &str) -> Value {
    let id = match host {
        "api.anthropic.com" => "claude-sonnet-4-6",
        "api.x.ai" => "grok-4.3",
        "generativelanguage.googleapis.com" => {
            return json!({"models": [{"name": "models/gemini-3.8-flash"}]});
        }
        _ => "gpt-5.5",
    };
    json!({"object": "list", "data": [model(id)], "has_more": false, "first_id": id, "last_id": id})
}

/// With the fields of both Anthropic and OpenAI.
fn model(id: &str) -> Value {
    json!({
        "id": id,
        "type": "model",
        "object": "model",
        "display_name": id,
        "owned_by": "scripted",
        "created": CREATED,
        "created_at": "2026-09-21T14:13:20Z",
    })
}
