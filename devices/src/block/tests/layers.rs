//! The layered disk, against a plain array of bytes.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

use proptest::prelude::*;
use vm_memory::VolatileSlice;

use super::{content_of, file_with, share};
use crate::block::{Disk, DiskError};
use crate::testing::{pattern, seeded};

/// The tests work on a window that spans the border between two tables.
const WINDOW: usize = 256 << 10;
const START: u64 = (32 << 20) - WINDOW as u64 / 2;

static BASE: LazyLock<File> = LazyLock::new(|| {
    let base = file_with(&[]);
    base.write_all_at(&pattern(0, WINDOW), START).unwrap();
    base
});

#[derive(Clone, Debug)]
enum Change {
    Write(Range<usize>, u8),
    Zero(Range<usize>, bool),
}

fn open(frozen: &[File], live: &File) -> Result<Disk, DiskError> {
    Disk::layered(share(&BASE), frozen.iter().map(share).collect(), share(live))
}

fn read(disk: &Disk, range: Range<usize>) -> Vec<u8> {
    let mut bytes = vec![0xee; range.len()];
    disk.read(START + range.start as u64, VolatileSlice::from(&mut bytes[..]).into()).unwrap();
    bytes
}

fn apply(change: &Change, disk: &mut Disk, model: &mut [u8]) {
    match change.clone() {
        Change::Write(range, seed) => {
            let (offset, mut data) = (START + range.start as u64, pattern(seed, range.len()));
            disk.write(offset, VolatileSlice::from(&mut data[..]).into()).unwrap();
            model[range].copy_from_slice(&data);
        }
        Change::Zero(range, release) => {
            disk.zero(START + range.start as u64..START + range.end as u64, release).unwrap();
            model[range].fill(0);
        }
    }
}

/// A closed layer that holds the whole window.
fn full_layer() -> File {
    let live = file_with(&[]);
    let mut disk = open(&[], &live).unwrap();
    apply(&Change::Write(0..WINDOW, 1), &mut disk, &mut vec![0; WINDOW]);
    disk.close().unwrap();
    live
}

fn range() -> impl Strategy<Value = Range<usize>> {
    (0..WINDOW / 512, prop_oneof![0..20_usize, 0..300_usize])
        .prop_map(|(sector, count)| sector * 512..((sector + count) * 512).min(WINDOW))
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let write = (range(), 1..=u8::MAX).prop_map(|(range, seed)| Change::Write(range, seed));
    let zero = (range(), any::<bool>()).prop_map(|(range, release)| Change::Zero(range, release));
    prop::collection::vec(prop_oneof![2 => write, 1 => zero], 0..8)
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_disk_in_use_can_be_frozen_forked_and_merged(
        lives in prop::collection::vec((changes(), any::<bool>()), 1..5),
    ) {
        let (mut model, mut frozen, mut live) = (pattern(0, WINDOW), Vec::new(), file_with(&[]));
        let mut disk = open(&frozen, &live).unwrap();
        for (changes, merge) in lives {
            changes.iter().for_each(|change| apply(change, &mut disk, &mut model));
            prop_assert!(matches!(disk.freeze(share(&live)), Err(DiskError::NotEmpty)));
            frozen.push(std::mem::replace(&mut live, file_with(&[])));
            disk.freeze(share(&live)).unwrap();
            if merge {
                let merged = file_with(&[]);
                Disk::merge(&BASE, &frozen, &merged).unwrap();
                disk.replace_frozen(vec![share(&merged)]).unwrap();
                frozen = vec![merged];
            }
            // Opened anew, so that the locks are not the disk's own.
            let reopen = |file: &File| File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
            let fork = open(&frozen.iter().map(reopen).collect::<Vec<_>>(), &file_with(&[])).unwrap();
            prop_assert!(read(&fork, 0..WINDOW) == model);
            prop_assert!(read(&disk, 0..WINDOW) == model);
        }
    }

    #[test]
    fn layers_read_like_one_array_when_reopened_or_frozen(
        lives in prop::collection::vec((changes(), any::<bool>(), range()), 1..6),
    ) {
        let (mut model, mut frozen, mut live) = (pattern(0, WINDOW), Vec::new(), file_with(&[]));
        for (changes, freeze, part) in lives {
            let mut disk = open(&frozen, &live).unwrap();
            let below: Vec<_> = frozen.iter().map(content_of).collect();
            for change in &changes {
                apply(change, &mut disk, &mut model);
                prop_assert!(read(&disk, part.clone()) == model[part.clone()]);
            }
            disk.close().unwrap();
            prop_assert!(frozen.iter().map(content_of).eq(below));
            if freeze {
                frozen.push(std::mem::replace(&mut live, file_with(&[])));
            }
        }
        prop_assert!(read(&open(&frozen, &live).unwrap(), 0..WINDOW) == model);
    }

    /// Between two barriers, the host may have stored any of the sectors written and lost the rest.
    #[test]
    fn a_crash_leaves_each_sector_as_flushed_or_as_written_since(
        flushed in changes(),
        unflushed in changes(),
        survives in prop::collection::vec(any::<bool>(), 61),
    ) {
        let (mut model, live) = (pattern(0, WINDOW), file_with(&[]));
        let mut disk = open(&[], &live).unwrap();
        flushed.iter().for_each(|change| apply(change, &mut disk, &mut model));
        disk.flush().unwrap();
        let (mut versions, mut durable) = (vec![model.clone()], vec![content_of(&live)]);
        for change in &unflushed {
            apply(change, &mut disk, &mut model);
            versions.push(model.clone());
        }
        let barrier = |_: &mut _| {
            durable.push(content_of(&live));
            Ok(())
        };
        disk.live().unwrap().save(barrier).unwrap();

        for [before, after] in durable.array_windows() {
            let mut crashed = before.clone();
            for (index, sector) in after.chunks(512).enumerate() {
                if survives[index % survives.len()] {
                    crashed.resize(crashed.len().max((index + 1) * 512), 0);
                    crashed[index * 512..][..512].copy_from_slice(sector);
                }
            }
            let found = read(&open(&[], &file_with(&crashed)).unwrap(), 0..WINDOW);
            for (index, sector) in found.chunks(512).enumerate() {
                prop_assert!(versions.iter().any(|version| &version[index * 512..][..512] == sector));
            }
        }
        let saved = file_with(durable.last().unwrap());
        prop_assert!(read(&open(&[], &saved).unwrap(), 0..WINDOW) == model);
    }
}

