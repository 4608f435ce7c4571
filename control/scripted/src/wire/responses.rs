//! OpenAI Responses.

use serde_json::{Value, json};

use super::{CREATED, Call, named, pieces, with};

pub fn whole(call: &Call<'_>) -> Value {
    let usage = call.reply.usage;
    json!({
        "id": call.id("resp_", 0),
        "object": "response",
        "created_at": CREATED,
        "status": "completed",
        "model": call.model(),
        "service_tier": "default",
        "output": items(call),
        "usage": {
            "input_tokens": usage.prompt(),
            "input_tokens_details": {
                "cached_tokens": usage.cache_read,
                "cache_write_tokens": usage.written(),
                "cache_write_tokens_details": {
                    "ttl_30m_tokens": usage.cache_write,
                    "ttl_12h_tokens": usage.cache_write_long,
                },
            },
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total(),
        },
    })
}

pub fn stream(call: &Call<'_>) -> Vec<String> {
    let begun = with(whole(call), json!({"status": "in_progress", "output": [], "usage": null}));
    let mut events = vec![json!({"type": "response.created", "response": begun})];
    for (index, item) in items(call).iter().enumerate() {
        let place = |event| with(event, json!({"output_index": index}));
        events.extend(item_events(item).into_iter().map(place));
    }
    events.push(json!({"type": "response.completed", "response": whole(call)}));
    let numbered = |(number, event)| named(&with(event, json!({"sequence_number": number})));
    events.into_iter().enumerate().map(numbered).collect()
}

fn items(call: &Call<'_>) -> Vec<Value> {
    let text = &call.reply.text;
    let message = (!text.is_empty()).then(|| {
        let content = [json!({"type": "output_text", "text": text, "annotations": []})];
        json!({"type": "message", "id": call.id("msg_", 0), "role": "assistant", "content": content})
    });
    let tools = call.reply.tools.iter().enumerate().map(|(index, tool)| {
        let item = match &tool.input {
            Value::String(input) => json!({"type": "custom_tool_call", "input": input}),
            input => json!({"type": "function_call", "arguments": input.to_string()}),
        };
        let (id, call_id) = (call.id("fc_", index), call.id("call_", index));
        with(item, json!({"id": id, "call_id": call_id, "name": tool.name}))
    });
    message
        .into_iter()
        .chain(tools)
        .map(|item| with(item, json!({"status": "completed"})))
        .collect()
}

/// The item is announced empty, filled in piece by piece, and then sent whole.
fn item_events(item: &Value) -> Vec<Value> {
    let (empty, filling) = match item["type"].as_str() {
        Some("message") => (json!({"content": []}), part_events(&item["content"][0])),
        Some("custom_tool_call") => {
            (json!({"input": ""}), field_events("custom_tool_call_input", item, "input"))
        }
        _ => (json!({"arguments": ""}), field_events("function_call_arguments", item, "arguments")),
    };
    let begun = with(with(item.clone(), empty), json!({"status": "in_progress"}));
    let mut events = vec![json!({"type": "response.output_item.added", "item": begun})];
    events.extend(filling.into_iter().map(|event| with(event, json!({"item_id": item["id"]}))));
    events.push(json!({"type": "response.output_item.done", "item": item}));
    events
}

fn part_events(part: &Value) -> Vec<Value> {
    let begun = with(part.clone(), json!({"text": ""}));
    let mut events = vec![json!({"type": "response.content_part.added", "part": begun})];
    events.extend(field_events("output_text", part, "text"));
    events.push(json!({"type": "response.content_part.done", "part": part}));
    events.into_iter().map(|event| with(event, json!({"content_index": 0}))).collect()
}

fn field_events(name: &str, holder: &Value, field: &str) -> Vec<Value> {
    let text = holder[field].as_str().unwrap_or_default();
    let delta = |piece| json!({"type": format!("response.{name}.delta"), "delta": piece});
    let done = json!({"type": format!("response.{name}.done"), field: text});
    pieces(text).map(delta).chain([done]).collect()
}
