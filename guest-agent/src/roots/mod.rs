//! Makes the guest's tools trust the host's extra roots, and the proxy's.

mod java;

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::{fs, io};

use caged_protocol::TRUST_STORE;
use sha1::{Digest, Sha1};

use crate::boot::replace;

/// `update-ca-certificates` rebuilds the store, and keeps only what is in this folder.
const LOCAL_ROOTS: &str = "/usr/local/share/ca-certificates";

/// Debian's Java, when it is installed, takes the first certificate of each `.pem` here.
const LINKS: &str = "/etc/ssl/certs";

/// So the last roots, which are the company's, the operator's and the proxy's, get a file each.
/// Public ones that an image lacks can be a hundred, and share one.
const OWN_FILES: usize = 8;

/// Adds those that the image lacks.
pub fn add(roots: &[String]) -> io::Result<()> {
    if roots.is_empty() {
        return Ok(());
    }
    let mut store = match fs::read_to_string(TRUST_STORE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        store => store?,
    };
    let known: HashSet<_> = store.split_inclusive("-----END CERTIFICATE-----\n").collect();
    let extra: Vec<_> =
        roots.iter().map(String::as_str).filter(|root| !known.contains(root)).collect();
    if !extra.is_empty() {
        if store.ends_with(|last| last != '\n') {
            store.push('\n');
        }
        replace(TRUST_STORE, &(store + &extra.concat()))?;
        let (shared, own) = extra.split_at(extra.len().saturating_sub(OWN_FILES));
        [&*shared.concat()]
            .iter()
            .chain(own)
            .filter(|pem| !pem.is_empty())
            .try_for_each(|pem| keep(pem))?;
    }
    java::add(roots);
    Ok(())
}

/// The name follows the content, since the image may hold files from an earlier boot.
fn keep(pem: &str) -> io::Result<()> {
    let name = name_of(pem.as_bytes());
    let file = format!("{LOCAL_ROOTS}/{name}.crt");
    replace(&file, pem)?;
    match symlink(&file, format!("{LINKS}/{name}.pem")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

fn name_of(content: &[u8]) -> String {
    Sha1::digest(content).iter().take(8).fold("caged-".into(), |name, it| format!("{name}{it:02x}"))
}
