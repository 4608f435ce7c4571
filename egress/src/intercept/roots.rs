//! Whom the proxy trusts upstream.

use std::sync::{Arc, OnceLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::{H2, HTTP_1, crypto};

/// The certificates that an intercepted host's own must lead to. They are parsed at first use.
pub struct Roots {
    pem: Vec<String>,
    /// Without HTTP/2, and with it.
    connectors: OnceLock<Result<[TlsConnector; 2], rustls::Error>>,
}

impl Roots {
    /// Takes certificates in PEM.
    pub fn new(pem: Vec<String>) -> Self {
        Self { pem, connectors: OnceLock::new() }
    }

    /// The certificates, as they were given.
    pub fn pem(&self) -> &[String] {
        &self.pem
    }

    pub(super) fn connector(&self, offer_h2: bool) -> Result<&TlsConnector, rustls::Error> {
        let [without, with] =
            self.connectors.get_or_init(|| self.connectors()).as_ref().map_err(Clone::clone)?;
        Ok(if offer_h2 { with } else { without })
    }

    fn connectors(&self) -> Result<[TlsConnector; 2], rustls::Error> {
        let mut store = RootCertStore::empty();
        let roots = self.pem.iter().flat_map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()));
        store.add_parsable_certificates(roots);
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok([vec![HTTP_1.into()], vec![H2.into(), HTTP_1.into()]].map(|protocols| {
            let mut config = config.clone();
            config.alpn_protocols = protocols;
            Arc::new(config).into()
        }))
    }
}
