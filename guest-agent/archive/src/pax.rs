//! The records of a pax header. The tar crate's own parser stops at a line feed in a value.

use std::collections::BTreeMap;

use crate::entry::{NANOS_PER_SECOND, Xattrs};
use crate::error::Error;

pub const PATH: &[u8] = b"path";
pub const LINK_PATH: &[u8] = b"linkpath";
pub const MODIFIED: &[u8] = b"mtime";

/// Every other reader ignores this key in silence.
pub const COMMENT: &[u8] = b"comment";
pub const IS_LITERAL: &[u8] = b"literal";
pub const IS_WHITEOUT: &[u8] = b"whiteout";

pub const SPARSE_MAJOR: &[u8] = b"GNU.sparse.major";
pub const SPARSE_MINOR: &[u8] = b"GNU.sparse.minor";
pub const SPARSE_NAME: &[u8] = b"GNU.sparse.name";
pub const SPARSE_SIZE: &[u8] = b"GNU.sparse.realsize";

const XATTR: &[u8] = b"SCHILY.xattr.";

/// How GNU tar spells, in a key, the bytes that it cannot hold.
const ESCAPES: [(u8, &[u8]); 2] = [(b'%', b"%25"), (b'=', b"%3D")];

const MALFORMED: Error = Error::Damaged("a pax header is malformed");

#[derive(Default)]
pub struct Records(BTreeMap<Vec<u8>, Vec<u8>>);

impl Records {
    /// Adds records of the form "LENGTH key=value\n".
    pub fn parse(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            bytes = self.parse_one(bytes).ok_or(MALFORMED)?;
        }
        Ok(())
    }

    fn parse_one<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let digits = bytes.split(|&byte| byte == b' ').next()?;
        let (record, rest) = bytes.split_at_checked(decimal(digits)?.try_into().ok()?)?;
        let pair = record.get(digits.len() + 1..)?.strip_suffix(b"\n")?;
        let mut pair = pair.splitn(2, |&byte| byte == b'=');
        self.set(pair.next()?, pair.next()?);
        Some(rest)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (key, value) in &self.0 {
            // The length counts its own digits.
            let rest = key.len() + value.len() + b" =\n".len();
            let digits = |len: usize| len.to_string().len();
            let len = (rest + digits(rest + digits(rest))).to_string();
            bytes.extend([len.as_bytes(), b" ", key, b"=", value, b"\n"].concat());
        }
        bytes
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    pub fn set(&mut self, key: &[u8], value: impl AsRef<[u8]>) {
        self.0.insert(key.to_vec(), value.as_ref().to_vec());
    }

    pub fn number(&self, key: &[u8]) -> Result<Option<u64>, Error> {
        self.get(key).map(|digits| decimal(digits).ok_or(MALFORMED)).transpose()
    }

    pub fn is_sparse(&self) -> bool {
        self.0.keys().any(|key| key.starts_with(b"GNU.sparse."))
    }

    pub fn modified(&self) -> Result<Option<i128>, Error> {
        self.get(MODIFIED).map(|time| nanoseconds(time).ok_or(MALFORMED)).transpose()
    }

    pub fn set_modified(&mut self, time: i128) {
        let sign = if time < 0 { "-" } else { "" };
        let (seconds, nanos) = (time.abs() / NANOS_PER_SECOND, time.abs() % NANOS_PER_SECOND);
        self.set(MODIFIED, format!("{sign}{seconds}.{nanos:09}"));
    }

    pub fn xattrs(&self) -> Result<Xattrs, Error> {
        let mut xattrs = Xattrs::default();
        for (key, value) in &self.0 {
            if let Some(name) = key.strip_prefix(XATTR) {
                xattrs.insert(unescape(name), value.clone())?;
            }
        }
        Ok(xattrs)
    }

    pub fn set_xattrs(&mut self, xattrs: &Xattrs) {
        for (name, value) in xattrs.iter() {
            let mut key = XATTR.to_vec();
            for byte in name {
                match ESCAPES.iter().find(|(plain, _)| plain == byte) {
                    Some((_, escaped)) => key.extend(*escaped),
                    None => key.push(*byte),
                }
            }
            self.set(&key, value);
        }
    }
}

fn unescape(mut key: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    while let Some((&first, rest)) = key.split_first() {
        let escape = |&(plain, escaped): &(u8, &[u8])| Some((plain, key.strip_prefix(escaped)?));
        let (byte, rest) = ESCAPES.iter().find_map(escape).unwrap_or((first, rest));
        name.push(byte);
        key = rest;
    }
    name
}

/// A number that fits a file offset, so that the sum of two cannot overflow.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse::<i64>().ok()?.try_into().ok()
}

fn nanoseconds(time: &[u8]) -> Option<i128> {
    let (sign, time) = time.strip_prefix(b"-").map_or((1, time), |time| (-1, time));
    let mut halves = time.splitn(2, |&byte| byte == b'.');
    let seconds = decimal(halves.next()?)?;
    let fraction = halves.next().unwrap_or_default().iter().chain(&[b'0'; 9]);
    let nanos = decimal(&fraction.take(9).copied().collect::<Vec<_>>())?;
    Some(sign * (i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos)))
}
