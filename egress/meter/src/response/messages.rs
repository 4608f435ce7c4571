//! Anthropic's Messages.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    Progress, Reader, Tally, arguments, count, items, take, take_items, tool_call, update,
};
use crate::{Tokens, ToolCall, json};

#[derive(Debug, Default)]
pub(super) struct Messages {
    blocks: BTreeMap<u64, Block>,
    stop_reason: Option<String>,
}

#[derive(Debug)]
struct Block {
    fields: Map<String, Value>,
    /// A tool's input, which a stream sends as pieces of text.
    input: String,
}

impl Reader for Messages {
    fn read(&mut self, mut event: Value, tally: &mut Tally) {
        let index = count(&event["index"]);
        match take(&mut event, "type").as_str() {
            Some("message_start") => self.read_message(take(&mut event, "message"), tally),
            Some("content_block_start") => {
                self.add(index, take(&mut event, "content_block"), tally)
            }
            Some("content_block_delta") => {
                let Some(block) = self.blocks.get_mut(&index) else { return };
                for key in ["text", "thinking", "signature", "content"] {
                    tally.room.append_to(&mut block.fields, key, &event["delta"][key]);
                }
                tally.room.append(&mut block.input, &event["delta"]["partial_json"]);
            }
            Some("message_delta") => {
                update(&mut self.stop_reason, &event["delta"]["stop_reason"]);
                if event["usage"].is_object() {
                    note_usage(&event["usage"], tally);
                    tally.progress = Progress::Final;
                }
            }
            Some("message") | None => {
                if event["usage"].is_object() {
                    tally.progress = Progress::Final;
                }
                self.read_message(event, tally);
            }
            Some(_) => {}
        }
    }

    fn finish(self: Box<Self>) -> (Value, Vec<ToolCall>) {
        let whole = |Block { mut fields, input }| {
            if !input.is_empty() {
                fields.insert("input".into(), arguments(&input));
            }
            Value::from(fields)
        };
        let content: Vec<_> = self.blocks.into_values().map(whole).collect();
        let tool_calls = content.iter().filter_map(|block| {
            let runner = block["type"].as_str()?.strip_suffix("tool_use")?;
            let name = block["name"].as_str()?;
            Some(tool_call(&block["id"], name, block["input"].clone(), !runner.is_empty()))
        });
        let tool_calls = tool_calls.collect();
        (json!({ "content": content, "stop_reason": self.stop_reason }), tool_calls)
    }
}

impl Messages {
    fn read_message(&mut self, mut message: Value, tally: &mut Tally) {
        update(&mut tally.model, &message["model"]);
        update(&mut self.stop_reason, &message["stop_reason"]);
        note_usage(&message["usage"], tally);
        for (index, block) in (0..).zip(take_items(&mut message, "content")) {
            self.add(index, block, tally);
        }
    }

    fn add(&mut self, index: u64, block: Value, tally: &mut Tally) {
        if let Some(fields) = tally.room.admit(block) {
            self.blocks.insert(index, Block { fields, input: String::new() });
        }
    }
}

/// Counts are running totals: those that are present replace those before.
fn note_usage(usage: &Value, tally: &mut Tally) {
    tally.tokens = updated(tally.tokens, usage);
    update(&mut tally.terms.service_tier, &usage["service_tier"]);
    update(&mut tally.terms.speed, &usage["speed"]);
    update(&mut tally.terms.region, &usage["inference_geo"]);
    let searches = usage["server_tool_use"]["web_search_requests"].as_u64();
    tally.searches = searches.unwrap_or(tally.searches);
    if usage["iterations"].is_array() {
        // The other kinds of iteration are in the counts already.
        let is_extra = |it: &&Value| it["type"] == "compaction" || it["type"] == "advisor_message";
        let extra =
            |it: &Value| (it["model"].as_str().map(json::name), updated(Tokens::default(), it));
        tally.extras = items(&usage["iterations"]).iter().filter(is_extra).map(extra).collect();
    }
}

fn updated(before: Tokens, usage: &Value) -> Tokens {
    let or = |value: &Value, before: u64| value.as_u64().unwrap_or(before);
    let split = &usage["cache_creation"];
    let long = or(&split["ephemeral_1h_input_tokens"], before.cache_write_long);
    let short = or(&split["ephemeral_5m_input_tokens"], before.cache_write);
    let written = usage["cache_creation_input_tokens"].as_u64();
    Tokens {
        input: or(&usage["input_tokens"], before.input),
        cache_read: or(&usage["cache_read_input_tokens"], before.cache_read),
        cache_write: written.map_or(short, |written| written.saturating_sub(long)),
        cache_write_long: long,
        output: or(&usage["output_tokens"], before.output),
    }
}
