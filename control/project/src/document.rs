//! Reads any other file that people write for Caged, in YAML or JSON, into the wire's types.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use crate::yaml::{self, Node, Value};
use crate::{Error, Remark};

const MAX_FILE_BYTES: u64 = 256 << 10;

/// Reads a file, or with `-` standard input. An error names the line.
pub fn read_document<T: DeserializeOwned>(file: &Path) -> Result<T, Error> {
    let text = if file == Path::new("-") {
        read_text(file, Ok(io::stdin()))
    } else {
        read_text(file, File::open(file))
    };
    parse(&text?).map_err(|remark| Error::Invalid { file: file.into(), remark })
}

pub(crate) fn read_text(file: &Path, opened: io::Result<impl Read>) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = opened.and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(Error::io("read", file))? as u64 > MAX_FILE_BYTES {
        let reason = "is larger than 256 KiB; move long scripts into files of their own";
        return Err(Error::Refused { file: file.into(), reason });
    }
    Ok(caged_notation::decode(&bytes))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Remark> {
    // In JSON a number is a number, which for a time means nanoseconds.
    if serde_json::from_str::<de::IgnoredAny>(text).is_ok() {
        return serde_json::from_str(text).map_err(|error| {
            let place = format!(" at line {} column {}", error.line(), error.column());
            Remark::new(error.line(), error.to_string().replace(&place, ""))
        });
    }
    match yaml::parse(text)? {
        Node { value: Value::Null, .. } => Err(Remark::new(1, "the file is empty")),
        root => {
            T::deserialize(&root).map_err(|Fault(line, text)| Remark::new(line.unwrap_or(1), text))
        }
    }
}

/// The innermost node that knows of it gives it its line.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Fault(Option<usize>, String);

impl de::Error for Fault {
    fn custom<T: fmt::Display>(text: T) -> Self {
        Self(None, text.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("there is no key `{key:.60}` here; {}", suggest(key, known)))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("`{word:.60}` is unknown; {}", suggest(word, known)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is missing; add it"))
    }
}

fn suggest(word: &str, known: &[&str]) -> String {
    let is_near = |it: &&&str| strsim::damerau_levenshtein(&word.to_lowercase(), it) <= 2;
    match known.iter().find(is_near) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("choose from {}", known.join(", ")),
    }
}

impl Node {
    fn locate<T>(&self, result: Result<T, Fault>) -> Result<T, Fault> {
        result.map_err(|Fault(line, text)| Fault(line.or(Some(self.line)), text))
    }

    fn expected<T>(&self, what: &str) -> Result<T, Fault> {
        Err(Fault(Some(self.line), format!("give {what} here")))
    }

    fn text(&self, what: &str) -> Result<&str, Fault> {
        if let Value::Text(text) = &self.value { Ok(text) } else { self.expected(what) }
    }

    fn number<T: FromStr>(&self, what: &str) -> Result<T, Fault> {
        self.text(what)?.trim().trim_start_matches('$').parse().or_else(|_| self.expected(what))
    }
}

impl<'de> IntoDeserializer<'de, Fault> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A scalar is text, until the type that is wanted says otherwise.
impl<'de> Deserializer<'de> for &Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.value {
            Value::Null => self.locate(visitor.visit_unit()),
            Value::Text(text) => self.locate(visitor.visit_str(text)),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.locate(match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        })
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &*self.text("true or false")?.to_lowercase() {
            "true" | "yes" | "on" => visitor.visit_bool(true),
            "false" | "no" | "off" => visitor.visit_bool(false),
            _ => self.expected("true or false"),
        }
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_u32(visitor)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.locate(visitor.visit_u64(self.number("a whole number")?))
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        const WHAT: &str = "a number, as in 2.5,";
        match self.number::<f64>(WHAT)? {
            number if number.is_finite() => visitor.visit_f64(number),
            _ => self.expected(WHAT),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::Null => visitor.visit_str(""),
            _ => visitor
                .visit_str(self.text("text, in quotes if it has `: ` or starts with [ or {,")?),
        }
    }

    /// One item needs no brackets.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let items = match &self.value {
            Value::List(items) => items,
            Value::Text(_) => std::slice::from_ref(self),
            _ => return self.expected("a list, with `- ` before each item,"),
        };
        self.locate(visitor.visit_seq(SeqDeserializer::new(items.iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Value::Map(entries) = &self.value else { return self.expected("`key: value` pairs") };
        let key = |it: &yaml::Entry| Node { line: it.line, value: Value::Text(it.key.clone()) };
        let keys: Vec<_> = entries.iter().map(key).collect();
        let pairs = keys.iter().zip(entries.iter().map(|entry| &entry.node));
        self.locate(visitor.visit_map(MapDeserializer::new(pairs)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let word = self.text(&format!("one of {}", known.join(", ")))?;
        self.locate(visitor.visit_enum(word.into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u16 u64 f32 char str bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use caged_api::{PipelineDefinition, Time};

    use super::*;

    fn stage(text: &str) -> Result<caged_api::Stage, String> {
        let read =
            parse::<PipelineDefinition>(&format!("name: a\nstages:\n  - name: b\n    {text}"));
        read.map(|mut it| it.stages.remove(0)).map_err(|remark| remark.to_string())
    }

    #[test]
    fn a_scalar_is_what_its_key_wants() {
        let read =
            stage("env: {V: 1.10, N: no, E: }\n    clone: no\n    timeout: 90\n    depends_on: a");
        let read = read.unwrap();
        assert_eq!(Vec::from_iter(read.env.values()), ["", "no", "1.10"]);
        assert_eq!((read.clone, read.timeout), (Some(false), Some(Time::Text("90".into()))));
        assert_eq!(read.depends_on, ["a"]);
        let json = parse::<PipelineDefinition>("{\"defaults\":\t{\"timeout\": 90}}").unwrap();
        assert_eq!(json.defaults.timeout, Some(Time::Nanoseconds(90)));
    }

    #[test]
    fn a_mistake_has_its_line_and_its_mend() {
        for (text, remark) in [
            (
                "depends-on: [a]",
                "line 4: there is no key `depends-on` here; did you mean `depends_on`?",
            ),
            ("type: Gate", "line 4: `Gate` is unknown; did you mean `gate`?"),
            ("retry:\n      max_attempts: many", "line 5: give a whole number here"),
            ("config: {threshold: .nan}", "line 4: give a number, as in 2.5, here"),
            ("retry: 3", "line 4: give `key: value` pairs here"),
        ] {
            assert_eq!(stage(text).unwrap_err(), remark);
        }
    }
}
