//! Adds roots to the key stores of the image's Java, which reads no other.
//!
//! `keytool` would start a virtual machine for each root, so the file is written here. Every Java
//! reads the JKS format, whichever it was given.

use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem;
use sha1::{Digest, Sha1};

/// Debian's and Alpine's, and Red Hat's.
const SHARED_STORES: [&str; 2] =
    ["/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"];

/// Folders of Java's homes, and where a home keeps its own store.
const HOMES: [&str; 2] = ["/opt/java", "/usr/lib/jvm"];
const IN_HOME: [&str; 2] = ["lib/security/cacerts", "jre/lib/security/cacerts"];

/// The magic number and the version. A count, the entries and a digest follow.
const JKS: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: u32 = 2;
const DIGEST_LEN: usize = 20;

/// The digest covers the usual password, in UTF-16, and the format's own fixed words.
const DIGEST_START: &[u8] = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

/// In PKCS #12, the identifier of an X.509 certificate, and the start of the value after it.
const CERTIFICATE_BAG: [u8; 14] =
    [6, 10, 0x2a, 0x86, 0x48, 0x86, 0xf7, 13, 1, 9, 22, 1, 0xa0, 0x82];

/// A store that cannot be read or written stays as it is: Java then fails, and nothing else.
pub fn add(roots: &[String]) {
    let homes = HOMES.iter().flat_map(fs::read_dir).flatten().flatten();
    let own = homes.flat_map(|home| IN_HOME.map(|store| home.path().join(store)));
    let stores = SHARED_STORES.map(PathBuf::from).into_iter().chain(own);
    let mut stores: Vec<_> = stores.flat_map(fs::canonicalize).collect();
    stores.sort();
    stores.dedup();
    for store in stores {
        let roots = roots.iter().filter_map(|pem| to_der(pem));
        if let Some(grown) = fs::read(&store).ok().and_then(|old| with_roots(&old, roots)) {
            let _ = swap_in(&store, &grown);
        }
    }
}

fn swap_in(store: &Path, content: &[u8]) -> std::io::Result<()> {
    let new = store.with_extension("caged");
    fs::write(&new, content)?;
    fs::set_permissions(&new, fs::metadata(store)?.permissions())?;
    fs::rename(new, store)
}

fn to_der(pem: &str) -> Option<Vec<u8>> {
    let digits: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    BASE64_STANDARD.decode(digits).ok()
}

/// `None` if the store has them all, or is in a form that is not known.
fn with_roots(store: &[u8], roots: impl Iterator<Item = Vec<u8>>) -> Option<Vec<u8>> {
    let mut added: Vec<_> = roots.filter(|root| memmem::find(store, root).is_none()).collect();
    added.first()?;
    let (count, entries) = if let Some(rest) = store.strip_prefix(&JKS) {
        let (content, digest) = store.split_last_chunk::<DIGEST_LEN>()?;
        // Under a password of its own, the store would no longer open.
        (*digest == digest_of(content)).then_some(())?;
        let (count, rest) = rest.split_first_chunk()?;
        (u32::from_be_bytes(*count), rest.split_last_chunk::<DIGEST_LEN>()?.0)
    } else {
        added.extend(Some(certificates_in_pkcs12(store)?).filter(|own| !own.is_empty())?);
        (0, &[][..])
    };
    added.sort();
    added.dedup();

    let count = count.checked_add(added.len().try_into().ok()?)?;
    let mut grown = [&JKS[..], &count.to_be_bytes(), entries].concat();
    let text = |text: &str| {
        Some([&u16::try_from(text.len()).ok()?.to_be_bytes(), text.as_bytes()].concat())
    };
    for root in added {
        grown.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        grown.extend(text(&super::name_of(&root))?);
        // The time at which it was added.
        grown.extend(0u64.to_be_bytes());
        grown.extend(text("X.509")?);
        grown.extend(u32::try_from(root.len()).ok()?.to_be_bytes());
        grown.extend(root);
    }
    grown.extend(digest_of(&grown));
    Some(grown)
}

fn digest_of(content: &[u8]) -> [u8; DIGEST_LEN] {
    Sha1::new().chain_update(DIGEST_START).chain_update(content).finalize().into()
}

/// Since Java 18 the store is PKCS #12 without a password, in which certificates lie open.
fn certificates_in_pkcs12(store: &[u8]) -> Option<Vec<Vec<u8>>> {
    let certificate_at = |bag: usize| {
        let [_, _, 4, 0x82, high, low, rest @ ..] = store.get(bag + CERTIFICATE_BAG.len()..)?
        else {
            return None;
        };
        Some(rest.get(..u16::from_be_bytes([*high, *low]).into())?.to_vec())
    };
    memmem::find_iter(store, &CERTIFICATE_BAG).map(certificate_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty() -> Vec<u8> {
        let content = [&JKS[..], &[0; 4]].concat();
        [&content[..], &digest_of(&content)].concat()
    }

    #[test]
    fn a_root_is_added_once() {
        let roots = || [b"a root".to_vec(), b"a root".to_vec()].into_iter();
        let grown = with_roots(&empty(), roots()).unwrap();
        assert_eq!(grown[JKS.len()..][..4], 1u32.to_be_bytes());
        assert_eq!(with_roots(&grown, roots()), None);
    }

    #[test]
    fn a_store_that_is_cut_or_unknown_is_left_alone() {
        for store in [&empty()[..31], &JKS, &CERTIFICATE_BAG, b"encrypted"] {
            assert_eq!(with_roots(store, [b"a root".to_vec()].into_iter()), None);
        }
    }
}
