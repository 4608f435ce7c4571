//! Images are read back with erofs-utils, which shares no code with the writer.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tar::EntryType;
use tempfile::TempDir;

use super::*;
use crate::testing::{Tar, header};

impl Tar {
    fn image(self) -> Image {
        Image::of(self.bytes().as_slice())
    }
}

/// An image that has passed `fsck.erofs`.
struct Image(TempDir);

impl Image {
    fn of(tar: impl Read) -> Self {
        let image = Self(TempDir::new().unwrap());
        write(tar, &File::create(image.path()).unwrap(), [7; 16]).unwrap();
        image.run("fsck.erofs", &[]);
        image
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("image")
    }

    /// Returns the tool's words, with one space after each.
    fn run(&self, tool: &str, options: &[&str]) -> String {
        let output = Command::new(tool).args(options).arg(self.path()).env("TZ", "UTC").output();
        let output = output.expect("erofs-utils is installed");
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(|w| [w, " "]).collect()
    }

    fn extract(&self) -> PathBuf {
        let dir = self.0.path().join("files");
        self.run("fsck.erofs", &[&format!("--extract={}", dir.display())]);
        dir
    }

    fn describe(&self, path: &str) -> String {
        self.run("dump.erofs", &[&format!("--path={path}")])
    }

    fn number(&self, path: &str, label: &str) -> u64 {
        let description = self.describe(path);
        let (_, rest) = description.split_once(label).expect(label);
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        File::open(self.path()).unwrap().read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    /// The bytes of an inode, for the fields that `dump.erofs` does not show.
    fn inode(&self, path: &str, length: usize) -> Vec<u8> {
        let table = u32::from_le_bytes(self.read(1024 + 40, 4).try_into().unwrap());
        self.read(u64::from(table) * 4096 + self.number(path, "NID:") * 32, length)
    }
}

fn refusal(tar: &[u8]) -> String {
    write(tar, &tempfile::tempfile().unwrap(), [7; 16]).unwrap_err().to_string()
}

#[test]
fn files_of_every_awkward_size_keep_their_bytes() {
    let sizes = [0, 1, 4095, 4096, 4097, 131_072, 131_073, 300_000];
    let content = |size| (1..=251).cycle().take(size).collect::<Vec<u8>>();
    let tar = sizes.iter().fold(Tar::new(), |tar, &n| tar.file(&format!("a/b/{n}"), &content(n)));
    let image = tar.image();
    let files = image.extract();
    for size in sizes {
        assert!(fs::read(files.join(format!("a/b/{size}"))).unwrap() == content(size), "{size}");
    }
}

#[test]
fn an_empty_archive_gives_an_empty_root() {
    let image = Tar::new().image();
    assert_eq!(fs::read_dir(image.extract()).unwrap().count(), 0);
    assert_eq!(image.number("/", "Links:"), 2);
}

#[test]
fn owners_and_times_are_kept() {
    let mut file = header(EntryType::Regular, 0);
    file.set_gid(70_000);
    let records = [("uid", &b"3000000"[..]), ("mtime", b"1700000000.25")];
    let description = Tar::new().pax(&records).entry(file, "f", b"").image().describe("/f");
    for expected in ["Uid: 3000000 ", "Gid: 70000 ", "2023-11-14 22:13:20.250000000"] {
        assert!(description.contains(expected), "{description}");
    }
}

#[test]
fn every_bit_of_the_mode_is_kept() {
    let mut setuid = header(EntryType::Regular, 0);
    setuid.set_mode(0o6111);
    let inode = Tar::new().entry(setuid, "f", b"").image().inode("/f", 6);
    assert_eq!(inode[4..], 0o106_111_u16.to_le_bytes());
}

#[test]
fn hard_links_share_an_inode_and_other_files_do_not() {
    let tar = Tar::new().file("a/one", b"1").file("a/empty", b"").file("a/void", b"");
    let image = tar.link(EntryType::Link, "b/same", "./a/one").image();
    assert_eq!(image.number("/a/one", "NID:"), image.number("/b/same", "NID:"));
    assert_ne!(image.number("/a/empty", "NID:"), image.number("/a/void", "NID:"));
    assert_eq!(image.number("/a/one", "Links:"), 2);
    assert_eq!(image.number("/a", "Links:"), 2);
    assert_eq!(image.number("/", "Links:"), 4);
}

#[test]
fn a_later_entry_replaces_a_file_but_not_a_directorys_children() {
    let tar = Tar::new().file("d/f", b"old").link(EntryType::Link, "d/kept", "d/f");
    let image = tar.file("d/f", b"new").entry(header(EntryType::Directory, 0), "d", b"").image();
    let files = image.extract();
    assert_eq!(fs::read(files.join("d/f")).unwrap(), b"new");
    assert_eq!(fs::read(files.join("d/kept")).unwrap(), b"old");
    assert_eq!(image.number("/d/kept", "Links:"), 1);
}

#[test]
fn long_names_and_targets_are_kept() {
    let (name, far) = ("n".repeat(255), "t/".repeat(2040) + "t");
    let tar = Tar::new().file(&format!("{name}/{name}"), b"deep");
    let tar = tar.link(EntryType::Symlink, "near", "/etc").link(EntryType::Symlink, "far", &far);
    let image = tar.pax(&[("path", b"two\nlines")]).file("short", b"pax").image();
    let files = image.extract();
    assert_eq!(fs::read(files.join(&name).join(&name)).unwrap(), b"deep");
    assert_eq!(fs::read(files.join("two\nlines")).unwrap(), b"pax");
    assert_eq!(fs::read_link(files.join("near")).unwrap(), Path::new("/etc"));
    assert_eq!(fs::read_link(files.join("far")).unwrap(), Path::new(&far));
}

#[test]
fn a_large_directory_lists_every_name_in_byte_order() {
    // "+" sorts before ".".
    let names: Vec<_> = (0..3000).map(|n| format!("+{n:04}{}", "x".repeat(n % 40))).collect();
    let tar = names.iter().rev().fold(Tar::new(), |tar, name| tar.file(&format!("d/{name}"), b""));
    let image = tar.image();
    let listing = image.run("dump.erofs", &["--ls", "--path=/d"]);
    let listed = listing.split(' ').filter(|word| word.starts_with(['+', '.']));
    assert!(listed.eq(names.iter().map(String::as_str).chain([".", ".."])));
}

#[test]
fn devices_and_fifos_are_kept() {
    let mut disk = header(EntryType::Block, 0);
    disk.set_device_major(0x103).unwrap();
    disk.set_device_minor(0x12345).unwrap();
    let image =
        Tar::new().entry(disk, "disk", b"").entry(header(EntryType::Fifo, 0), "p", b"").image();
    assert!(image.describe("/p").contains("FIFO"));
    assert!(image.describe("/disk").contains("block dev"));
    assert_eq!(image.inode("/disk", 20)[16..], 0x1231_0345_u32.to_le_bytes());
}

#[test]
fn binary_attributes_are_kept() {
    let records =
        [("SCHILY.xattr.security.capability", &b"\n\0\n"[..]), ("SCHILY.xattr.mac.x", b"")];
    let image = Tar::new().pax(&records).file("f", b"data").image();
    assert_eq!(image.number("/f", "Xattr size:"), 12 + 20);
    assert_eq!(&image.inode("/f", 93)[76..], b"\x0a\x06\x03\x00capability\n\0\n");
}

#[test]
fn a_file_past_four_gibibytes_streams_through() {
    const ZEROES: u64 = (4 << 30) + 512;
    let mut large = header(EntryType::Regular, ZEROES + 512);
    large.set_path("large").unwrap();
    large.set_cksum();
    let mut rest = vec![b'z'; 512];
    rest.extend(Tar::new().file("after", b"next").bytes());
    let image =
        Image::of(large.as_bytes().chain(io::repeat(0).take(ZEROES)).chain(rest.as_slice()));

    let start = |path| {
        u64::from(u32::from_le_bytes(image.inode(path, 20)[16..].try_into().unwrap())) * 4096
    };
    assert_eq!(image.number("/large", "Size:"), ZEROES + 512);
    assert_eq!(image.read(start("/large") + ZEROES - 1, 2), b"\0z");
    assert_eq!(image.read(start("/after"), 4), b"next");
    assert!(image.path().metadata().unwrap().blocks() < 4096, "zeroes take no space");
}

#[test]
fn entries_that_cannot_be_placed_are_refused_by_name() {
    let cases = [
        (Tar::new().pax(&[("path", b"a/../../x")]).file("x", b""), "its path leads upwards"),
        (Tar::new().file("a", b"").file("a/x", b""), "its parent is not a directory"),
        (Tar::new().link(EntryType::Link, "x", "absent"), "it is a hard link to no earlier file"),
        (Tar::new().file("d/f", b"").link(EntryType::Link, "d/x", "d"), "to no earlier file"),
        (Tar::new().file(&"x".repeat(256), b""), "Linux refuses its name"),
        (Tar::new().pax(&[("uid", b"4294967296")]).file("x", b""), "its owner is too large"),
        (Tar::new().pax(&[("GNU.sparse.major", b"0")]).file("x", b""), "sparse entries"),
    ];
    for (tar, reason) in cases {
        let message = refusal(&tar.bytes());
        assert!(message.contains("x\", ") && message.contains(reason), "{message}");
    }
}

#[test]
fn a_cut_archive_is_refused() {
    let tar = Tar::new().file("cut", &[1; 9000]).bytes();
    assert!(refusal(&tar[..5000]).starts_with("at \"cut\""));
}
