//! What is written is listed with GNU tar, which shares no code with the writer.

use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::{any, proptest};
use tar::EntryType::{self, Link, Symlink};
use tempfile::NamedTempFile;

use super::*;
use crate::testing::{Tar, header};

struct Flat(NamedTempFile);

impl Flat {
    fn of(layers: impl IntoIterator<Item = Tar>) -> Self {
        Self::try_of(layers.into_iter().map(Tar::bytes)).unwrap()
    }

    fn try_of(layers: impl IntoIterator<Item = Vec<u8>>) -> io::Result<Self> {
        let mut rootfs = Rootfs::new(&std::env::temp_dir())?;
        layers.into_iter().try_for_each(|layer| rootfs.add_layer(layer.as_slice()))?;
        let tar = NamedTempFile::new()?;
        rootfs.write(tar.reopen()?).map(|()| Self(tar))
    }

    fn tar(&self, arguments: &[&str]) -> String {
        let mut tar = Command::new("tar");
        let output =
            tar.arg("-f").arg(self.0.path()).args(arguments).env("TZ", "UTC").output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Each path, with its target if it is a link. Leaves out the directories of every image.
    fn paths(&self) -> Vec<String> {
        let listing = self.tar(&["-tv"]);
        let paths = listing.lines().filter_map(|line| Some(line.split_once(" ./")?.1));
        paths
            .filter(|path| DIRECTORIES.iter().all(|(dir, _)| dir != path))
            .map(Into::into)
            .collect()
    }

    fn read(&self, path: &str) -> String {
        self.tar(&["-xO", &format!("./{path}")])
    }

    fn describe(&self, path: &str) -> String {
        let options = ["-tvv", "--xattrs", "--xattrs-include=*", "--full-time"];
        self.tar(&[&options[..], &["--no-recursion", &format!("./{path}")]].concat())
    }
}

fn refusal(tar: Tar) -> String {
    Flat::try_of([tar.bytes()]).err().expect("it was accepted").to_string()
}

#[test]
fn a_whiteout_hides_a_file_or_a_tree_of_lower_layers_only() {
    let lower = Tar::new().file("a", b"").file("b", b"old").file("d/e/f", b"");
    let upper = Tar::new().file("b", b"new").file(".wh.a", b"").file(".wh.b", b"");
    let flat = Flat::of([lower, upper.file("./.wh.d", b"").file("absent/.wh.x", b"")]);
    assert_eq!(flat.paths(), ["b"]);
    assert_eq!(flat.read("b"), "new");
}

#[test]
fn an_opaque_directory_keeps_its_own_layers_files_wherever_the_marker_stands() {
    let lower = Tar::new().file("d/old", b"").file("d/sub/old", b"").file("other", b"");
    let upper = Tar::new().file("d/sub/early", b"").file("d/.wh..wh..opq", b"").file("d/late", b"");
    assert_eq!(Flat::of([lower, upper]).paths(), ["d", "d/late", "d/sub", "d/sub/early", "other"]);
}

#[test]
fn an_opaque_directory_that_replaces_a_link_spares_its_target() {
    let lower = Tar::new().file("real/f", b"").link(Symlink, "lib", "real");
    let upper = Tar::new().directory("lib").file("lib/.wh..wh..opq", b"").file("lib/g", b"");
    assert_eq!(Flat::of([lower, upper]).paths(), ["lib", "lib/g", "real", "real/f"]);
}

#[test]
fn a_file_and_a_directory_replace_each_other() {
    let lower = Tar::new().file("a/child", b"").file("b", b"");
    let upper = Tar::new().file("a", b"").directory("b").file("b/child", b"");
    assert_eq!(Flat::of([lower, upper]).paths(), ["a", "b", "b/child"]);
}

#[test]
fn hard_links_cross_layers_and_outlive_their_target() {
    let flat = Flat::of([
        Tar::new().file("target", b"old").link(Link, "z", "target"),
        Tar::new().link(Link, "a", "/target"),
        Tar::new().file("target", b"new"),
    ]);
    assert_eq!(flat.paths(), ["a", "target", "z link to ./a"]);
    assert_eq!([flat.read("a"), flat.read("target")], ["old", "new"]);
}

#[test]
fn a_child_under_a_link_lands_inside_the_image() {
    let links = Tar::new().link(Symlink, "d/absolute", "/x").link(Symlink, "d/up", "../../../y");
    let upper = Tar::new().file("d/absolute/f", b"").file("d/up/g", b"").file("d/up/gone", b"");
    let flat = Flat::of([links, upper, Tar::new().file("d/up/.wh.gone", b"")]);
    let expected = ["d", "d/absolute -> /x", "d/up -> ../../../y", "x", "x/f", "y", "y/g"];
    assert_eq!(flat.paths(), expected);
}

#[test]
fn attributes_and_long_names_are_kept_but_not_overlayfs_orders() {
    let mut file = header(EntryType::Regular, 0);
    file.set_mode(0o4111);
    let records = [
        ("SCHILY.xattr.user.note", &b"two\nlines"[..]),
        ("SCHILY.xattr.trusted.overlay.redirect", b"/x"),
        ("uid", b"3000000"),
        ("mtime", b"1700000000.25"),
    ];
    // The length of this name's PAX record gains a digit by counting its own.
    let name = vec!["n".repeat(197); 5].join("/");
    let target = "t//".repeat(50);
    let tar = Tar::new().pax(&records).entry(file, &name, b"");
    let flat = Flat::of([tar.pax(&[("linkpath", target.as_bytes())]).link(Symlink, "l", "t")]);
    let description = flat.describe(&name);
    for expected in ["---s--x--x", "3000000/0", "2023-11-14 22:13:20.25", "x: 9 user.note"] {
        assert!(description.contains(expected), "{description}");
    }
    assert!(!description.contains("overlay"), "{description}");
    assert!(flat.describe("l").contains(&target));
}

#[test]
fn what_a_sandbox_needs_is_added_and_what_is_there_is_kept() {
    let tar = Tar::new().directory("root").link(Symlink, "tmp", "var/tmp");
    let flat = Flat::of([tar.link(Symlink, "etc/resolv.conf", "../run/resolver/stub")]);
    assert_eq!(flat.paths(), ["tmp -> var/tmp", "var", "var/tmp"]);
    for (path, mode) in
        [("root", "drwxr-xr-x"), ("var/tmp", "drwxrwxrwt"), ("workspace", "drwxr-xr-x")]
    {
        assert!(flat.describe(path).starts_with(mode), "{path}");
    }
}

#[test]
fn a_layer_may_end_right_after_its_last_byte_of_data() {
    let layer = Tar::new().file("f", b"data").bytes()[..516].to_vec();
    assert_eq!(Flat::try_of([layer]).unwrap().read("f"), "data");
}

#[test]
fn archives_that_would_exhaust_the_host_are_refused() {
    let sparse = |size: &[u8], map: &[u8]| {
        let tar = Tar::new().pax(&[("GNU.sparse.major", b"1"), ("GNU.sparse.realsize", size)]);
        tar.file("f", map)
    };
    let (deep, huge) = ("d/".repeat(400), vec![b'x'; 600_000]);
    let cases = [
        (Tar::new().link(Symlink, "a", "b").link(Symlink, "b", "a").file("a/f", b""), "many links"),
        (Tar::new().pax(&[("size", b"18446744073709551615")]).file("f", b""), "64 GiB"),
        (sparse(b"1000000000000", b"0\n"), "64 GiB"),
        (sparse(b"9", b"1\n18446744073709551615\n2\n"), "map of holes"),
        (Tar::new().pax(&[("a", &huge)]).pax(&[("b", &huge)]).file("f", b""), "over 1 MiB"),
        (Tar::new().file(&format!("{}f", deep.repeat(6)), b""), "too long"),
        (
            Tar::new().link(Symlink, "l", &deep).file(&format!("l/{}f", deep.repeat(5)), b""),
            "too long",
        ),
    ];
    for (tar, reason) in cases {
        let message = refusal(tar);
        assert!(message.contains(reason), "{message}");
    }
}

proptest! {
    /// Checksums are mended, so that the damage gets past them.
    #[test]
    fn a_damaged_layer_is_refused_or_gives_an_archive_that_is_accepted(
        changes in vec((0..4096_usize, any::<u8>()), 1..40),
    ) {
        let tar = Tar::new().directory("d").link(Symlink, "l", "d").file("l/.wh.x", b"");
        let tar = tar.pax(&[("SCHILY.xattr.user.a", b"b")]).file("d/f", b"data");
        let mut bytes = tar.link(Link, "h", "l/f").bytes();
        for (index, byte) in changes {
            bytes[index] = byte;
        }
        for start in [0, 1, 2, 3, 5, 7].map(|record| record * 512) {
            let mut header = tar::Header::from_byte_slice(&bytes[start..start + 512]).clone();
            header.set_cksum();
            bytes[start..start + 512].copy_from_slice(header.as_bytes());
        }
        if let Ok(flat) = Flat::try_of([bytes]) {
            Rootfs::new(&std::env::temp_dir())?.add_archive(flat.0.reopen()?)?;
        }
    }
}
