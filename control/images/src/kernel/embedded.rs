//! The kernel that a release carries, so that its users compile none.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

/// A `.tar.zst` of a cache entry's files. It is empty unless this is a release.
pub(super) static ARCHIVE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernel.tar.zst"));

/// Whether this program has the guest kernel inside, and so needs no tools to get it.
pub fn has_embedded_kernel() -> bool {
    !ARCHIVE.is_empty()
}

/// Writes each file to where `place` puts its name, with the permissions of any new file.
pub(super) fn unpack(archive: impl Read, place: impl Fn(&str) -> PathBuf) -> io::Result<()> {
    for entry in tar::Archive::new(zstd::Decoder::new(archive)?).entries()? {
        let mut entry = entry?;
        let path = place(&entry.path()?.file_name().unwrap_or_default().to_string_lossy());
        io::copy(&mut entry, &mut File::create(path)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Tar;

    #[test]
    fn every_file_comes_out_under_its_own_name() {
        let tar = Tar::new().file("vmlinux", b"kernel").file("SOURCE", b"where").bytes();
        let entry = tempfile::tempdir().unwrap();
        unpack(&zstd::encode_all(&tar[..], 1).unwrap()[..], |name| entry.path().join(name))
            .unwrap();
        let read = |name| std::fs::read_to_string(entry.path().join(name)).unwrap();
        assert_eq!(["vmlinux", "SOURCE"].map(read), ["kernel", "where"]);
    }
}
