//! Checking content against the digest that names it.

use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha512};

use crate::rootfs::invalid;

/// `ALGORITHM:HEX`, known to hold nothing else, so that it is safe in a path or a URL.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = io::Error;

    fn try_from(text: String) -> io::Result<Self> {
        let (algorithm, hex) = text.split_once(':').unwrap_or_default();
        let is_hex = hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_hex && matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128)) {
            Ok(Self(text))
        } else {
            Err(invalid("a digest is neither SHA-256 nor SHA-512"))
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Digest {
    /// Passes `content` through, and fails at its end unless it has this digest.
    pub(crate) fn verify<R: Read>(&self, content: R) -> Verified<R> {
        let hash = if self.0.starts_with("sha256:") {
            Hash::Sha256(Sha256::new())
        } else {
            Hash::Sha512(Sha512::new())
        };
        Verified { content, expected: self.clone(), hash }
    }
}

enum Hash {
    Sha256(Sha256),
    Sha512(Sha512),
}

pub(crate) struct Verified<R> {
    content: R,
    expected: Digest,
    hash: Hash,
}

impl<R> Verified<R> {
    fn check(&self) -> io::Result<()> {
        let actual = match &self.hash {
            Hash::Sha256(hash) => format!("sha256:{}", hex::encode(hash.clone().finalize())),
            Hash::Sha512(hash) => format!("sha512:{}", hex::encode(hash.clone().finalize())),
        };
        if actual == self.expected.0 {
            return Ok(());
        }
        Err(invalid(format!("the content of {} does not match that digest", self.expected)))
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.content.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            self.check()?;
        }
        match &mut self.hash {
            Hash::Sha256(hash) => hash.update(&buffer[..length]),
            Hash::Sha512(hash) => hash.update(&buffer[..length]),
        }
        Ok(length)
    }
}
