//! Finding the host programs that builds need. Packages go by their Debian names.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::Error;

/// Searches `PATH`, then the `sbin` directories that an ordinary user's `PATH` leaves out.
pub(crate) fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(program))
        .find(|file| {
            file.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
        })
}

/// Takes pairs of a package and a program or absolute path that it installs.
fn missing(needs: &[(&'static str, &str)]) -> Vec<&'static str> {
    let present = |proof: &str| {
        if proof.starts_with('/') { Path::new(proof).exists() } else { find(proof).is_some() }
    };
    needs.iter().filter(|(_, proof)| !present(proof)).map(|(package, _)| *package).collect()
}

/// The Debian packages that this host lacks to build the guest kernel.
pub fn missing_kernel_tools() -> Vec<&'static str> {
    missing(&[
        ("bc", "bc"),
        ("binutils", "ld"),
        ("bison", "bison"),
        ("flex", "flex"),
        ("gcc", "gcc"),
        ("libc6-dev", "/usr/include/stdio.h"),
        ("libelf-dev", "/usr/include/gelf.h"),
        ("lz4", "lz4"),
        ("make", "make"),
        ("tar", "tar"),
        ("xz-utils", "xz"),
    ])
}

/// The Debian packages that this host lacks for this user to build a template.
pub fn missing_template_tools() -> Vec<&'static str> {
    let mut needs = vec![("debian-archive-keyring", DEBIAN_KEYRING), ("mmdebstrap", "mmdebstrap")];
    if !is_root() {
        needs.push(("uidmap", "newuidmap"));
    }
    missing(&needs)
}

pub(crate) const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn require(purpose: &'static str, packages: Vec<&'static str>) -> Result<(), Error> {
    if packages.is_empty() { Ok(()) } else { Err(Error::MissingTools { purpose, packages }) }
}

/// Picks the line of a failed tool's output that best explains the failure.
pub(crate) fn failure_reason(output: &str) -> Option<&str> {
    let mut lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_error = |line: &&str| line.starts_with("E: ") || line.contains("error: ");
    // The first error is the cause, and those after it are its echoes.
    lines.clone().find(is_error).or_else(|| lines.next_back())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_packages_are_named_with_the_command_that_installs_them() {
        let packages = missing(&[("dash", "sh"), ("a", "no-such-program"), ("b", "/no/such/file")]);
        let message = require("build", packages).unwrap_err().to_string();
        assert!(message.ends_with("`sudo apt-get install a b`"), "{message}");
    }

    #[test]
    fn the_reason_is_the_first_error_or_else_the_last_line() {
        assert_eq!(failure_reason("CC a.o\na.c: error: no\nmake: Error 1"), Some("a.c: error: no"));
        assert_eq!(failure_reason("one\ntwo\n\n"), Some("two"));
        assert_eq!(failure_reason(""), None);
    }
}
