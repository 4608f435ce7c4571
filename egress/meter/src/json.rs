//! Reads JSON without building a tree of it, which can take many times the text's size.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

const MAX_MEMBERS: usize = 256;
const MAX_ITEMS: usize = 10_000;
/// For models, tools, tiers and ids.
const MAX_NAME_BYTES: usize = 200;

/// The start of `text`, if it is too long for a name.
pub(crate) fn name(text: &str) -> String {
    clip(text, MAX_NAME_BYTES).into()
}

pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(bytes)).unwrap_or_default()
}

/// An object's members in their order, each still as text.
#[derive(Default)]
pub(crate) struct Object<'a>(pub(crate) Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    /// `None` also if a key comes twice, since parsers differ on which one counts. Go's ignores case.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let members = parser.deserialize_map(Members).ok()?;
        parser.end().ok()?;
        let mut seen = HashSet::new();
        members.iter().all(|(key, _)| seen.insert(key.to_uppercase())).then_some(Self(members))
    }

    /// The member, unless it is null.
    pub(crate) fn get(&self, key: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(name, _)| name == key)?;
        Some(value.get()).filter(|value| *value != "null")
    }

    /// The member as a [`name`], if it is a string.
    pub(crate) fn name(&self, key: &str) -> Option<String> {
        string(self.get(key)?).map(|text| name(&text))
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = map.next_entry()? {
            if members.len() == MAX_MEMBERS {
                return Err(A::Error::custom("too many members"));
            }
            members.push(member);
        }
        Ok(members)
    }
}

/// An array's items, each still as text. `None` if it is something else, or far too long.
pub(crate) fn items(text: &str) -> Option<Vec<&str>> {
    serde_json::Deserializer::from_str(text).deserialize_seq(Items).ok()
}

struct Items;

impl<'a> Visitor<'a> for Items {
    type Value = Vec<&'a str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element::<&RawValue>()? {
            if items.len() == MAX_ITEMS {
                return Err(A::Error::custom("too many items"));
            }
            items.push(item.get());
        }
        Ok(items)
    }
}

/// What a string says, given it with its quotes.
pub(crate) fn string(text: &str) -> Option<Cow<'_, str>> {
    let inner = text.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(text).ok() } else { Some(inner.into()) }
}

/// The strings, other scalars and punctuation of valid JSON, without the space between them.
pub(crate) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    const PUNCTUATION: &[u8] = b"{}[]:,";
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let bytes = text.as_bytes();
        let length = match bytes.first()? {
            b'"' => string_length(bytes)?,
            byte if PUNCTUATION.contains(byte) => 1,
            _ => {
                let ends = |byte: &u8| PUNCTUATION.contains(byte) || byte.is_ascii_whitespace();
                bytes.iter().position(ends).unwrap_or(bytes.len())
            }
        };
        let (token, rest) = text.split_at_checked(length)?;
        text = rest;
        Some(token)
    })
}

fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes.get(at) == Some(&b'"') {
            return Some(at + 1);
        }
        at += 2;
    }
}
