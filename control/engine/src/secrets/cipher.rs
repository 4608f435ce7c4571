//! Encrypts what is stored. This is a stored format: a random nonce, then ChaCha20-Poly1305.

use std::path::Path;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::error::{Error, Result};
use crate::home::read_or_make_key;
use crate::util::random;

pub struct Cipher(LessSafeKey);

impl Cipher {
    /// Reads the key, or makes it. The caller keeps other processes out meanwhile.
    pub fn open(home: &Path) -> Result<Self> {
        let key =
            UnboundKey::new(&CHACHA20_POLY1305, &read_or_make_key(&home.join("secrets.key"))?);
        Ok(Self(LessSafeKey::new(key.map_err(|_| Error::record("secrets.key is no key"))?)))
    }

    /// The result opens only for the same `purpose`.
    pub fn seal(&self, purpose: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let (nonce, mut sealed) = (random::<NONCE_LEN>()?, plain.to_vec());
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(purpose),
                &mut sealed,
            )
            .map_err(|_| Error::record("a secret is too long to encrypt"))?;
        Ok([&nonce[..], &sealed].concat())
    }

    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = sealed.split_first_chunk()?;
        let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
        self.0
            .open_in_place(nonce, Aad::from(purpose), &mut sealed)
            .ok()
            .map(|plain| plain.to_vec())
    }
}
