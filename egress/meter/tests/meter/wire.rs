//! Responses as each provider writes them, and a way through the meter.

use std::sync::Arc;

use bytes::Bytes;
use caged_meter::{Call, Endpoint, Exchange, ModelHosts, Prices, Refusal, Standing};
use caged_notation::Money;
use jiff::civil::{Date, date};
use serde_json::{Value, json};

pub const TODAY: Date = date(2026, 12, 25);

pub const MESSAGES: &str = "api.anthropic.com/v1/messages?beta=true";
pub const CHAT: &str = "api.openai.com/v1/chat/completions";
pub const RESPONSES: &str = "api.openai.com/v1/responses";
pub const XAI: &str = "api.x.ai/v1/chat/completions";
pub const OPENROUTER: &str = "openrouter.ai/api/v1/chat/completions";
pub const GEMINI: &str =
    "generativelanguage.googleapis.com/v1beta/models/gemini-3.8-flash:streamGenerateContent";

pub fn dollars(text: &str) -> Money {
    text.parse().unwrap()
}

pub fn begin_with(
    url: &str,
    encoding: Option<&str>,
    body: &[u8],
    prices: Arc<Prices>,
) -> Result<(Exchange, Option<Vec<u8>>), Refusal> {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let Some(Standing::Metered { provider, .. }) = ModelHosts::default().find(host, None) else {
        panic!("{host} is not metered");
    };
    let Endpoint::Metered(format) = provider.endpoint("POST", path) else {
        panic!("{path} is not metered");
    };
    Exchange::begin(format, path, encoding, body, prices, TODAY, true)
}

pub fn begin(url: &str, request: &Value) -> Exchange {
    begin_with(url, None, request.to_string().as_bytes(), Prices::built_in()).unwrap().0
}

/// The call, and what the client got.
pub fn pass<'a>(
    mut exchange: Exchange,
    chunks: impl IntoIterator<Item = &'a [u8]>,
    cut_short: Option<&str>,
) -> (Call, String) {
    exchange.respond(200, None);
    let mut passed = Vec::new();
    for chunk in chunks {
        passed.extend(exchange.feed(Bytes::copy_from_slice(chunk)));
    }
    passed.extend(exchange.flush());
    (exchange.finish(cut_short.map(Into::into)), String::from_utf8_lossy(&passed).into())
}

pub fn call(url: &str, request: &Value, response: &str) -> Call {
    pass(begin(url, request), [response.as_bytes()], None).0
}

pub fn events(events: &[Value]) -> String {
    let one = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(one).collect()
}

/// One answer in both its forms. Each says "Héllo" and then calls `run` with `{"cmd":"ls"}`.
pub struct Answer {
    pub whole: String,
    pub stream: String,
}

pub fn messages(model: &str, usage: &Value) -> Answer {
    let mut opening = usage.clone();
    opening["output_tokens"] = 1.into();
    opening
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["iterations", "server_tool_use"].contains(&&**key));
    let mut closing = usage.clone();
    let only_at_first = ["cache_creation", "service_tier", "speed", "inference_geo"];
    closing.as_object_mut().unwrap().retain(|key, _| !only_at_first.contains(&&**key));
    let tool = |input| json!({"type": "tool_use", "id": "c1", "name": "run", "input": input});
    let text = |text| json!({"type": "text", "text": text});
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    Answer {
        whole: json!({"type": "message", "model": model, "stop_reason": "tool_use", "usage": usage,
            "content": [text("Héllo"), tool(json!({"cmd": "ls"}))]})
        .to_string(),
        stream: events(&[
            json!({"type": "message_start", "message": {"model": model, "content": [], "usage": opening}}),
            json!({"type": "ping"}),
            start(0, text("")),
            delta(0, json!({"type": "text_delta", "text": "Hé"})),
            delta(0, json!({"type": "text_delta", "text": "llo"})),
            start(1, tool(json!({}))),
            delta(1, json!({"type": "input_json_delta", "partial_json": "{\"cmd\":"})),
            delta(1, json!({"type": "input_json_delta", "partial_json": "\"ls\"}"})),
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": closing}),
            json!({"type": "message_stop"}),
        ]),
    }
}

