//! YAML as a tree of text, in which each value knows its line.
//!
//! No scalar is given a type, so `1.10`, `007` and `no` stay as they were typed.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use crate::Remark;

const MAX_DEPTH: usize = 16;
/// Roughly the bytes that the tree may take, with every alias written out.
const MAX_WEIGHT: usize = 2 << 20;
const NODE_WEIGHT: usize = size_of::<Node>();

/// Text that was copied from a web page has these, and YAML takes them for letters.
const NO_BREAK_SPACE: char = '\u{a0}';
const RETYPE_SPACES: &str = "replace the no-break spaces, here or above, with plain ones";

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// The key's line.
    pub line: usize,
    pub node: Node,
}

/// Reads the one document in `text`.
pub fn parse(text: &str) -> Result<Node, Remark> {
    // The parser would take it for the end, and drop the rest.
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(Remark::new(index + 1, "this is not text; save the file as UTF-8"));
    }
    let mut reader =
        Reader { text, parser: Parser::new_from_str(text), anchors: HashMap::new(), weight: 0 };
    let mut root = Node { line: 1, value: Value::Null };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), line) => match (reader.node(0)?, &root.value) {
                (None | Some(Node { value: Value::Null, .. }), _) => {}
                (Some(node), Value::Null) => root = node,
                _ => return Err(Remark::new(line, "a second document starts; remove the `---`")),
            },
            _ => {}
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// Each anchor's value, and its weight.
    anchors: HashMap<usize, (Value, usize)>,
    weight: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Remark> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(syntax_error(self.text, &error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The next node, or `None` at the end of a list or a map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Remark> {
        let (event, line) = self.next()?;
        if depth > MAX_DEPTH {
            return Err(Remark::new(line, "this is nested deeper than any setting; flatten it"));
        }
        let weight_before = self.weight;
        let (value, anchor, tag) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.weigh(text.len(), line)?;
                let is_null = style == ScalarStyle::Plain
                    && tag.is_none()
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                (if is_null { Value::Null } else { Value::Text(text.into_owned()) }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            Event::Alias(anchor) => (self.alias(anchor, line)?, 0, None),
            _ => return Ok(None),
        };
        if !tag.as_deref().is_none_or(Tag::is_yaml_core_schema) {
            return Err(Remark::new(line, "`!` starts a YAML tag; put the value in quotes"));
        }
        self.weigh(NODE_WEIGHT, line)?;
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), self.weight - weight_before));
        }
        Ok(Some(Node { line, value }))
    }

    fn list(&mut self, depth: usize) -> Result<Value, Remark> {
        let items = std::iter::from_fn(|| self.node(depth).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn map(&mut self, depth: usize) -> Result<Value, Remark> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(Node { line, value }) = self.node(depth)? {
            let (Value::Text(key), Some(node)) = (value, self.node(depth)?) else {
                return Err(Remark::new(line, "a key must be a name; put this in quotes"));
            };
            if key.contains(NO_BREAK_SPACE) {
                return Err(Remark::new(line, RETYPE_SPACES));
            } else if key == "<<" {
                merged.extend(entries_to_merge(node)?);
            } else if keys.insert(key.clone()) {
                entries.push(Entry { key, line, node });
            } else {
                return Err(Remark::new(line, format!("`{key:.60}` is set twice; remove one")));
            }
        }
        entries.extend(merged.into_iter().filter(|entry: &Entry| keys.insert(entry.key.clone())));
        Ok(Value::Map(entries))
    }

    fn alias(&mut self, anchor: usize, line: usize) -> Result<Value, Remark> {
        let Some(&(_, weight)) = self.anchors.get(&anchor) else {
            return Err(Remark::new(line, "this alias is inside its own anchor; remove it"));
        };
        self.weigh(weight, line)?;
        Ok(self.anchors[&anchor].0.clone())
    }

    fn weigh(&mut self, weight: usize, line: usize) -> Result<(), Remark> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err(Remark::new(line, "the file holds too much; use fewer values or aliases"));
        }
        Ok(())
    }
}

/// What `<<: *anchor` or `<<: [*one, *other]` adds to a map.
fn entries_to_merge(node: Node) -> Result<Vec<Entry>, Remark> {
    match node.value {
        Value::Map(entries) => Ok(entries),
        Value::List(maps) => {
            Ok(maps.into_iter().map(entries_to_merge).collect::<Result<Vec<_>, _>>()?.concat())
        }
        _ => Err(Remark::new(node.line, "`<<` takes an alias of a map, as in `<<: *defaults`")),
    }
}

fn syntax_error(text: &str, error: &ScanError) -> Remark {
    let line = error.marker().line();
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let mend = if source.contains('\t') {
        "use spaces, not tabs"
    } else if text.lines().take(line).any(|line| line.contains(NO_BREAK_SPACE)) {
        RETYPE_SPACES
    } else if source.starts_with("```") {
        "remove the Markdown fence"
    } else if error.info().contains("anchor") {
        "put quotes around a value that starts with `*` or `&`"
    } else if error.info().contains("escape") {
        "put single quotes around a value that has `\\` in it"
    } else {
        "check the indentation, the quotes and the space after each `:`, here and just above"
    };
    Remark::new(line, format!("this is not YAML ({}); {mend}", error.info()))
}
