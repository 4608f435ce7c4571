//! The installation's certificate authority, and the certificates that it shows to guests.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;

use super::{H2, HTTP_1, crypto};
use crate::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A leaf is valid for this long before and after it is made, since a guest's clock may be off.
const LEEWAY: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY;

/// A guest chooses the names under a wildcard.
const MAX_LEAVES: usize = 256;

/// Why an authority cannot be made, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuthorityError {
    /// The text lacks a key or a certificate.
    #[error("it is not a key and a certificate in PEM: {0}")]
    Pem(#[from] pem::Error),
    /// The certificate is another key's.
    #[error("its key and its certificate do not belong together")]
    Mismatch,
    /// A key or a certificate cannot be made.
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    /// TLS does not accept one.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// Vouches for intercepted hosts. Only its own guests trust it, and they share its leaves.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
    leaves: Mutex<HashMap<Host, Leaf>>,
}

struct Leaf {
    made: SystemTime,
    config: Arc<ServerConfig>,
}

impl Authority {
    /// A new key and its certificate, in PEM. Whoever has them can pose as any host to guests.
    pub fn generate() -> Result<String, AuthorityError> {
        let key = KeyPair::generate()?;
        Ok(key.serialize_pem() + &root(&key).self_signed(&key)?.pem())
    }

    /// Reads what [`Self::generate`] made.
    pub fn from_pem(pem: &[u8]) -> Result<Self, AuthorityError> {
        let key = KeyPair::try_from(&PrivatePkcs8KeyDer::from_pem_slice(pem)?)?;
        let certificate = CertificateDer::from_pem_slice(pem)?;
        memchr::memmem::find(&certificate, key.public_key_raw()).ok_or(AuthorityError::Mismatch)?;
        Ok(Self { issuer: Issuer::new(root(&key), key), certificate, leaves: Mutex::default() })
    }

    /// What guests are to trust, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    /// The settings with which to answer a handshake for `host`.
    pub(super) fn pose_as(
        &self,
        host: &Host,
        now: SystemTime,
    ) -> Result<Arc<ServerConfig>, AuthorityError> {
        let leaves = || self.leaves.lock().unwrap_or_else(PoisonError::into_inner);
        let is_fresh =
            |leaf: &&Leaf| now.duration_since(leaf.made).is_ok_and(|it| it < RENEW_AFTER);
        if let Some(leaf) = leaves().get(host).filter(is_fresh) {
            return Ok(Arc::clone(&leaf.config));
        }
        let config = Arc::new(self.issue(host, now)?);
        let mut leaves = leaves();
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        leaves.insert(host.clone(), Leaf { made: now, config: Arc::clone(&config) });
        Ok(config)
    }

    fn issue(&self, host: &Host, now: SystemTime) -> Result<ServerConfig, AuthorityError> {
        let now = date_time_ymd(1970, 1, 1)
            + now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) = (now - LEEWAY, now + LEEWAY);
        params.distinguished_name = named("Caged proxy");
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Address(address) => SanType::IpAddress(*address),
        }];
        // Python 3.13 verifies strictly, and wants all of these.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];

        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![H2.into(), HTTP_1.into()];
        // Resuming saves nothing over so short a link, and guests would share the store.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

/// Leaves name their issuer by this, so it must stay as stored certificates have it.
fn root(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let mut name = String::from("Caged sandbox CA ");
    for byte in params.key_identifier(key).iter().take(6) {
        let _ = write!(name, "{byte:02x}");
    }
    params.distinguished_name = named(&name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    (params.not_before, params.not_after) = (date_time_ymd(2000, 1, 1), date_time_ymd(2100, 1, 1));
    params
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority() -> Authority {
        Authority::from_pem(Authority::generate().unwrap().as_bytes()).unwrap()
    }

    #[test]
    fn a_leaf_is_shared_until_it_is_old_or_the_clock_goes_back() {
        let (authority, now) = (authority(), SystemTime::now());
        let at = |time| authority.pose_as(&Host::Name("a.test".into()), time).unwrap();
        let first = at(now);
        assert!(Arc::ptr_eq(&first, &at(now + RENEW_AFTER / 2)));
        let renewed = at(now + RENEW_AFTER);
        assert!(!Arc::ptr_eq(&first, &renewed));
        assert!(!Arc::ptr_eq(&renewed, &at(now)));
    }

    #[test]
    fn endless_names_take_bounded_memory() {
        let authority = authority();
        for n in 0..=MAX_LEAVES {
            authority.pose_as(&Host::Name(format!("{n}.test")), SystemTime::now()).unwrap();
        }
        assert!(authority.leaves.lock().unwrap().len() <= MAX_LEAVES);
    }

    #[test]
    fn a_key_with_another_keys_certificate_is_refused() {
        let mixed = KeyPair::generate().unwrap().serialize_pem() + &Authority::generate().unwrap();
        assert!(matches!(Authority::from_pem(mixed.as_bytes()), Err(AuthorityError::Mismatch)));
        assert!(matches!(Authority::from_pem(b"damaged"), Err(AuthorityError::Pem(_))));
    }
}