pub fn chat(model: &str, tier: &str, usage: &Value) -> Answer {
    let body = |choices, usage| json!({"model": model, "service_tier": tier, "choices": choices, "usage": usage});
    let chunk = |delta, reason: Option<&str>| {
        body(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), &Value::Null)
    };
    let tool = |arguments| json!([{"index": 0, "id": "c1", "function": {"name": "run", "arguments": arguments}}]);
    let message =
        json!({"role": "assistant", "content": "Héllo", "tool_calls": tool("{\"cmd\":\"ls\"}")});
    Answer {
        whole: body(json!([{"message": message, "finish_reason": "tool_calls"}]), usage)
            .to_string(),
        stream: events(&[
            chunk(json!({"role": "assistant", "content": "Hé"}), None),
            chunk(json!({"content": "llo"}), None),
            chunk(json!({"tool_calls": tool("{\"cmd\":")}), None),
            chunk(
                json!({"tool_calls": [{"index": 0, "function": {"arguments": "\"ls\"}"}}]}),
                None,
            ),
            chunk(json!({}), Some("tool_calls")),
            body(json!([]), usage),
        ]) + "data: [DONE]\n\n",
    }
}

pub fn responses(model: &str, usage: &Value) -> Answer {
    let text = json!({"type": "message", "content": [{"type": "output_text", "text": "Héllo"}]});
    let tool = json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "run", "arguments": "{\"cmd\":\"ls\"}"});
    let whole = json!({"model": model, "status": "completed", "service_tier": "default", "error": null,
        "output": [text, tool], "usage": usage});
    Answer {
        whole: whole.to_string(),
        stream: events(&[
            json!({"type": "response.created", "response": {"model": model, "service_tier": "auto", "usage": null}}),
            json!({"type": "response.output_text.delta", "delta": "Héllo"}),
            json!({"type": "response.output_item.done", "item": text}),
            json!({"type": "response.output_item.done", "item": tool}),
            json!({"type": "response.completed", "response": whole}),
        ]),
    }
}

pub fn gemini_chunks(usage: &Value) -> [Value; 3] {
    let running = json!({"promptTokenCount": usage["promptTokenCount"], "candidatesTokenCount": 1});
    let chunk = |part, reason: Option<&str>, usage| {
        json!({"modelVersion": "gemini-3.8-flash", "usageMetadata": usage,
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": reason}]})
    };
    let tool = json!({"functionCall": {"id": "c1", "name": "run", "args": {"cmd": "ls"}}});
    [
        chunk(json!({"text": "Hé"}), None, &running),
        chunk(json!({"text": "llo"}), None, &running),
        chunk(tool, Some("STOP"), usage),
    ]
}

pub fn gemini(usage: &Value) -> Answer {
    let chunks = gemini_chunks(usage);
    let mut whole = chunks[2].clone();
    let parts = whole["candidates"][0]["content"]["parts"].as_array_mut().unwrap();
    parts.insert(0, json!({"text": "Héllo"}));
    Answer { whole: format!("{whole:#}"), stream: events(&chunks).replace('\n', "\r\n") }
}

/// An answer from each endpoint.
pub fn samples() -> Vec<(&'static str, Answer)> {
    let openai = json!({"prompt_tokens": 900, "completion_tokens": 70, "total_tokens": 970});
    let others = json!({"input_tokens": 900, "output_tokens": 70});
    vec![
        (MESSAGES, messages("claude-sonnet-5-5", &others)),
        (CHAT, chat("gpt-5.5", "default", &openai)),
        (XAI, chat("grok-4.3", "default", &openai)),
        (OPENROUTER, chat("some/model", "default", &openai)),
        (RESPONSES, responses("gpt-6.2-sol", &others)),
        ("api.x.ai/v1/responses", responses("grok-4.3", &others)),
        (GEMINI, gemini(&json!({"promptTokenCount": 900, "candidatesTokenCount": 70}))),
    ]
}
