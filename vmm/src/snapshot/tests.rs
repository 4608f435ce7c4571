//! The format and its refusals, which need no KVM.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::chain::MAX_MAPPED_CHANGES;
use super::format::{Head, Id, Kind, Run};
use super::write::MAX_WHOLE_RUNS;
use super::{Chain, check_snapshot, merge_snapshots, write};
use crate::Error;
use crate::ram::{PAGE, PageSet, Ram};

const PAGES: usize = 32768;
/// The tests write below this page.
const BUSY_PAGES: usize = 3000;

/// RAM whose pages are each filled with one byte, and its snapshots.
struct Guest {
    ram: Ram,
    written: PageSet,
    chain: Vec<File>,
    latest: Option<Id>,
}

impl Guest {
    fn new() -> Self {
        let ram = Ram::private((PAGES * PAGE) as u64).unwrap();
        Self { ram, written: PageSet::empty(PAGES), chain: Vec::new(), latest: None }
    }

    fn fill(&mut self, pages: impl IntoIterator<Item = usize>, byte: u8) -> &mut Self {
        for page in pages {
            self.ram.slice(&(page..page + 1)).copy_from(&[byte; PAGE]);
            self.written.insert(page..page + 1);
        }
        self
    }

    fn save(&mut self) -> &mut Self {
        self.save_with_free(&PageSet::empty(PAGES))
    }

    fn save_with_free(&mut self, free: &PageSet) -> &mut Self {
        let (file, id) = (tempfile::tempfile().unwrap(), Id::random().unwrap());
        let state = self.chain.len().to_le_bytes();
        match self.latest.replace(id) {
            Some(parent) => {
                write::changes(&file, (id, parent), &state, &self.ram, &self.written, free)
            }
            None => write::whole(&file, id, &state, &self.ram, &self.ram.touched(None)),
        }
        .unwrap();
        self.written.clear();
        self.chain.push(file);
        self
    }
}

fn content(ram: &Ram) -> Vec<u8> {
    let mut bytes = vec![0; BUSY_PAGES * PAGE];
    ram.slice(&(0..BUSY_PAGES)).copy_to(&mut bytes);
    bytes
}

fn restored(chain: &[File]) -> Ram {
    Chain::open(chain).unwrap().map().unwrap().0
}

fn merged(chain: &[File]) -> File {
    let file = tempfile::tempfile().unwrap();
    merge_snapshots(chain, &file).unwrap();
    file
}

fn pages_of(file: &File) -> usize {
    usize::try_from(file.metadata().unwrap().len()).unwrap() / PAGE
}

fn mappings_of(ram: &Ram) -> usize {
    let start = ram.slice(&(0..0)).ptr_guard().as_ptr().addr();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let starts = maps.lines().map(|l| usize::from_str_radix(l.split_once('-').unwrap().0, 16));
    starts.flatten().filter(|address| (start..start + PAGES * PAGE).contains(address)).count()
}

fn refusal(chain: &[File]) -> String {
    match check_snapshot(chain) {
        Err(Error::Snapshot(reason)) => reason,
        other => panic!("{other:?}"),
    }
}

#[test]
fn untouched_and_zero_pages_take_no_room() {
    let mut guest = Guest::new();
    guest.fill(0..100, 0).fill([7, 8, PAGES - 1], 1).save();
    guest.fill(5..8, 0).fill([2000], 2).save().save();
    assert_eq!(guest.chain.iter().map(pages_of).collect::<Vec<_>>(), [1 + 3, 1 + 1, 1]);
    assert_eq!(pages_of(&merged(&guest.chain)), 1 + 3);
}

#[test]
fn a_fragmented_chain_is_restored_exactly_in_few_mappings() {
    let mut guest = Guest::new();
    let mut moments = Vec::new();
    for (step, byte) in [(2, 1), (3, 2), (5, 0), (7, 3), (11, 0)] {
        guest.fill((0..BUSY_PAGES).step_by(step), byte).fill(step * 90..step * 100, byte).save();
        moments.push(content(&guest.ram));
    }
    for (len, expected) in (1..).zip(&moments) {
        let ram = restored(&guest.chain[..len]);
        assert!(content(&ram) == *expected, "after {len} snapshots");
        assert!(mappings_of(&ram) <= 2 * (MAX_WHOLE_RUNS + MAX_MAPPED_CHANGES) + 1);
    }

    let later = guest.chain.split_off(3);
    let chain: Vec<_> = [merged(&guest.chain)].into_iter().chain(later).collect();
    assert!(content(&restored(&chain[..1])) == moments[2]);
    assert_eq!(Chain::open(&chain[..1]).unwrap().encoded_state(), 2_usize.to_le_bytes());
    assert!(content(&restored(&chain)) == moments[4]);
}

