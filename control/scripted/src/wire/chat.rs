//! OpenAI Chat Completions, with the habits of xAI and OpenRouter under their host names.

use serde_json::{Value, json};

use super::{CREATED, Call, data, pieces, with};

pub fn whole(call: &Call<'_>) -> Value {
    let text = Some(&call.reply.text).filter(|text| !text.is_empty());
    let mut message = json!({"role": "assistant", "content": text});
    if !call.reply.tools.is_empty() {
        message["tool_calls"] = tool_calls(call).collect();
    }
    let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason(call)});
    with(envelope(call, "chat.completion"), json!({"choices": [choice], "usage": usage(call)}))
}

pub fn stream(call: &Call<'_>) -> Vec<String> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(pieces(&call.reply.text).map(|piece| json!({"content": piece})));
    for (index, mut tool) in tool_calls(call).enumerate() {
        let arguments = std::mem::replace(&mut tool["function"]["arguments"], "".into());
        deltas.push(json!({"tool_calls": [with(tool, json!({"index": index}))]}));
        deltas.extend(pieces(arguments.as_str().unwrap_or_default()).map(
            |piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}),
        ));
    }
    let choices = deltas.iter().map(|delta| json!({"delta": delta, "finish_reason": null}));
    let choices = choices.chain([json!({"delta": {}, "finish_reason": finish_reason(call)})]);
    let mut chunks: Vec<_> =
        choices.map(|choice| json!({"choices": [with(choice, json!({"index": 0}))]})).collect();

    let mut envelope = envelope(call, "chat.completion.chunk");
    let is_asked = call.request.body["stream_options"]["include_usage"] == true;
    if is_asked || call.request.host == "openrouter.ai" {
        envelope["usage"] = Value::Null;
        chunks.push(json!({"choices": [], "usage": usage(call)}));
    }
    let events = chunks.into_iter().map(|chunk| data(&with(envelope.clone(), chunk)));
    events.chain(["data: [DONE]\n\n".to_owned()]).collect()
}

fn envelope(call: &Call<'_>, object: &str) -> Value {
    let id = call.id("chatcmpl-", 0);
    json!({"id": id, "object": object, "created": CREATED, "model": call.model()})
}

fn tool_calls(call: &Call<'_>) -> impl Iterator<Item = Value> {
    call.reply.tools.iter().enumerate().map(|(index, tool)| {
        let function = json!({"name": tool.name, "arguments": tool.input.to_string()});
        json!({"id": call.id("call_", index), "type": "function", "function": function})
    })
}

fn finish_reason(call: &Call<'_>) -> &'static str {
    if call.reply.tools.is_empty() { "stop" } else { "tool_calls" }
}

fn usage(call: &Call<'_>) -> Value {
    let usage = call.reply.usage;
    let is_xai = call.request.host == "api.x.ai";
    json!({
        "prompt_tokens": usage.prompt(),
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.written(),
        },
        "completion_tokens": if is_xai { usage.visible_output() } else { usage.output },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.total(),
    })
}
