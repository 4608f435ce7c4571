//! The hash chain. This is a stored format.

use sha2::{Digest, Sha256};

use super::store::EventRow;

pub type Hash = [u8; 32];

/// What comes before a session's first event.
pub const ORIGIN: Hash = [0; 32];

/// Hashes an event onto the one before it. Each field has its length in front, so that no bytes
/// can move from one into the next.
pub fn link(previous: &Hash, session: &str, event: &EventRow) -> Hash {
    let mut hasher = Sha256::new_with_prefix(previous);
    for field in [
        session,
        &event.sequence.to_string(),
        &event.kind,
        &event.source,
        &event.timestamp.to_string(),
        &event.duration.map(|micros| micros.to_string()).unwrap_or_default(),
        &event.data,
    ] {
        hasher.update((field.len() as u64).to_be_bytes());
        hasher.update(field);
    }
    hasher.finalize().into()
}
