//! OpenAI's Chat Completions, which most others speak too. Embeddings have the same usage.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::room::Room;
use super::{Progress, Reader, Tally, arguments, items, tool_call, update};
use crate::ToolCall;
use crate::endpoint::Api;

#[derive(Debug)]
pub(super) struct Chat {
    api: Api,
    choices: BTreeMap<u64, Choice>,
}

#[derive(Debug, Default)]
struct Choice {
    texts: Map<String, Value>,
    tools: BTreeMap<u64, Tool>,
    finish_reason: Option<String>,
}

#[derive(Debug, Default)]
struct Tool {
    id: Option<String>,
    name: Option<String>,
    arguments: String,
}

impl Chat {
    pub(super) fn new(api: Api) -> Self {
        Self { api, choices: BTreeMap::new() }
    }
}

impl Reader for Chat {
    fn read(&mut self, event: Value, tally: &mut Tally) {
        tally.note_service(&event);
        for (position, part) in (0..).zip(items(&event["choices"])) {
            if let Some(choice) = entry(&mut self.choices, part, position, &mut tally.room) {
                choice.read(part, &mut tally.room);
            }
        }
        if event["usage"].is_object() {
            tally.note_usage(self.api, &event["usage"]);
            // Some servers put a running total in every chunk.
            let is_over = items(&event["choices"]).iter().all(|it| it["finish_reason"].is_string());
            tally.progress = if is_over { Progress::Final } else { Progress::Running };
        }
    }

    fn finish(self: Box<Self>) -> (Value, Vec<ToolCall>) {
        let mut tool_calls = Vec::new();
        let mut choices = Vec::new();
        for Choice { texts: mut message, tools, finish_reason } in self.choices.into_values() {
            let mut listed = Vec::new();
            for Tool { id, name, arguments: text } in tools.into_values() {
                let (id, name) = (Value::from(id), name.unwrap_or_default());
                tool_calls.push(tool_call(&id, &name, arguments(&text), false));
                listed.push(json!({ "id": id, "function": { "name": name, "arguments": text } }));
            }
            message.retain(|_, text| text != "");
            if !listed.is_empty() {
                message.insert("tool_calls".into(), listed.into());
            }
            choices.push(json!({ "message": message, "finish_reason": finish_reason }));
        }
        (json!({ "choices": choices }), tool_calls)
    }
}

impl Choice {
    fn read(&mut self, choice: &Value, room: &mut Room) {
        update(&mut self.finish_reason, &choice["finish_reason"]);
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        for key in ["content", "refusal", "reasoning", "reasoning_content"] {
            room.append_to(&mut self.texts, key, &message[key]);
        }
        for (position, call) in (0..).zip(items(&message["tool_calls"])) {
            let Some(tool) = entry(&mut self.tools, call, position, room) else { continue };
            let function = call.get("function").unwrap_or(&call["custom"]);
            update(&mut tool.id, &call["id"]);
            update(&mut tool.name, &function["name"]);
            room.append(
                &mut tool.arguments,
                function.get("arguments").unwrap_or(&function["input"]),
            );
        }
    }
}

/// The entry that `part` adds to, if there is room for it.
fn entry<'a, T: Default>(
    entries: &'a mut BTreeMap<u64, T>,
    part: &Value,
    position: u64,
    room: &mut Room,
) -> Option<&'a mut T> {
    let index = part["index"].as_u64().unwrap_or(position);
    (entries.contains_key(&index) || room.admit_entry()).then(|| entries.entry(index).or_default())
}
