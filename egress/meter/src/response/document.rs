//! Gathers one JSON object as it arrives, in bounded memory.
//!
//! A guest can make a response huge, or nest it too deep to parse: OpenAI echoes the request's
//! tools just before the usage. Such an object is skimmed for the members that decide its cost.

use std::mem;

use serde_json::{Map, Value};

const MAX_DOCUMENT_BYTES: usize = 2 << 20;
const MAX_MEMBER_BYTES: usize = 256 << 10;
/// Longer than any key below.
const MAX_KEY_BYTES: usize = 16;

const WANTED: [&str; 7] =
    ["type", "model", "modelVersion", "service_tier", "usage", "usageMetadata", "error"];
/// Members of a stream's event in which the wanted ones are found too.
const ENVELOPES: [&str; 2] = ["response", "message"];

#[derive(Debug, Default)]
pub(super) struct Document {
    text: Vec<u8>,
    skim: Option<Box<Skim>>,
}

impl Document {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        if self.skim.is_none() && self.text.len() + bytes.len() <= MAX_DOCUMENT_BYTES {
            self.text.extend_from_slice(bytes);
        } else {
            let skim = self.skim.get_or_insert_default();
            skim.push(&mem::take(&mut self.text));
            skim.push(bytes);
        }
    }

    /// What has arrived, or null. It leaves the document empty.
    pub(super) fn take(&mut self) -> Value {
        if self.skim.is_none()
            && let Ok(value) = serde_json::from_slice(&self.text)
        {
            self.text.clear();
            return value;
        }
        let mut skim = self.skim.take().unwrap_or_default();
        skim.push(&mem::take(&mut self.text));
        if skim.found.is_empty() { Value::Null } else { skim.found.into() }
    }
}

/// Follows the nesting of JSON, a byte at a time.
#[derive(Debug, Default)]
pub(super) struct Nesting {
    pub(super) depth: u64,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    pub(super) fn step(&mut self, byte: u8) {
        match (self.in_string, byte) {
            (true, _) if self.escaped => self.escaped = false,
            (true, b'\\') => self.escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
struct Skim {
    nesting: Nesting,
    /// The start of the last string.
    key: Vec<u8>,
    envelope: Option<&'static str>,
    member: Option<Member>,
    found: Map<String, Value>,
}

#[derive(Debug)]
struct Member {
    key: &'static str,
    depth: u64,
    text: Vec<u8>,
}

impl Skim {
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let Nesting { depth, in_string, .. } = self.nesting;
            self.nesting.step(byte);
            match &mut self.member {
                Some(member) if !in_string && depth == member.depth && b",}".contains(&byte) => {
                    self.end_member();
                }
                Some(member) if member.text.len() < MAX_MEMBER_BYTES => member.text.push(byte),
                Some(_) => {}
                None if in_string && self.nesting.in_string && self.key.len() < MAX_KEY_BYTES => {
                    self.key.push(byte);
                }
                None if !in_string && byte == b'"' => self.key.clear(),
                None if !in_string && byte == b':' => self.start_member(depth),
                None => {}
            }
        }
    }

    fn start_member(&mut self, depth: u64) {
        let among =
            |keys: &[&'static str]| keys.iter().copied().find(|it| it.as_bytes() == self.key);
        if depth == 1 {
            self.envelope = among(&ENVELOPES);
        }
        if depth == 1 || depth == 2 && self.envelope.is_some() {
            self.member = among(&WANTED).map(|key| Member { key, depth, text: Vec::new() });
        }
    }

    fn end_member(&mut self) {
        let Some(member) = self.member.take() else { return };
        let Ok(value) = serde_json::from_slice(&member.text) else { return };
        let within = match self.envelope {
            Some(envelope) => {
                self.found.entry(envelope).or_insert(Map::new().into()).as_object_mut()
            }
            None => Some(&mut self.found),
        };
        if let Some(within) = within {
            within.insert(member.key.into(), value);
        }
    }
}
