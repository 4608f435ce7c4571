//! The installation's Ed25519 signing key.

use std::path::Path;

use ed25519_dalek::{Signature, Signer, SigningKey};

use crate::error::Result;
use crate::home::read_or_make_key;

pub struct Key(SigningKey);

impl Key {
    /// Reads the key, or makes it. The caller keeps other processes out meanwhile.
    pub fn open(home: &Path) -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&read_or_make_key(&home.join("signing.key"))?)))
    }

    /// The public half, in hex.
    pub fn public(&self) -> String {
        hex::encode(self.0.verifying_key().as_bytes())
    }

    /// A signature, in hex.
    pub fn sign(&self, message: &[u8]) -> String {
        hex::encode(self.0.sign(message).to_bytes())
    }

    pub fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let signature =
            hex::decode(signature).ok().and_then(|raw| Signature::from_slice(&raw).ok());
        signature.is_some_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }
}
