use std::os::unix::fs::{MetadataExt, symlink};

use tar::EntryType::{Char, Directory, GNULongName, Link, Regular, Symlink};
use tar::Header;
use tempfile::TempDir;

use super::*;

/// Each entry is a kind, a name, and a link's target or a file's contents.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (link, data) = if matches!(kind, Link | Symlink) { (text, "") } else { ("", text) };
        let mut header = Header::new_gnu();
        // The setters refuse the names that matter here.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o6755);
        header.set_size(data.len() as u64);
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// A folder with a file `secret`, beside which the target is `out`.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        fs::write(host.path("secret"), "ours").unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn unpack(&self, mut archive: &[u8]) -> Result<u64, String> {
        let result = unpack(&mut archive, &self.path("out"));
        assert_eq!(fs::read_to_string(self.path("secret")).unwrap(), "ours");
        assert_eq!(self.path("secret").metadata().unwrap().nlink(), 1);
        let mut names = fs::read_dir(self.0.path()).unwrap().map(|name| name.unwrap().file_name());
        assert!(names.all(|name| name == "secret" || name == "out"));
        result.map_err(|error| format!("{error:#}"))
    }
}

const ROOT: (EntryType, &str, &str) = (Directory, "./", "");

#[test]
fn nothing_is_written_outside_the_target() {
    let up = (Symlink, "up", "..");
    for (entries, expected) in [
        (&[ROOT, (Regular, "../secret", "x")][..], "leads out"),
        (&[ROOT, (Regular, "/secret", "x")], "leads out"),
        (&[ROOT, up, (Regular, "up/secret", "x")], "leads out"),
        (&[ROOT, up, (Directory, "up", "")], "in the folder's place"),
        (&[ROOT, (Link, "a", "../secret")], "leads out"),
        (&[ROOT, up, (Link, "a", "up/secret")], "leads out"),
        (&[ROOT, (Directory, "a", ""), (Link, "b", "a")], "not a file"),
        (&[ROOT, (Symlink, ".", "..")], "second root"),
        (&[(Symlink, "a", ".")], "neither a file nor a folder"),
        (&[(Regular, "a", "x"), (Regular, "secret", "x")], "more than the one file"),
        (&[(GNULongName, "a", &"a".repeat(2 << 20)), ROOT], "too long"),
    ] {
        let error = Host::new().unpack(&archive(entries)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_link_is_replaced_and_not_written_through() {
    let host = Host::new();
    symlink("secret", host.path("out")).unwrap();
    assert_eq!(host.unpack(&archive(&[(Regular, "../secret", "theirs")])), Ok(0));
    assert_eq!(fs::read_to_string(host.path("out")).unwrap(), "theirs");
}

#[test]
fn links_and_modes_are_kept_but_not_devices_or_set_uid() {
    let host = Host::new();
    let entries =
        [ROOT, (Regular, "a", "x"), (Link, "b", "./a"), (Symlink, "c", "a"), (Char, "d", "")];
    assert_eq!(host.unpack(&archive(&entries)), Ok(1));
    let file = host.path("out/c").metadata().unwrap();
    assert_eq!((file.mode() & 0o7777, file.nlink()), (0o755, 2));
    assert_eq!(fs::read_dir(host.path("out")).unwrap().count(), 3);
}

#[test]
fn a_copy_that_is_cut_short_leaves_the_old_file() {
    let host = Host::new();
    fs::write(host.path("out"), "old").unwrap();
    let error = host.unpack(&archive(&[(Regular, "a", "newer")])[..514]).unwrap_err();
    assert!(error.contains("only a part"), "{error}");
    assert_eq!(fs::read_to_string(host.path("out")).unwrap(), "old");
}

#[test]
fn a_hard_link_to_a_symbolic_link_becomes_another() {
    let host = Host::new();
    let entries = [ROOT, (Symlink, "a", "../secret"), (Link, "b", "a")];
    assert_eq!(host.unpack(&archive(&entries)), Ok(0));
    assert_eq!(fs::read_link(host.path("out/b")).unwrap(), Path::new("../secret"));
}
