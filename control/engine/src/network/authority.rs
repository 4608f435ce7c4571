//! What the proxies of all sandboxes share: the installation's authority, and the roots upstream.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use caged_egress::{Authority, Roots};
use sha2::{Digest, Sha256};

use super::roots::to_pem;
use crate::error::{Error, OnPath, Result};
use crate::util::lock;

const FILE: &str = "proxy-ca.key";

/// Each is made when the first sandbox needs it.
#[derive(Default)]
pub struct SharedTls {
    authority: Mutex<Option<Arc<Authority>>>,
    roots: Mutex<Option<(Arc<Roots>, [u8; 32])>>,
}

/// Both ends of one sandbox's proxy.
pub struct Tls {
    pub authority: Arc<Authority>,
    pub roots: Arc<Roots>,
    /// Differs whenever what a guest is to trust does.
    pub digest: [u8; 32],
}

impl SharedTls {
    /// `roots` are those that the host trusts now. The first call reads or writes a file.
    pub fn get(&self, home: &Path, roots: Vec<String>) -> Result<Tls> {
        let (mut authority, mut shared) = (lock(&self.authority), lock(&self.roots));
        let known = authority.take().map_or_else(|| open(home).map(Arc::new), Ok)?;
        let unchanged = shared.take().filter(|(shared, _)| shared.pem() == roots);
        let fresh = || {
            let digest = Sha256::new_with_prefix(known.certificate()).chain_update(roots.concat());
            (Roots::new(roots).into(), digest.finalize().into())
        };
        let (roots, digest) = shared.insert(unchanged.unwrap_or_else(fresh)).clone();
        Ok(Tls { authority: Arc::clone(authority.insert(known)), roots, digest })
    }
}

impl Tls {
    /// What the guest is to trust. One whose files other installations may get must not trust ours.
    pub fn for_guest(&self, becomes_an_image: bool) -> Vec<String> {
        let own = (!becomes_an_image).then(|| to_pem(self.authority.certificate()));
        self.roots.pem().iter().cloned().chain(own).collect()
    }
}

fn open(home: &Path) -> Result<Authority> {
    let path = home.join(FILE);
    if !path.exists() {
        let pem = Authority::generate().map_err(Error::isolation)?;
        publish(home, &path, &pem).on("create", &path)?;
    }
    Authority::from_pem(&fs::read(&path).on("read", &path)?).map_err(|error| {
        let path = path.display();
        Error::Invalid(format!("{path} is damaged ({error}); delete it, and a new one is made"))
    })
}

/// The file has mode 0600 and appears whole. Of two processes, the first wins and both read its.
fn publish(home: &Path, path: &Path, pem: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(home)?;
    file.write_all(pem.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn those_who_race_to_make_it_all_get_the_same_private_one() {
        let home = tempfile::tempdir().unwrap();
        let roots = || SharedTls::default().get(home.path(), Vec::new()).unwrap().for_guest(false);
        let all = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(roots)).map(|it| it.join().unwrap())
        });
        assert!(all.iter().all(|roots| roots.len() == 1 && *roots == all[0]));
        assert_eq!(
            fs::metadata(home.path().join(FILE)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_damaged_one_is_named_and_kept() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(FILE), "damaged").unwrap();
        let error = SharedTls::default().get(home.path(), Vec::new()).err().unwrap();
        assert!(error.to_string().contains("proxy-ca.key is damaged"), "{error}");
        assert_eq!(fs::read(home.path().join(FILE)).unwrap(), b"damaged");
    }
}
