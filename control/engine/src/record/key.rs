//! The installation's Ed25519 signing key.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use crate::error::{Error, Result};
use crate::home::read_or_make_key;

pub struct Key(SigningKey);

/// The public half of any installation's. As text, it is in hex.
pub struct PublicKey(VerifyingKey);

impl Key {
    /// Reads the key, or makes it. The caller keeps other processes out meanwhile.
    pub fn open(home: &Path) -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&read_or_make_key(&home.join("signing.key"))?)))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    /// A signature, in hex.
    pub fn sign(&self, message: &[u8]) -> String {
        hex::encode(self.0.sign(message).to_bytes())
    }
}

impl PublicKey {
    pub fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let signature =
            hex::decode(signature).ok().and_then(|raw| Signature::from_slice(&raw).ok());
        signature.is_some_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let key = hex::decode(text.trim()).ok().and_then(|raw| raw[..].try_into().ok());
        key.map(Self).ok_or_else(|| {
            Error::Invalid(
                "that is no public key; give the 64 digits that `caged receipt` shows".into(),
            )
        })
    }
}
