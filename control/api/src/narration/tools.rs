//! Calls to tools, and what they do on a screen.

use serde_json::Value;

use super::{string, took};
use crate::Event;

/// Of a tool's arguments, which may hold a whole file.
const MAX_ARGUMENT_CHARS: usize = 160;

/// What a model asked its agent for.
pub(super) fn asked(data: &Value) -> String {
    let runner = if data["by_provider"] == true { ", run by the provider" } else { "" };
    format!("{}  [asked in #{}{runner}]", call(data), data["llm_call"])
}

/// A call that came to the gate.
pub(super) fn used(event: &Event) -> String {
    let (data, approval) = (&event.data, &event.data["approval"]);
    let (outcome, rule) = (string(&data["outcome"]), string(&data["rule"]));
    let why = approval["reason"].as_str().map(|reason| format!(": {reason}")).unwrap_or_default();
    let ruling = match (string(&approval["state"]), approval["by"].as_str()) {
        ("pending", _) => Some(format!("as {}, for {rule}", string(&approval["id"]))),
        (state, Some(who)) => Some(format!("{state} by {who}{why}")),
        ("", _) => (data["verdict"] == "deny").then(|| format!("by {rule}")),
        (state, _) => Some(format!("its approval {state}")),
    };
    let notes: Vec<_> =
        [Some(outcome.to_owned()), ruling, took(event)].into_iter().flatten().collect();
    format!("{}  [{}]", call(data), notes.join(", "))
}

pub(super) fn screen(data: &Value) -> String {
    let fields = data.as_object().into_iter().flatten();
    let details = fields.filter(|(name, _)| !matches!(name.as_str(), "action" | "blob"));
    let details: String = details.map(|(name, value)| format!(" {name}={value}")).collect();
    format!("{}{}", string(&data["action"]), shortened(details))
}

fn call(data: &Value) -> String {
    let arguments = Some(&data["arguments"]).filter(|it| !it.is_null());
    let arguments = arguments.map(|it| format!(" {it}")).unwrap_or_default();
    format!("{}{}", string(&data["tool"]), shortened(arguments))
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_ARGUMENT_CHARS) {
        text.replace_range(end.., " ...");
    }
    text
}
