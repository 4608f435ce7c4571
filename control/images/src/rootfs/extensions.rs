//! The PAX and GNU headers that extend the tar entry after them.
//!
//! The tar crate reads these too, but it splits PAX records at newlines, which binary attributes
//! such as file capabilities may contain.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::str::FromStr;

use tar::{EntryType, Header};

use super::{cut_short, invalid};

const MAX_HEADERS: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Extensions {
    /// By their PAX keys.
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The size of the headers so far.
    size: u64,
}

impl Extensions {
    /// Takes in the data of `header` if it is an extension header, and says whether it was.
    pub(super) fn absorb(&mut self, header: &Header, input: &mut impl Read) -> io::Result<bool> {
        use EntryType::{GNULongLink, GNULongName, XGlobalHeader, XHeader};
        let kind = header.entry_type();
        if !matches!(kind, GNULongName | GNULongLink | XHeader | XGlobalHeader) {
            return Ok(false);
        }
        let size = header.entry_size()?;
        self.size = self.size.saturating_add(size);
        if self.size > MAX_HEADERS {
            return Err(invalid("an entry's headers are over 1 MiB"));
        }
        let mut data = Vec::new();
        if input.take(size).read_to_end(&mut data)? as u64 != size {
            return Err(cut_short());
        }
        let name = data.strip_suffix(&[0]).unwrap_or(&data);
        match kind {
            GNULongName => self.set(b"path", name),
            GNULongLink => self.set(b"linkpath", name),
            XHeader => self.parse(&data).ok_or_else(|| invalid("a PAX header is malformed"))?,
            _ => {}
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
        self.records.insert(key.to_vec(), value.to_vec());
    }

    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        self.records.get(key.as_bytes()).map(Vec::as_slice)
    }

    /// The record called `key`, or else the header's own field.
    pub(super) fn number(&self, key: &str, field: io::Result<u64>) -> io::Result<u64> {
        let Some(value) = self.get(key) else { return field };
        decimal(value).ok_or_else(|| invalid(format!("its {key} is not a number")))
    }

    /// The records whose keys start with `prefix`, less that prefix.
    pub(super) fn under(&self, prefix: &str) -> impl Iterator<Item = (&[u8], &[u8])> {
        let prefix = prefix.as_bytes();
        self.records
            .iter()
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
    }
}

pub(super) fn decimal<T: FromStr>(bytes: &[u8]) -> Option<T> {
    str::from_utf8(bytes).ok()?.parse().ok()
}
