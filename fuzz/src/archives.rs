//! Tar archives: an image's layers, and a sandbox's file snapshots.

use arbitrary::Arbitrary;
use tar::{Builder, EntryType, Header};

use crate::words::{Few, Words};
use crate::{Number, each};

const NAMES: Words =
    Words("a b a/ b/ ../ ./ / .wh. .wh..wh..opq etc/ hosts dev .caged-snapshot.json");

/// The records of an extended header. Any other text is their value.
const RECORDS: Words = Words(
    "path linkpath size uid gid mtime comment GNU.sparse.major GNU.sparse.minor GNU.sparse.name \
     GNU.sparse.realsize SCHILY.xattr.user.a SCHILY.xattr.security.capability \
     SCHILY.xattr.system.posix_acl_access SCHILY.xattr.trusted.overlay.opaque SCHILY.xattr.",
);
const VALUES: Words = Words("a a/ ../ .wh. literal whiteout 0 1 512 4096 99999999999 \n - .");

#[derive(Arbitrary)]
enum Piece<'a> {
    Entry {
        kind: u8,
        path: Few<'a, 8>,
        link: Few<'a, 8>,
        data: Few<'a, 32>,
        mode: u16,
        id: Number,
    },
    Record(u8, Few<'a, 12>),
    /// Makes the next entry a file with holes, whose data begins with their map.
    Sparse {
        size: Number,
        extents: [(Number, u8); 2],
    },
    /// Changes a byte of the next header, whose checksum will still be right.
    Damage {
        at: u16,
        byte: u8,
    },
    EndOfLayer,
}

fn layers(input: &[u8]) -> Vec<Vec<u8>> {
    let (mut layers, mut tar) = (Vec::new(), Builder::new(Vec::new()));
    let (mut records, mut damage, mut holey) = (Vec::new(), Vec::new(), None);
    for piece in each(input).chain([Piece::EndOfLayer]) {
        match piece {
            Piece::Record(key, Few(value)) => {
                records.push((RECORDS.pick(key), VALUES.spell(value)))
            }
            Piece::Damage { at, byte } => damage.push((usize::from(at % 512), byte)),
            Piece::Sparse { size, extents } => {
                let size = size.wide().to_string().into_bytes();
                records
                    .extend([("GNU.sparse.major", b"1".into()), ("GNU.sparse.minor", b"0".into())]);
                records.push(("GNU.sparse.realsize", size));
                holey = Some(with_holes(extents));
            }
            Piece::Entry { kind, path, link, data, mode, id } => {
                if !records.is_empty() {
                    tar.append_pax_extensions(records.iter().map(|(key, it)| (*key, &it[..])))
                        .unwrap();
                    records.clear();
                }
                let data = holey.take().unwrap_or_else(|| VALUES.spell(data.0));
                let mut header = header(kind, [path.0, link.0], mode, id.wide());
                header.set_size(data.len() as u64);
                damage.drain(..).for_each(|(at, byte)| header.as_mut_bytes()[at] = byte);
                header.set_cksum();
                tar.append(&header, &data[..]).unwrap();
            }
            Piece::EndOfLayer => {
                let done = std::mem::replace(&mut tar, Builder::new(Vec::new()));
                layers.push(done.into_inner().unwrap());
            }
        }
    }
    layers
}

fn header(kind: u8, [path, link]: [&[u8]; 2], mode: u16, id: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::new(b"0125346LKSgx"[usize::from(kind % 12)]));
    let fields = header.as_old_mut();
    for (field, words) in [(&mut fields.name, path), (&mut fields.linkname, link)] {
        field.iter_mut().zip(NAMES.spell(words)).for_each(|(to, from)| *to = from);
    }
    header.set_mode(mode.into());
    header.set_uid(id);
    header.set_gid(0);
    header.set_mtime(id);
    header
}

fn with_holes(extents: [(Number, u8); 2]) -> Vec<u8> {
    let lines = extents.map(|(offset, len)| format!("{}\n{len}\n", offset.wide()));
    let mut data = format!("2\n{}", lines.concat()).into_bytes();
    data.resize(512, 0);
    data.extend(extents.iter().flat_map(|&(_, len)| vec![7; len.into()]));
    data
}

/// From layers to a root file system, and on to its EROFS disk.
pub fn image_layers(input: &[u8]) {
    let _ = caged_images::convert_layers(&layers(input), tempfile::tempdir().unwrap().path());
}

/// What joining the archives makes must itself be accepted.
pub fn file_snapshots(input: &[u8]) {
    let flatten = |layers: &[Vec<u8>]| {
        let mut joined = Vec::new();
        caged_archive::flatten(layers.len(), |index| Ok(&layers[index][..]), None, &mut joined)
            .map(|_| joined)
    };
    if let Ok(joined) = flatten(&layers(input)) {
        flatten(&[joined]).unwrap();
    }
}
