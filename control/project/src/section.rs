//! Takes settings out of a YAML map, in each shape that people give them.

use crate::Remark;
use crate::yaml::{Entry, Node, Value};

/// The settings in a map, from which the known ones are taken.
pub struct Section {
    /// What goes before a key to make its full name, as in `repo.`.
    prefix: String,
    entries: Vec<Entry>,
    known: Vec<&'static str>,
}

/// One setting.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub line: usize,
    pub node: Node,
}

impl Section {
    pub fn root(node: Node) -> Result<Self, Remark> {
        let entries = match node.value {
            Value::Null => Vec::new(),
            Value::Map(entries) => entries,
            _ => {
                let mend = "write one setting to a line, as in `template: node`";
                return Err(Remark::new(node.line, mend));
            }
        };
        Ok(Self { prefix: String::new(), entries, known: Vec::new() })
    }

    /// The section called `name`, which may have been left out.
    pub fn nested(name: &str, field: Option<Field>, example: &str) -> Result<Self, Remark> {
        let entries = field.map(|field| field.entries(example)).transpose()?.unwrap_or_default();
        Ok(Self { prefix: format!("{name}."), entries, known: Vec::new() })
    }

    /// Takes a setting. One without a value counts as left out.
    pub fn take(&mut self, key: &'static str) -> Option<Field> {
        self.known.push(key);
        let index = self.entries.iter().position(|entry| entry.key == key)?;
        let Entry { line, node, .. } = self.entries.remove(index);
        let name = format!("{}{key}", self.prefix);
        (!matches!(node.value, Value::Null)).then_some(Field { name, line, node })
    }

    /// The full name of each key that was asked for.
    pub fn known(&self) -> impl Iterator<Item = String> {
        self.known.iter().map(|key| format!("{}{key}", self.prefix))
    }

    /// A warning for each key that was not taken, with the nearest of `known`.
    pub fn unknown(&self, known: &[String]) -> impl Iterator<Item = Remark> {
        // As in Compose files, `x-` marks a key that only holds an anchor.
        self.entries.iter().filter(|entry| !entry.key.starts_with("x-")).map(|entry| {
            let key = format!("{:.60}", entry.key);
            let mend = match self.nearest(&key, known) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "`caged init --schema` lists the keys".into(),
            };
            Remark::new(entry.line, format!("`{}{key}` is not a key; {mend}", self.prefix))
        })
    }

    fn nearest<'a>(&self, key: &str, known: &'a [String]) -> Option<&'a String> {
        let key = key.trim().to_lowercase();
        let likeness = |name: &String| {
            let (section, last) = name.split_at(name.find('.').map_or(0, |dot| dot + 1));
            // A key may be in the wrong section, but more often it is misspelt in the right one.
            let bonus = if section == self.prefix { 0.1 } else { 0.0 };
            strsim::jaro_winkler(&key, last) + bonus
        };
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        nearest.filter(|name| likeness(name) > 0.85)
    }
}

impl Field {
    pub fn remark(&self, mend: &str) -> Remark {
        Remark::new(self.line, format!("`{:.80}`: {mend}", self.name))
    }

    /// Its line and key alone.
    pub fn place(&self) -> Remark {
        Remark::new(self.line, format!("`{:.80}`", self.name))
    }

    /// A part of this setting: an item of its list, or an entry of its map.
    fn part(&self, key: Option<&str>, line: usize, node: Node) -> Self {
        let name = key.map_or_else(|| self.name.clone(), |key| format!("{}.{key}", self.name));
        Self { name, line, node }
    }

    pub fn text(&self) -> Result<&str, Remark> {
        match &self.node.value {
            Value::Null => Ok(""),
            Value::Text(text) if text.contains('\0') => Err(self.remark("remove the NUL")),
            Value::Text(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.remark("a character is unreadable; save the file as UTF-8"))
            }
            Value::Text(text) => Ok(text),
            _ => Err(self.remark("give one value, in quotes if it has `: ` or brackets in it")),
        }
    }

    /// A name, a path or the like, which has no use for control characters or outer spaces.
    pub fn word(&self) -> Result<String, Remark> {
        self.read(|text| match text.contains(char::is_control) {
            true => Err("give one line, without control characters"),
            false => Ok(text.into()),
        })
    }

    pub fn read<T>(&self, read: impl Fn(&str) -> Result<T, &'static str>) -> Result<T, Remark> {
        read(self.text()?.trim()).map_err(|mend| self.remark(mend))
    }

    /// The items of a list. A single value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let nodes = match &self.node.value {
            Value::List(nodes) => nodes.as_slice(),
            _ => std::slice::from_ref(&self.node),
        };
        let given = nodes.iter().filter(|node| !matches!(node.value, Value::Null));
        given.map(|node| self.part(None, node.line, node.clone())).collect()
    }

    /// A list of names, which commas or spaces may also part.
    pub fn words(&self) -> Result<Vec<String>, Remark> {
        let mut words = Vec::new();
        for item in self.items() {
            let parts = item.text()?.split(|char: char| char == ',' || char.is_whitespace());
            for word in parts.filter(|word| !word.is_empty()) {
                // A list with one dash too few, or too far in, reads as one line of text.
                if word == "-" || word.contains(char::is_control) {
                    return Err(item.remark("give each name a line, with the dashes lined up"));
                }
                words.push(word.into());
            }
        }
        Ok(words)
    }

    /// The entries of a map, or of a list of `NAME=VALUE` as in Compose files.
    pub fn pairs(&self, example: &str) -> Result<Vec<(String, Self)>, Remark> {
        let mut pairs = Vec::new();
        for item in self.items() {
            let entries = match &item.node.value {
                Value::Text(text) if let Some((key, value)) = text.split_once('=') => {
                    let node = Node { line: item.line, value: Value::Text(value.into()) };
                    let is_list = matches!(self.node.value, Value::List(_));
                    // Several such lines without dashes would fold into one value.
                    if !is_list && value.contains('=') {
                        return Err(item.shape(example));
                    }
                    vec![Entry { key: key.into(), line: item.line, node }]
                }
                _ => item.entries(example)?,
            };
            for Entry { key, line, node } in entries {
                let field = self.part(Some(&key), line, node);
                pairs.push((key, field));
            }
        }
        Ok(pairs)
    }

    fn entries(self, example: &str) -> Result<Vec<Entry>, Remark> {
        match self.node.value {
            Value::Map(entries) => Ok(entries),
            _ => Err(self.shape(example)),
        }
    }

    fn shape(&self, example: &str) -> Remark {
        self.remark(&format!("put indented lines below it, as in `{example}`"))
    }
}
