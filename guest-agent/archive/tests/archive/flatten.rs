//! Joining archives, and refusing bad ones.

use std::io::{self, Read};
use std::sync::LazyLock;

use caged_archive::{Error, flatten};
use proptest::prelude::*;
use tar::{EntryType, Header};

use crate::world::{describe, folder, join, names, sh, tar, untar};

/// The message for a layer that follows a good one. Nothing may have been written.
fn refusal(layer: &[u8]) -> String {
    let (layers, mut out) = ([&*tar("seq 99999 > good", "good"), layer], Vec::new());
    let error = flatten(2, |layer| Ok(layers[layer]), Some(b"{}"), &mut out).unwrap_err();
    assert!(out.is_empty() && !error.is_output());
    error.to_string()
}

#[test]
fn replaced_contents_go_and_deletions_stay() {
    let layers = [
        tar("mkdir d e; echo secret | tee a b d/x e/y; ln a twin; echo one > c", "a b c d e"),
        tar("echo two > a; touch .wh.b .wh.d .wh.image e", "a .wh.b .wh.d .wh.image e"),
        tar("mkdir d; touch d/new", "d"),
    ];
    let joined = join(&layers);
    assert_eq!(names(&joined), ".wh.b .wh.image c d/ d/.wh..wh..opq a e d/new");
    assert!(!joined.windows(6).any(|bytes| bytes == b"secret"));
}

#[test]
fn a_hard_link_outlives_its_first_name() {
    let layers = [tar("echo old > a; ln a b; ln a c", "a b c"), tar("echo new > a", "a")];
    let to = folder(":");
    untar(&join(&layers), to.path(), &["-x"]);
    assert_eq!(sh(to.path(), "cat a b c; stat -c %h a b"), "new\nold\nold\n1\n2\n");
}

#[test]
fn a_label_comes_first_and_is_handed_back() {
    let (files, mut labelled, mut plain) = (tar("touch a", "a"), Vec::new(), Vec::new());
    assert_eq!(flatten(1, |_| Ok(&*files), Some(b"{}"), &mut labelled).unwrap(), None);
    assert_eq!(names(&labelled), ".caged-snapshot.json a");
    assert_eq!(flatten(1, |_| Ok(&*labelled), None, &mut plain).unwrap().unwrap(), b"{}");
    assert_eq!(names(&plain), "a");
}

#[test]
fn each_of_gnu_tars_formats_is_read() {
    let from = folder(
        "long=$(printf %090d 0); mkdir -p $long/$long; echo a > $long/$long/a; ln -s $long link
        for at in $(seq 30); do echo $at | dd of=sparse bs=8k seek=$((at * 2)) status=none; done
        truncate -s 900k sparse; ln sparse twin; mkfifo fifo; find . -exec touch -h -d @1000 {} +",
    );
    for options in ["--format=gnu --sparse", "--format=pax --sparse", "--format=ustar"] {
        let archive = tar(":", &format!("{options} -C {} .", from.path().display()));
        let to = folder(":");
        untar(&join(&[archive]), to.path(), &["-xp"]);
        assert_eq!(describe(to.path()), describe(from.path()), "{options}");
    }
}

#[test]
fn bad_archives_are_refused_with_the_cause() {
    let whole = tar("seq 999 > a; touch b", "-b1 a b");
    let mut flipped = whole.clone();
    flipped[whole.len() - 3 * 512] ^= 1;
    let mut huge = Header::new_ustar();
    huge.set_entry_type(EntryType::XHeader);
    huge.set_size(1 << 40);
    huge.set_cksum();
    let cases = [
        (tar("touch a", "-P ../in/a"), "has `..` in it"),
        (tar("touch a; ln a b", "-P --transform=s,a,../a,RSh a b"), "has `..` in it"),
        (tar("touch .wh...", ".wh..."), "has `..` in it"),
        (tar("mkdir d; touch d/x; ln -s d link", "link link/x"), "inside a file or a link"),
        (tar("touch a; ln a b", "--transform=s,a,z,RSh a b"), "names no earlier file"),
        (tar("truncate -s 1M a", "--format=pax -S --sparse-version=0.1 a"), "not supported"),
        (tar("seq 99999 > .caged-snapshot.json", ".caged-snapshot.json"), "label of over"),
        (tar("seq 999 > a", "-z a"), "not a tar archive"),
        (b"hello".to_vec(), "not a tar archive"),
        (huge.as_bytes().to_vec(), "1 MiB of headers"),
        (flipped, "checksum"),
        ([&*whole, &whole].concat(), "follows its end"),
    ];
    for (archive, cause) in cases {
        let message = refusal(&archive);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    for len in (0..whole.len()).step_by(512).chain([700, whole.len() - 1]) {
        assert!(refusal(&whole[..len]).contains("truncated"), "{len} bytes");
    }
}

#[test]
fn a_readers_last_word_is_heard_and_a_writers_failure_is_told_apart() {
    struct BadChecksum;
    impl Read for BadChecksum {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad checksum"))
        }
    }
    let archive = tar("touch a", "a");
    let read = flatten(1, |_| Ok(archive.chain(BadChecksum)), None, io::sink());
    assert!(matches!(read, Err(Error::Read(_))), "{read:?}");
    assert!(flatten(1, |_| Ok(&*archive), None, &mut [0; 9][..]).unwrap_err().is_output());
}

#[test]
fn too_much_data_is_refused_from_its_header() {
    let mut header = tar::Header::new_gnu();
    header.set_path("bomb").unwrap();
    header.set_size(65 << 30);
    header.set_cksum();
    assert!(refusal(header.as_bytes()).contains("over 64 GiB"));
}

#[test]
fn a_short_archive_cannot_fill_memory_with_folders() {
    let mut builder = tar::Builder::new(Vec::new());
    for number in 0..2000 {
        let mut header = Header::new_gnu();
        header.set_metadata(&std::fs::metadata("/").unwrap());
        let path = format!("{number}/{}", "d/".repeat(1000));
        builder.append_data(&mut header, path, io::empty()).unwrap();
    }
    assert!(refusal(&builder.into_inner().unwrap()).contains("too many entries"));
}

static SAMPLES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let script = "mkdir d; echo a > d/a; truncate -s 1M d/a; ln d/a b; ln -s $(printf %0120d 0) c";
    ["gnu", "pax"].map(|format| tar(script, &format!("-b1 -S --format={format} d b c")))
});

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_is_refused_or_gives_a_sound_archive(
        sample in 0..2usize,
        damage in prop::collection::vec(
            (0..20usize, 0..200usize, prop::sample::select(&b"\0\n\x80\xff ./-0179LSx"[..])),
            1..4,
        ),
    ) {
        let mut archive = SAMPLES[sample].clone();
        for (block, offset, byte) in damage {
            let Some(block) = archive.chunks_mut(512).nth(block) else { continue };
            block[offset] = byte;
            if block[257..].starts_with(b"ustar") {
                let mut header = Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
        }
        let mut out = Vec::new();
        match flatten(1, |_| Ok(&*archive), None, &mut out) {
            Ok(_) => prop_assert_eq!(names_and_sizes(&join(&[&out])), names_and_sizes(&out)),
            Err(_) => prop_assert!(out.is_empty()),
        }
    }
}

/// As the tar crate reads them.
fn names_and_sizes(archive: &[u8]) -> std::collections::BTreeSet<(Vec<u8>, u64)> {
    let mut archive = tar::Archive::new(archive);
    let entries = archive.entries().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.path_bytes().into_owned(), entry.size())).collect()
}
