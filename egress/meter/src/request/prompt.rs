//! Splits a request into pieces that repeat byte for byte from turn to turn.

use serde_json::{Value, json};

use crate::json::{self, Object};

/// Clients move these to the newest message on each turn.
const MARKERS: [&str; 2] = ["\"cache_control\"", "\"prompt_cache_breakpoint\""];

/// Well within the 128 that `serde_json` reads, wherever the piece is put.
const MAX_DEPTH: usize = 100;

const SYSTEM: [&str; 4] = ["system", "instructions", "systemInstruction", "system_instruction"];
const MESSAGES: [&str; 3] = ["messages", "input", "contents"];

/// `{"settings":…}`, `{"tools":…}`, then a `{"system":…}` for each block and a `{"message":…}` for
/// each message.
pub(super) fn pieces(fields: &Object<'_>) -> Vec<String> {
    let mut settings = Vec::new();
    let [mut tools, mut system, mut messages] = [const { Vec::new() }; 3];
    for (key, value) in &fields.0 {
        let (key, value) = (key.as_str(), value.get());
        let each = || json::items(value).unwrap_or_else(|| vec![value]).into_iter();
        if value == "null" {
            continue;
        } else if key == "tools" {
            tools.push(piece("tools", value));
        } else if SYSTEM.contains(&key) {
            system.extend(each().map(|block| piece("system", block)));
        } else if MESSAGES.contains(&key) {
            messages.extend(each().map(|message| piece("message", message)));
        } else {
            settings.push(format!("{}:{value}", Value::from(key)));
        }
    }
    let settings = piece("settings", &format!("{{{}}}", settings.join(",")));
    [settings].into_iter().chain(tools).chain(system).chain(messages).collect()
}

/// `{"kind":value}`, without spaces or markers. What could not be read back is kept as text.
fn piece(kind: &str, value: &str) -> String {
    if !is_readable(value) {
        return json!({ kind: value }).to_string();
    }
    let mut text = format!("{{\"{kind}\":");
    let mut tokens = json::tokens(value).peekable();
    while let Some(token) = tokens.next() {
        if !MARKERS.contains(&token) || tokens.next_if_eq(&":").is_none() {
            text.push_str(token);
            continue;
        }
        skip_value(&mut tokens);
        // One of the commas around the member goes with it.
        if tokens.next_if_eq(&",").is_none() && text.ends_with(',') {
            text.pop();
        }
    }
    text.push('}');
    text
}

/// JSON's grammar also allows any depth, half a surrogate pair, and numbers that no float holds.
fn is_readable(value: &str) -> bool {
    let mut depth = 0usize;
    json::tokens(value).all(|token| {
        match token {
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            ":" | "," => {}
            _ if token.starts_with('"') && !token.contains("\\u") => {}
            _ => return token.parse::<Value>().is_ok(),
        }
        depth <= MAX_DEPTH
    })
}

fn skip_value<'a>(tokens: &mut impl Iterator<Item = &'a str>) {
    let mut depth = 0usize;
    for token in tokens {
        match token {
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 {
            return;
        }
    }
}
