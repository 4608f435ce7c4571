//! Keeps a sandbox's secrets out of its record, should a person type or copy one in.

use std::borrow::Cow;

use memchr::memmem;
use serde_json::Value;

/// A shorter value is too likely to be part of ordinary text.
const MIN_LEN: usize = 8;

#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, value: &str) {
        if value.len() >= MIN_LEN && !self.0.iter().any(|known| known == value) {
            self.0.push(value.to_owned());
        }
    }

    /// The length stays, since a terminal's timing counts on it.
    pub fn bytes<'a>(&self, mut data: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        for value in &self.0 {
            for start in memmem::find_iter(&data, value).collect::<Vec<_>>() {
                data.to_mut()[start..start + value.len()].fill(b'*');
            }
        }
        data
    }

    pub fn json(&self, json: String) -> String {
        let may_hold =
            |value: &String| value.contains(['"', '\\']) || json.contains(value.as_str());
        let parsed = self.0.iter().any(may_hold).then(|| serde_json::from_str(&json).ok());
        parsed.flatten().map_or(json, |data| self.value(data).to_string())
    }

    /// Only in strings, so that no value can pass for JSON's own punctuation or numbers.
    fn value(&self, data: Value) -> Value {
        match data {
            Value::String(text) => {
                String::from_utf8_lossy(&self.bytes(text.as_bytes().into())).into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, item)| (name, self.value(item))).collect()
            }
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_masked_in_strings_and_nowhere_else() {
        let mut redactor = Redactor::default();
        ["12345678", "a \"quoted\" one", "short"].iter().for_each(|value| redactor.add(value));
        let json = r#"{"argv":["x12345678","a \"quoted\" one","short"],"pid":12345678}"#;
        let masked = r#"{"argv":["x********","**************","short"],"pid":12345678}"#;
        assert_eq!(redactor.json(json.into()), masked);
    }
}
