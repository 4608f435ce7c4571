//! Bounds what is kept of a reply.

use serde_json::{Map, Value};

use crate::json;

const MAX_REPLY_BYTES: usize = 2 << 20;
/// What a value takes in memory, beside its text.
const VALUE_BYTES: usize = size_of::<Value>();

/// The space left for a reply.
#[derive(Debug, Default)]
pub(super) struct Room {
    used: usize,
    offered: u64,
}

impl Room {
    /// The bytes of text that it was asked to hold.
    pub(super) fn offered(&self) -> u64 {
        self.offered
    }

    /// Adds as much of `more` to `text` as fits.
    pub(super) fn append(&mut self, text: &mut String, more: &Value) {
        let Some(more) = more.as_str() else { return };
        self.offered += more.len() as u64;
        let kept = json::clip(more, MAX_REPLY_BYTES - self.used);
        // Once something is cut, nothing may follow it.
        self.used = MAX_REPLY_BYTES.min(self.used + more.len());
        text.push_str(kept);
    }

    /// The same, for the string under `key`.
    pub(super) fn append_to(&mut self, object: &mut Map<String, Value>, key: &str, more: &Value) {
        if more.is_string()
            && let Value::String(text) = object.entry(key).or_insert_with(|| "".into())
        {
            self.append(text, more);
        }
    }

    /// `value`, if it is an object that fits.
    pub(super) fn admit(&mut self, value: Value) -> Option<Map<String, Value>> {
        let (text, all) = size(&value);
        self.offered += text as u64;
        let Value::Object(object) = value else { return None };
        self.reserve(all).then_some(object)
    }

    /// Whether there is space for one more entry in a list.
    pub(super) fn admit_entry(&mut self) -> bool {
        self.reserve(1024)
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        let fits = bytes <= MAX_REPLY_BYTES - self.used;
        self.used += if fits { bytes } else { 0 };
        fits
    }
}

/// The bytes of its strings, and of all of it. The parser has bounded its depth.
fn size(value: &Value) -> (usize, usize) {
    let add = |sum: (usize, usize), (key, value): (&str, &Value)| {
        let (text, all) = size(value);
        (sum.0 + text, sum.1 + key.len() + all)
    };
    let empty = (0, VALUE_BYTES);
    match value {
        Value::String(text) => (text.len(), VALUE_BYTES + text.len()),
        Value::Array(items) => items.iter().map(|item| ("", item)).fold(empty, add),
        Value::Object(members) => members.iter().map(|(key, it)| (&**key, it)).fold(empty, add),
        _ => empty,
    }
}
