//! OpenAI's Responses.

use serde_json::{Value, json};

use super::room::Room;
use super::{Progress, Reader, Tally, arguments, take, take_items, tool_call, update};
use crate::ToolCall;
use crate::endpoint::Api;

/// Calls that the client runs. The provider runs the other kinds.
const CLIENT_CALLS: [&str; 6] =
    ["function", "custom_tool", "shell", "local_shell", "apply_patch", "computer"];

#[derive(Debug)]
pub(super) struct Responses {
    api: Api,
    output: Vec<Value>,
    /// Whether items came one by one, so that the last event only repeats them.
    has_streamed_items: bool,
    /// The text of the item that is not done yet, for a stream that breaks off.
    unfinished: String,
    unfinished_room: Room,
    status: Option<String>,
}

impl Responses {
    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            output: Vec::new(),
            has_streamed_items: false,
            unfinished: String::new(),
            unfinished_room: Room::default(),
            status: None,
        }
    }

    fn add(&mut self, item: Value, tally: &mut Tally) {
        self.unfinished.clear();
        self.unfinished_room = Room::default();
        tally.searches += u64::from(item["type"] == "web_search_call");
        self.output.extend(tally.room.admit(item).map(Value::from));
    }

    fn read_last(&mut self, mut response: Value, tally: &mut Tally) {
        tally.note_service(&response);
        tally.note_error(&response["error"]);
        update(&mut self.status, &response["status"]);
        if response["usage"].is_object() {
            tally.note_usage(self.api, &response["usage"]);
            tally.progress = Progress::Final;
        }
        if !self.has_streamed_items {
            take_items(&mut response, "output").into_iter().for_each(|item| self.add(item, tally));
        }
    }
}

impl Reader for Responses {
    fn read(&mut self, mut event: Value, tally: &mut Tally) {
        match take(&mut event, "type").as_str() {
            None => self.read_last(event, tally),
            Some("response.completed" | "response.incomplete" | "response.failed") => {
                self.read_last(take(&mut event, "response"), tally);
            }
            Some("response.created") => update(&mut tally.model, &event["response"]["model"]),
            Some("response.output_item.done") => {
                self.has_streamed_items = true;
                self.add(take(&mut event, "item"), tally);
            }
            Some("error") => tally.note_error(&event),
            Some(_) => self.unfinished_room.append(&mut self.unfinished, &event["delta"]),
        }
        tally.unfinished_bytes = self.unfinished_room.offered();
    }

    fn finish(mut self: Box<Self>) -> (Value, Vec<ToolCall>) {
        let tool_calls = self.output.iter().filter_map(call).collect();
        if !self.unfinished.is_empty() {
            let content = [json!({ "type": "output_text", "text": self.unfinished })];
            self.output
                .push(json!({ "type": "message", "status": "incomplete", "content": content }));
        }
        (json!({ "output": self.output, "status": self.status }), tool_calls)
    }
}

fn call(item: &Value) -> Option<ToolCall> {
    let kind = item["type"].as_str()?.strip_suffix("_call")?;
    let given =
        ["arguments", "input", "action", "operation"].into_iter().find_map(|it| item.get(it));
    let given = given.map(|given| given.as_str().map_or_else(|| given.clone(), arguments));
    let by_provider = !CLIENT_CALLS.contains(&kind) && item["execution"] != "client";
    let id = item.get("call_id").unwrap_or(&item["id"]);
    Some(tool_call(
        id,
        item["name"].as_str().unwrap_or(kind),
        given.unwrap_or_default(),
        by_provider,
    ))
}
