//! The installation's Ed25519 signing key.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use ed25519_dalek::{Signature, Signer, SigningKey};

use crate::error::{Error, OnPath, Result};
use crate::util::random;

pub struct Key(SigningKey);

impl Key {
    /// Reads the key, or makes it. The caller keeps other processes out meanwhile.
    pub fn open(home: &Path) -> Result<Self> {
        let path = home.join("signing.key");
        let seed = match fs::read(&path) {
            Ok(bytes) => bytes.try_into().map_err(|_| {
                Error::record(format!("{} is damaged; restore it from a backup", path.display()))
            })?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let seed = random()?;
                write_private(home, &path, &seed).on("create", &path)?;
                seed
            }
            Err(error) => return Err(error).on("read", &path),
        };
        Ok(Self(SigningKey::from_bytes(&seed)))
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

fn write_private(folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
