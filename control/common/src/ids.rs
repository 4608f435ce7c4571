//! Ids and secrets.

use sha2::{Digest, Sha256};

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has had getrandom since 3.17");
    bytes
}

/// `prefix`, an underscore and 48 random bits.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<6>()))
}

/// A random UUID, where the contract asks for one.
pub fn new_uuid() -> String {
    uuid::Builder::from_random_bytes(random()).into_uuid().to_string()
}

/// `prefix`, then 128 random bits.
pub fn new_secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(random::<16>()))
}

/// What stands for a secret in storage and in comparisons, whose timing then gives nothing away.
pub fn fingerprint(secret: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(secret).into()
}
