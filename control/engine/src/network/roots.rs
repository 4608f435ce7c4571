//! The certificates that guests are told to trust.

use std::fs;
use std::path::Path;

use base64::Engine;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::error::{Error, OnPath, Result};
use caged_notation::decode;

/// The first two bytes of any certificate in DER.
const DER_START: [u8; 2] = [0x30, 0x82];

/// The host's trust store: `SSL_CERT_FILE`, or the distribution's own. A host may have none.
pub fn of_host() -> Vec<String> {
    openssl_probe::probe().cert_file.and_then(|path| read(&path).ok()).unwrap_or_default()
}

/// The certificates in a file, each in PEM. Nothing else in it, such as a key, is kept.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(path).on("read the certificates in", path)?;
    if bytes.starts_with(&DER_START) {
        return Ok(vec![to_pem(&bytes)]);
    }
    let text: String = decode(&bytes).lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let roots =
        CertificateDer::pem_slice_iter(text.as_bytes()).map(|root| root.map(|der| to_pem(&der)));
    roots.collect::<Result<Vec<_>, _>>().ok().filter(|roots| !roots.is_empty()).ok_or_else(|| {
        Error::Invalid(format!(
            "{} holds no readable certificate; give one in PEM or DER",
            path.display()
        ))
    })
}

/// Written as Debian's store is, so that the guest can tell which ones it has.
pub fn to_pem(der: &[u8]) -> String {
    let lines = der.chunks(48).map(|line| base64::prelude::BASE64_STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", lines.collect::<String>())
}
