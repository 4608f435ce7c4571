//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Call, named, pieces, with};

pub fn whole(call: &Call<'_>) -> Value {
    let usage = call.reply.usage;
    json!({
        "id": call.id("msg_", 0),
        "type": "message",
        "role": "assistant",
        "model": call.model(),
        "content": blocks(call),
        "stop_reason": stop_reason(call),
        "stop_sequence": null,
        "usage": with(counts(call), json!({
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write,
                "ephemeral_1h_input_tokens": usage.cache_write_long,
            },
            "service_tier": "standard",
        })),
    })
}

pub fn stream(call: &Call<'_>) -> Vec<String> {
    let mut message = with(whole(call), json!({"content": [], "stop_reason": null}));
    message["usage"]["output_tokens"] = call.reply.usage.output.min(1).into();
    let mut events =
        vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    for (index, block) in blocks(call).into_iter().enumerate() {
        let (content, empty, kind, field) = match block["text"].as_str() {
            Some(text) => (text.to_owned(), json!({"text": ""}), "text_delta", "text"),
            None => (
                block["input"].to_string(),
                json!({"input": {}}),
                "input_json_delta",
                "partial_json",
            ),
        };
        let block = with(block, empty);
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(pieces(&content).map(|piece| {
            let delta = json!({"type": kind, field: piece});
            json!({"type": "content_block_delta", "index": index, "delta": delta})
        }));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": stop_reason(call), "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": counts(call)}));
    events.push(json!({"type": "message_stop"}));
    events.iter().map(named).collect()
}

fn blocks(call: &Call<'_>) -> Vec<Value> {
    let text = &call.reply.text;
    let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    let tools = call.reply.tools.iter().enumerate().map(|(index, tool)| {
        let id = call.id("toolu_", index);
        json!({"type": "tool_use", "id": id, "name": tool.name, "input": tool.input})
    });
    text.into_iter().chain(tools).collect()
}

fn stop_reason(call: &Call<'_>) -> &'static str {
    if call.reply.tools.is_empty() { "end_turn" } else { "tool_use" }
}

fn counts(call: &Call<'_>) -> Value {
    let usage = call.reply.usage;
    json!({
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.written(),
        "output_tokens": usage.output,
    })
}