#[test]
fn a_clone_writes_to_neither_the_file_nor_its_siblings() {
    let mut guest = Guest::new();
    guest.fill(0..4, 1).save().fill(2..6, 2).save();
    let (writer, sibling) = (restored(&guest.chain), restored(&guest.chain));
    writer.slice(&(0..8)).copy_from(&[9_u8; 8 * PAGE]);
    assert!(content(&sibling) == content(&guest.ram));
}

#[test]
fn only_whole_pages_are_released_and_a_merge_drops_them() {
    let mut guest = Guest::new();
    guest.fill(0..10, 1).save();
    let start = guest.ram.slice(&(0..0)).ptr_guard().as_ptr().addr();
    guest.ram.releaser()(start + PAGE + 1..start + 8 * PAGE + 1);
    assert_eq!(
        (0..10).filter(|&page| guest.ram.is_zero(page)).collect::<Vec<_>>(),
        [2, 3, 4, 5, 6, 7]
    );
    let free = guest.ram.take_freed();
    guest.save_with_free(&free).fill([3], 2).save();
    let whole = [merged(&guest.chain)];
    assert_eq!(pages_of(&whole[0]), 1 + 5);
    assert!(content(&restored(&whole)) == content(&guest.ram));
}

#[test]
fn a_spoilt_file_is_refused_with_the_reason() {
    let cut = [0, 10, 59, 70, PAGE as u64, 3 * PAGE as u64 - 1];
    for len in cut {
        let mut guest = Guest::new();
        guest.fill(0..2, 1).save().chain[0].set_len(len).unwrap();
        assert!(refusal(&guest.chain).contains("cut short"), "at {len}");
    }
    let overwritten = [
        (0, "is not one"),
        (8, "format version 255"),
        (12 + 3, "damaged"),
        (48, "sizes are impossible"),
        (52 + 3, "sizes are impossible"),
        (56 + 3, "sizes are impossible"),
        (60, "checksum"),
        (70, "checksum"),
    ];
    for (offset, reason) in overwritten {
        let mut guest = Guest::new();
        let file = &guest.fill(0..2, 1).save().chain[0];
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset).unwrap();
        file.write_all_at(&[if byte == [255] { 0 } else { 255 }], offset).unwrap();
        assert!(refusal(&guest.chain).contains(reason), "at {offset}");
    }
    assert!(refusal(&Guest::new().save().chain).contains("its state makes no sense"));
}

#[test]
fn a_page_map_that_overlaps_or_leaves_the_ram_is_refused() {
    for ranges in [[0..2, 1..3], [5..6, 0..1], [0..1, 4..4], [0..1, PAGES..PAGES + 1]] {
        let runs = ranges.map(|pages| Run { pages, kind: Kind::Stored }).into();
        let id = Id::random().unwrap();
        let file = tempfile::tempfile().unwrap();
        Head { id, parent: None, ram_pages: PAGES, state: Vec::new(), runs }.write(&file).unwrap();
        assert!(refusal(&[file]).contains("page map"));
    }
}

#[test]
fn a_chain_must_be_complete_and_a_target_empty() {
    let mut guest = Guest::new();
    let chain = &mut guest.save().save().save().chain;
    let error = merge_snapshots(&chain[..1], &chain[1]).unwrap_err();
    assert!(error.to_string().contains("needs an empty file"), "{error}");
    assert!(refusal(&[]).contains("does not begin with a whole"));
    assert!(refusal(&chain[1..]).contains("does not begin with a whole"));
    chain.remove(1);
    assert!(refusal(chain).contains("snapshot 1 of the chain, counted from 0, has another parent"));
}
