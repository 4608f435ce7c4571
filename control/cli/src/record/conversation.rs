//! Lays out one call's prompt and reply, whichever provider's format they are in.

use std::io::{self, Write};

use caged_api::Conversation;
use serde_json::Value;

use crate::text;

/// The members in which one format or another keeps what was said.
const WITHIN: [&str; 11] = [
    "choices",
    "candidates",
    "message",
    "thinking",
    "summary",
    "content",
    "parts",
    "text",
    "output",
    "tool_calls",
    "function",
];

pub fn write(out: &mut impl Write, conversation: &Conversation) -> io::Result<()> {
    for (kind, piece) in conversation.prompt.iter().filter_map(Value::as_object).flatten() {
        let heading = ["role", "type"].iter().find_map(|key| piece[key].as_str());
        let heading = heading.filter(|_| kind == "message").unwrap_or(kind);
        let text = match kind.as_str() {
            "settings" => piece.to_string(),
            "tools" => tool_names(piece).join(", "),
            _ => said(piece).join("\n"),
        };
        section(out, heading, &text)?;
    }
    section(out, "reply", &said(&conversation.reply).join("\n"))
}

/// The margin keeps what was said from passing for a heading.
fn section(out: &mut impl Write, heading: &str, text: &str) -> io::Result<()> {
    text::write_line(out, heading)?;
    text.lines()
        .try_for_each(|line| text::write_line(out, &format!("  | {}", line.replace('\t', "    "))))
}

fn said(value: &Value) -> Vec<String> {
    let members = match value {
        Value::Null => return Vec::new(),
        Value::String(text) => return vec![text.clone()],
        Value::Array(items) => return items.iter().flat_map(said).collect(),
        Value::Object(members) => members,
        _ => return vec![value.to_string()],
    };
    let call = members.get("functionCall").unwrap_or(value);
    let arguments = ["input", "arguments", "args"].iter().find_map(|key| call.get(key));
    if let (Some(name), Some(arguments)) = (call["name"].as_str(), arguments) {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        return vec![format!("-> {name} {arguments}")];
    }
    let parts: Vec<_> = WITHIN.iter().filter_map(|&key| members.get(key)).collect();
    if parts.is_empty() {
        // Such as a picture.
        return vec![format!("{:.200}", value.to_string())];
    }
    parts.into_iter().flat_map(said).collect()
}

fn tool_names(tools: &Value) -> Vec<&str> {
    if let Value::Array(tools) = tools {
        return tools.iter().flat_map(tool_names).collect();
    }
    match ["function", "functionDeclarations"].iter().find_map(|key| tools.get(key)) {
        Some(inner) => tool_names(inner),
        None => vec![tools["name"].as_str().or(tools["type"].as_str()).unwrap_or("?")],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_providers_reply_reads_alike() {
        let (input, text) = (json!({"a": 1}), r#"{"a":1}"#);
        for reply in [
            json!({"content": [{"text": "Hi"}, {"name": "run", "input": input}]}),
            json!({"choices": [{"message": {"content": "Hi", "tool_calls": [{"function": {"name": "run", "arguments": text}}]}}]}),
            json!({"output": [{"content": [{"text": "Hi"}]}, {"name": "run", "arguments": text}]}),
            json!({"candidates": [{"content": {"parts": [{"text": "Hi"}, {"functionCall": {"name": "run", "args": input}}]}}]}),
        ] {
            assert_eq!(said(&reply), ["Hi", r#"-> run {"a":1}"#], "{reply}");
        }
    }
}