#[test]
fn a_layer_that_a_release_wrote_reads_as_it_did() {
    let middle = WINDOW / 2;
    let changes = [Change::Write(middle - 512..middle + 8192, 9), Change::Zero(0..8192, true)];
    let (live, mut model) = (file_with(&[]), pattern(0, WINDOW));
    let mut disk = open(&[], &live).unwrap();
    changes.iter().for_each(|change| apply(change, &mut disk, &mut model));

    let released = file_with(include_bytes!("released/0.1.0.layer"));
    let as_frozen = open(&[share(&released)], &file_with(&[])).unwrap();
    assert!(read(&as_frozen, 0..WINDOW) == model);
    drop(as_frozen);
    assert!(read(&open(&[], &released).unwrap(), 0..WINDOW) == model);
}

#[test]
fn a_new_layer_of_a_large_disk_is_tiny() {
    let (base, live) = (file_with(&[]), file_with(&[]));
    base.set_len(50 << 30).unwrap();
    Disk::layered(base, vec![], share(&live)).unwrap();
    let content = content_of(&live);
    assert_eq!(content.len(), 12 << 10);
    assert_eq!(content[..24], *b"CAGEDLYR\x01\0\0\0\0\0\0\0\0\0\0\x80\x0c\0\0\0");
}

#[test]
fn a_discard_gives_space_back_and_hides_what_lies_below() {
    let live = full_layer();
    let before = live.metadata().unwrap().blocks();
    let mut disk = open(&[full_layer()], &live).unwrap();
    apply(&Change::Zero(0..WINDOW, true), &mut disk, &mut vec![0; WINDOW]);
    assert!(read(&disk, 0..WINDOW) == vec![0; WINDOW]);
    assert!(live.metadata().unwrap().blocks() < before / 2);
}

#[test]
fn a_file_that_is_no_sound_layer_is_refused_and_left_alone() {
    let sound = content_of(&full_layer());
    let with = |offset: usize, byte| [&sound[..offset], &[byte], &sound[offset + 1..]].concat();
    for (content, problem) in [
        (b"notes".to_vec(), "is not one"),
        (with(0, b'X'), "is not one"),
        (with(8, 2), "format version 2"),
        (with(21, 1), "use the base it was made on"),
        (sound[..4098].to_vec(), "cut short"),
        (sound[..sound.len() - 1].to_vec(), "cut short"),
        // The second table is said to be where the first one is.
        (with(4100, sound[4096]), "overlap"),
    ] {
        let file = file_with(&content);
        for result in [open(&[], &file), open(&[share(&file)], &file_with(&[]))] {
            let message = result.unwrap_err().to_string();
            assert!(message.contains(problem), "{message}");
        }
        assert!(content_of(&file) == content);
    }
}

#[test]
fn a_live_layer_serves_one_disk_at_a_time() {
    let live = tempfile::NamedTempFile::new().unwrap();
    let mut first = open(&[], live.as_file()).unwrap();
    let again = || live.reopen().unwrap();
    assert!(matches!(open(&[], &again()), Err(DiskError::InUse)));
    assert!(matches!(open(&[again()], &file_with(&[])), Err(DiskError::InUse)));
    first.close().unwrap();
    open(&[again()], &file_with(&[])).unwrap();
}

#[test]
fn unfit_files_are_refused() {
    let live = tempfile::NamedTempFile::new().unwrap();
    let appending = File::options().read(true).append(true).open(&live).unwrap();
    assert!(matches!(open(&[], &File::open(&live).unwrap()), Err(DiskError::NotWritable)));
    assert!(matches!(open(&[], &appending), Err(DiskError::NotWritable)));
    assert!(matches!(Disk::read_only(File::open("/").unwrap()), Err(DiskError::NotAnImage)));
    assert!(matches!(Disk::read_only(file_with(&[0; 513])), Err(DiskError::Size { .. })));
}
