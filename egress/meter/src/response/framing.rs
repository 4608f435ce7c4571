//! Finds the JSON objects in a response: a whole body, the items of an array, or server-sent events.

use serde_json::Value;

use super::document::{Document, Nesting};

const DATA: &[u8] = b"data:";

#[derive(Debug, Default)]
pub(crate) struct Framing {
    kind: Kind,
    document: Document,
}

#[derive(Debug, Default)]
enum Kind {
    /// Servers mislabel their bodies, so the first byte decides.
    #[default]
    Unknown,
    Json(Nesting),
    Events(Line),
}

/// Where in a line of an event stream the last byte was.
#[derive(Clone, Copy, Debug)]
enum Line {
    /// After this much of `data:`.
    Start(usize),
    Data,
    Other,
}

impl Framing {
    pub(crate) fn is_events(&self) -> bool {
        matches!(self.kind, Kind::Events(_))
    }

    /// Takes from `bytes` up to the end of the next object or event, and returns that, as null if
    /// it holds no JSON. `None` when all is taken.
    pub(crate) fn next(&mut self, bytes: &mut &[u8]) -> Option<Value> {
        let has_ended = match &mut self.kind {
            Kind::Json(nesting) => take_object(nesting, bytes, &mut self.document),
            Kind::Events(line) => take_event(line, bytes, &mut self.document),
            Kind::Unknown => {
                *bytes = bytes.trim_ascii_start();
                self.kind = match bytes.first()? {
                    b'{' | b'[' => Kind::Json(Nesting::default()),
                    _ => Kind::Events(Line::Start(0)),
                };
                return self.next(bytes);
            }
        };
        has_ended.then(|| self.document.take())
    }

    /// What can be read of an unfinished last one.
    pub(crate) fn rest(&mut self) -> Value {
        self.document.take()
    }
}

fn take_object(nesting: &mut Nesting, bytes: &mut &[u8], document: &mut Document) -> bool {
    if nesting.depth == 0 {
        *bytes = memchr::memchr(b'{', bytes).and_then(|start| bytes.get(start..)).unwrap_or(&[]);
    }
    let end = bytes.iter().position(|&byte| {
        nesting.step(byte);
        nesting.depth == 0
    });
    document.push(bytes.split_off(..end.map_or(bytes.len(), |end| end + 1)).unwrap_or_default());
    end.is_some()
}

fn take_event(line: &mut Line, bytes: &mut &[u8], document: &mut Document) -> bool {
    while !bytes.is_empty() {
        if let Line::Start(matched) = *line {
            *line = match bytes.split_off_first() {
                Some(b'\n') if matched == 0 => return true,
                Some(b'\r') if matched == 0 => Line::Start(0),
                Some(b'\n') => Line::Start(0),
                byte if byte != DATA.get(matched) => Line::Other,
                _ if matched + 1 == DATA.len() => Line::Data,
                _ => Line::Start(matched + 1),
            };
            continue;
        }
        let end = memchr::memchr(b'\n', bytes);
        let text = bytes.split_off(..end.map_or(bytes.len(), |end| end + 1)).unwrap_or_default();
        if matches!(line, Line::Data) {
            document.push(text);
        }
        if end.is_some() {
            *line = Line::Start(0);
        }
    }
    false
}
