//! `HOST:GUEST[:ro]`, as the file and `--mount` take it.

use std::path::Path;

use caged_api::Mount;

use crate::Error;
use crate::plan::real_path;

const MEND: &str = "write it as HOST:GUEST or HOST:GUEST:ro, as in ./data:/data:ro";

/// Reads a mount. Its host's folder stays as it was typed, and may have colons in it.
pub fn parse_mount(text: &str) -> Result<Mount, &'static str> {
    let (places, read_only) = match text.rsplit_once(':') {
        Some((places, mode)) if mode.eq_ignore_ascii_case("ro") => (places, true),
        Some((places, mode)) if mode.eq_ignore_ascii_case("rw") => (places, false),
        _ => (text, false),
    };
    let (host, guest) = places.rsplit_once(':').ok_or(MEND)?;
    let (host, guest) = (host.trim(), guest.trim());
    if host.is_empty() || !guest.starts_with('/') || text.contains(char::is_control) {
        return Err(MEND);
    }
    let parts: Vec<_> = guest.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err("give the folder in the sandbox without `..`");
    }
    Ok(Mount { host: host.into(), guest: format!("/{}", parts.join("/")), read_only })
}

/// The same mount, with its host's folder absolute and free of links. `~` is the user's home.
pub fn locate_mount(mount: &Mount, from: &Path) -> Result<Mount, Error> {
    let path = real_path(&mount.host, from, "mount")?;
    match path.to_str().filter(|_| path.is_dir()) {
        Some(host) => Ok(Mount { host: host.into(), ..mount.clone() }),
        None => Err(Error::Refused {
            file: path,
            reason: "cannot be mounted; give a folder whose path is UTF-8",
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_from_its_end() {
        for (typed, read) in [
            ("./data:/data", "./data:/data"),
            ("~/a:b://workspace/./c/:RO", "~/a:b:/workspace/c:ro"),
            (r"C:\data:/data:rw", r"C:\data:/data"),
        ] {
            assert_eq!(parse_mount(typed).unwrap().to_string(), read);
        }
        for wrong in ["", "data", "a:ro", ":/a", "a:b", "a:/b:readonly", "a:/b/../c", "a\n:/b"] {
            assert!(parse_mount(wrong).is_err(), "{wrong}");
        }
    }
}
