//! The archive that the guest kernel unpacks as its first root file system.
//!
//! The format is cpio's "newc": see `Documentation/driver-api/early-userspace/buffer-format.rst`.

const DIRECTORY: usize = 0o040_000;
const CHARACTER_DEVICE: usize = 0o020_000;
const REGULAR_FILE: usize = 0o100_000;
const CONSOLE: (usize, usize) = (5, 1);
const NO_DEVICE: (usize, usize) = (0, 0);

/// Returns an uncompressed initramfs that runs `init` as PID 1.
///
/// It also holds `/dev/console`, which the kernel opens as the standard streams of `init`.
pub fn initramfs(init: &[u8]) -> Vec<u8> {
    let mut archive = Vec::with_capacity(init.len() + 512);
    append(&mut archive, "dev", DIRECTORY | 0o755, NO_DEVICE, &[]);
    append(&mut archive, "dev/console", CHARACTER_DEVICE | 0o600, CONSOLE, &[]);
    append(&mut archive, "init", REGULAR_FILE | 0o755, NO_DEVICE, init);
    append(&mut archive, "TRAILER!!!", 0, NO_DEVICE, &[]);
    archive
}

fn append(archive: &mut Vec<u8>, name: &str, mode: usize, device: (usize, usize), data: &[u8]) {
    let (inode, links, size, name_size) = (archive.len() + 1, 1, data.len(), name.len() + 1);
    // The zeroes are the owner, group, time, the archive's own device and the unused checksum.
    let fields = [inode, mode, 0, 0, links, 0, size, 0, 0, device.0, device.1, name_size, 0];
    archive.extend(b"070701");
    for field in fields {
        archive.extend(format!("{field:08x}").bytes());
    }
    archive.extend(name.bytes().chain([0]));
    archive.resize(archive.len().next_multiple_of(4), 0);
    archive.extend(data);
    archive.resize(archive.len().next_multiple_of(4), 0);
}
