use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use caged_images::{Error, format_blank_disk, initramfs};

use crate::fixture::Fixture;

const GIB: u64 = 1 << 30;

fn output(command: &mut Command) -> String {
    let output = command.env("PATH", "/usr/bin:/usr/sbin:/bin:/sbin").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn cpio_reads_the_initramfs_whatever_the_length_of_init() {
    let fixture = Fixture::new();
    let cpio = |options: &[&str]| {
        output(Command::new("cpio").args(options).stdin(File::open(fixture.path("cpio")).unwrap()))
    };
    for init in ["1", "12", "123", "1234"] {
        fs::write(fixture.path("cpio"), initramfs(init.as_bytes())).unwrap();
        assert_eq!(cpio(&["--list"]), "dev dev/console init");
        assert_eq!(cpio(&["--extract", "--to-stdout", "init"]), init);
    }
    let listing = cpio(&["--list", "--verbose", "--numeric-uid-gid"]);
    assert!(listing.contains("crw------- 1 0 0 5, 1 ") && listing.contains("-rwxr-xr-x 1 0 0 4 "));
}

#[test]
fn a_blank_disk_is_a_sparse_journalled_ext4() {
    let fixture = Fixture::new();
    for bytes in [GIB, 17 * GIB, 50 * GIB] {
        let path = fixture.path(&format!("disk of {bytes}"));
        format_blank_disk(&path, bytes).unwrap();
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.mode() & 0o777), (bytes, 0o600));
        assert!(metadata.blocks() * 512 < 4 << 20);

        output(Command::new("e2fsck").arg("-fn").arg(&path));
        let summary = output(Command::new("dumpe2fs").arg(&path));
        for expected in ["has_journal", "Block size: 4096", "Reserved block count: 0 "] {
            assert!(summary.contains(expected), "{expected}");
        }
        assert!(summary.contains(&format!("Block count: {} ", bytes / 4096)));
    }
}

#[test]
fn a_bad_size_or_an_existing_file_is_refused_and_nothing_changes() {
    let fixture = Fixture::new();
    let path = fixture.path("disk");
    for bytes in [0, GIB - 1, 50 * GIB + 1] {
        assert!(matches!(format_blank_disk(&path, bytes), Err(Error::DiskSize { .. })));
        assert!(!path.exists());
    }
    fixture.write("disk", "precious");
    assert!(format_blank_disk(&path, GIB).unwrap_err().to_string().contains("File exists"));
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}
