//! The PAX and GNU headers that extend the tar entry after them.
//!
//! The tar crate reads these too, but it splits PAX records at newlines, which binary attributes
//! such as file capabilities may contain.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::str::FromStr;

use tar::{Entry, EntryType};

use super::invalid;

const MAX_HEADER: u64 = 1 << 20;

/// Records by their PAX keys.
#[derive(Default)]
pub(super) struct Extensions(BTreeMap<Vec<u8>, Vec<u8>>);

impl Extensions {
    /// Takes in `entry` if it is an extension header, and says whether it was.
    pub(super) fn absorb(&mut self, entry: &mut Entry<'_, impl Read>) -> io::Result<bool> {
        let gnu_key: Option<&[u8]> = match entry.header().entry_type() {
            EntryType::GNULongName => Some(b"path"),
            EntryType::GNULongLink => Some(b"linkpath"),
            EntryType::XHeader => None,
            EntryType::XGlobalHeader => return Ok(true),
            _ => return Ok(false),
        };
        if entry.size() > MAX_HEADER {
            return Err(invalid("its header is over 1 MiB"));
        }
        let mut data = Vec::new();
        entry.read_to_end(&mut data)?;
        match gnu_key {
            Some(key) => self.set(key, data.strip_suffix(&[0]).unwrap_or(&data)),
            None => self.parse(&data).ok_or_else(|| invalid("its PAX header is malformed"))?,
        }
        Ok(true)
    }

    /// A record is "LENGTH key=value\n", where the length counts the whole record.
    fn parse(&mut self, mut data: &[u8]) -> Option<()> {
        while !data.is_empty() {
            let space = data.iter().position(|&byte| byte == b' ')?;
            let record;
            (record, data) = data.split_at_checked(decimal(&data[..space])?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|&byte| byte == b'=')?;
            self.set(&pair[..equals], &pair[equals + 1..]);
        }
        Some(())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) {
        self.0.insert(key.to_vec(), value.to_vec());
    }

    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key.as_bytes()).map(Vec::as_slice)
    }

    /// The record called `key`, or else the header's own field.
    pub(super) fn number(&self, key: &str, field: io::Result<u64>) -> io::Result<u64> {
        let Some(value) = self.get(key) else { return field };
        decimal(value).ok_or_else(|| invalid(format!("its {key} is not a number")))
    }

    /// The records whose keys start with `prefix`, less that prefix.
    pub(super) fn under(&self, prefix: &str) -> impl Iterator<Item = (&[u8], &[u8])> {
        let prefix = prefix.as_bytes();
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }
}

fn decimal<T: FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(bytes).ok()?.parse().ok()
}
