//! Google's `generateContent`. A stream's chunks have the shape of a whole response.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::room::Room;
use super::{Progress, Reader, Tally, count, items, take, take_items, tool_call, update};
use crate::{Tokens, ToolCall};

#[derive(Debug, Default)]
pub(super) struct Gemini {
    candidates: BTreeMap<u64, Candidate>,
}

#[derive(Debug, Default)]
struct Candidate {
    parts: Vec<Map<String, Value>>,
    finish_reason: Option<String>,
}

impl Reader for Gemini {
    fn read(&mut self, mut event: Value, tally: &mut Tally) {
        update(&mut tally.model, &event["modelVersion"]);
        let mut is_over = false;
        let mut searches = 0;
        for mut chunk in take_items(&mut event, "candidates") {
            is_over |= chunk["finishReason"].is_string();
            searches += items(&chunk["groundingMetadata"]["webSearchQueries"]).len() as u64;
            let index = count(&chunk["index"]);
            if self.candidates.contains_key(&index) || tally.room.admit_entry() {
                let candidate = self.candidates.entry(index).or_default();
                update(&mut candidate.finish_reason, &chunk["finishReason"]);
                for part in take_items(&mut take(&mut chunk, "content"), "parts") {
                    candidate.add(part, &mut tally.room);
                }
            }
        }
        tally.searches = tally.searches.max(searches);

        let usage = &event["usageMetadata"];
        if usage["promptTokenCount"].is_u64() {
            let of = |key: &str| count(&usage[key]);
            let cache_read = of("cachedContentTokenCount");
            let fresh = of("promptTokenCount").saturating_sub(cache_read);
            tally.tokens = Tokens {
                input: fresh.saturating_add(of("toolUsePromptTokenCount")),
                cache_read,
                output: of("candidatesTokenCount"),
                ..Tokens::default()
            };
            // Some versions count the thoughts among the candidates, which the total gives away.
            if tally.tokens.prompt().saturating_add(tally.tokens.output) != of("totalTokenCount") {
                tally.tokens.output = tally.tokens.output.saturating_add(of("thoughtsTokenCount"));
            }
            update(&mut tally.terms.service_tier, &usage["serviceTier"]);
            tally.progress = if is_over { Progress::Final } else { Progress::Running };
        }
    }

    fn finish(self: Box<Self>) -> (Value, Vec<ToolCall>) {
        let parts = self.candidates.values().flat_map(|candidate| &candidate.parts);
        let tool_calls = parts.filter_map(|part| {
            if let Some(code) = part.get("executableCode") {
                return Some(tool_call(&code["id"], "code_execution", code.clone(), true));
            }
            let call = part.get("functionCall")?;
            Some(tool_call(&call["id"], call["name"].as_str()?, call["args"].clone(), false))
        });
        let tool_calls = tool_calls.collect();
        let whole = |it: Candidate| json!({ "content": { "parts": it.parts }, "finishReason": it.finish_reason });
        let candidates: Vec<_> = self.candidates.into_values().map(whole).collect();
        (json!({ "candidates": candidates }), tool_calls)
    }
}

impl Candidate {
    /// Joins text to the text before it.
    fn add(&mut self, part: Value, room: &mut Room) {
        match self.parts.last_mut() {
            Some(last)
                if last.contains_key("text")
                    && part["text"].is_string()
                    && last.get("thought") == part.get("thought") =>
            {
                room.append_to(last, "text", &part["text"]);
            }
            _ => self.parts.extend(room.admit(part)),
        }
    }
}
