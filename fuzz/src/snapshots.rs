//! A microVM's saved memory, and the layers of its disk. A jailed monitor writes both.

use std::fs::File;
use std::os::unix::fs::FileExt;

use arbitrary::Arbitrary;
use caged_vmm::Disk;

use crate::words::Few;
use crate::{Number, each, file_with};

const PAGE: u64 = 4096;
/// The least that a VM has.
const RAM_PAGES: u32 = 32_768;

#[derive(Arbitrary)]
enum Step<'a> {
    /// Adds to the page map of the next save, some pages after the last run.
    Run {
        gap: Number,
        len: Number,
        kind: u8,
    },
    Save {
        state: Few<'a, 255>,
        damage: Option<(u8, u8)>,
        pages: u8,
    },
    /// Changes one word near the start of a page of the disk's layer.
    Word {
        page: u8,
        index: u8,
        value: Number,
    },
}

/// Merging files that are nearly sound must fail, or make one that is sound.
pub fn vm_snapshots(input: &[u8]) {
    let (base, layer) = (file_with(&[]), file_with(&[]));
    base.set_len(64 << 20).unwrap();
    drop(Disk::layered(base.try_clone().unwrap(), Vec::new(), layer.try_clone().unwrap()).unwrap());
    layer.set_len(40 * PAGE).unwrap();

    let (mut chain, mut map, mut next_page) = (Vec::new(), Vec::new(), 0u32);
    for step in each(input).take(64) {
        match step {
            Step::Run { gap, len, kind } => {
                let start = next_page.wrapping_add(gap.get());
                map.push([start, len.get(), (kind % 4).into()]);
                next_page = start.wrapping_add(len.get());
            }
            Step::Save { state, damage, pages } => {
                let file = file_with(&head(chain.len() as u128, state.0, &map, damage));
                file.set_len(u64::from(pages) * PAGE).unwrap();
                chain.push(file);
                (map, next_page) = (Vec::new(), 0);
            }
            Step::Word { page, index, value } => {
                let offset = u64::from(page % 6) * PAGE + u64::from(index % 16) * 4;
                layer.write_all_at(&value.get().to_le_bytes(), offset).unwrap();
            }
        }
    }
    merge_twice(&chain, caged_vmm::merge_snapshots);
    merge_twice(&[layer], |files, into| Disk::merge(&base, files, into));
    // It also decodes the state of the vCPUs and the devices.
    let _ = caged_vmm::check_snapshot(&chain);
}

fn merge_twice(files: &[File], merge: impl Fn(&[File], &File) -> Result<(), caged_vmm::Error>) {
    let merged = file_with(&[]);
    if merge(files, &merged).is_ok() {
        merge(&[merged], &file_with(&[])).unwrap();
    }
}

/// In the format that `docs/monitor.md` gives, with a checksum that is right.
fn head(parent: u128, state: &[u8], map: &[[u32; 3]], damage: Option<(u8, u8)>) -> Vec<u8> {
    let sizes = [RAM_PAGES, state.len().try_into().unwrap(), map.len().try_into().unwrap()];
    let mut checked = [parent + 1, parent].map(u128::to_le_bytes).concat();
    checked.extend(sizes.map(u32::to_le_bytes).concat());
    if let Some((at, byte)) = damage {
        let at = usize::from(at) % checked.len();
        checked[at] = byte;
    }
    checked.extend(state);
    checked.extend(map.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
    [&b"CAGEDMEM\x01\0\0\0"[..], &crc32fast::hash(&checked).to_le_bytes(), &checked].concat()
}
