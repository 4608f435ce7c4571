//! Gemini's `generateContent`.

use serde_json::{Value, json};

use super::{Call, Rendered, data, pieces};

pub fn whole(call: &Call<'_>) -> Value {
    last(call, &call.reply.text)
}

/// Each chunk carries a running total. Without `alt=sse`, the chunks make one JSON array.
pub fn stream(call: &Call<'_>) -> Rendered {
    let mut texts: Vec<_> = pieces(&call.reply.text).collect();
    let end = last(call, texts.pop().unwrap_or_default());
    let early = texts.into_iter().zip(1..).map(|(text, count)| {
        chunk(call, &[json!({"text": text})], call.reply.usage.visible_output().min(count))
    });
    let chunks = early.chain([end]);
    if call.request.query.split('&').any(|pair| pair == "alt=sse") {
        Rendered::stream(chunks.map(|chunk| data(&chunk)).collect())
    } else {
        Rendered::json(200, &chunks.collect())
    }
}

fn last(call: &Call<'_>, text: &str) -> Value {
    let text = (!text.is_empty()).then(|| json!({"text": text}));
    let tools = call.reply.tools.iter();
    let tools = tools.map(|tool| json!({"functionCall": {"name": tool.name, "args": tool.input}}));
    let parts: Vec<_> = text.into_iter().chain(tools).collect();
    let mut chunk = chunk(call, &parts, call.reply.usage.visible_output());
    chunk["candidates"][0]["finishReason"] = "STOP".into();
    chunk
}

fn chunk(call: &Call<'_>, parts: &[Value], output: u64) -> Value {
    let usage = call.reply.usage;
    json!({
        "responseId": call.id("", 0),
        "modelVersion": call.model(),
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}],
        "usageMetadata": {
            "promptTokenCount": usage.prompt(),
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": output,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.prompt() + output + usage.reasoning,
        },
    })
}
