//! Laying out RAM in a snapshot file.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::ops::Range;

use caged_devices::Buffers;
use rustix::fs::{OFlags, fcntl_getfl};

use super::Refusal;
use super::format::{Head, Id, Kind, Run};
use crate::Error;
use crate::error::Context;
use crate::ram::{PAGE, PageSet, Ram};

/// A restore maps every run of a whole snapshot, so there must be few.
pub(super) const MAX_WHOLE_RUNS: usize = 24;

/// Writes a whole snapshot. All pages but those `in_use` are taken to be zero.
pub(super) fn whole(
    file: &File,
    id: Id,
    state: &[u8],
    ram: &Ram,
    in_use: &PageSet,
) -> Result<(), Error> {
    let data = without_zeroes(ram, in_use);
    let runs =
        bridge_gaps(&data).into_iter().map(|pages| Run { pages, kind: Kind::Stored }).collect();
    let head = Head { id, parent: None, ram_pages: ram.pages(), state: state.to_vec(), runs };
    write(file, &head, ram, &data)
}

/// Writes a snapshot of how `ram` differs from the `parent`. The two sets do not overlap.
pub(super) fn changes(
    file: &File,
    (id, parent): (Id, Id),
    state: &[u8],
    ram: &Ram,
    written: &PageSet,
    free: &PageSet,
) -> Result<(), Error> {
    let data = without_zeroes(ram, written);
    let mut zero = written.clone();
    zero.remove_all(&data);
    let mut runs = Vec::new();
    for (set, kind) in [(&data, Kind::Stored), (&zero, Kind::Zero), (free, Kind::Free)] {
        runs.extend(set.runs().map(|pages| Run { pages, kind }));
    }
    runs.sort_by_key(|run| run.pages.start);
    let head =
        Head { id, parent: Some(parent), ram_pages: ram.pages(), state: state.to_vec(), runs };
    write(file, &head, ram, &data)
}

fn without_zeroes(ram: &Ram, pages: &PageSet) -> PageSet {
    let mut data = pages.clone();
    for page in pages.runs().flatten().filter(|&page| ram.is_zero(page)) {
        data.remove(page..page + 1);
    }
    data
}

/// Covers `data` with few runs, by leaving only its widest gaps open.
fn bridge_gaps(data: &PageSet) -> Vec<Range<usize>> {
    let exact: Vec<_> = data.runs().collect();
    let (Some(first), Some(last)) = (exact.first(), exact.last()) else { return exact };
    let mut gaps: Vec<_> = exact.array_windows().map(|[run, next]| run.end..next.start).collect();
    gaps.sort_by_key(|gap| Reverse(gap.len()));
    let mut covered = data.clone();
    covered.insert(first.start..last.end);
    gaps.into_iter().take(MAX_WHOLE_RUNS - 1).for_each(|gap| covered.remove(gap));
    covered.runs().collect()
}

/// The head comes last, so that a file that failed halfway is not taken for a snapshot.
fn write(file: &File, head: &Head, ram: &Ram, data: &PageSet) -> Result<(), Error> {
    if !is_fresh(file).to("write a memory snapshot")? {
        return Err(Refusal::NotEmpty.into());
    }
    write_data(file, head, ram, data).and_then(|()| head.write(file)).to("write a memory snapshot")
}

fn is_fresh(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.len() == 0 && !fcntl_getfl(file)?.contains(OFlags::APPEND))
}

/// Pages that are neighbours in the file go out in one call. A bridged gap is skipped, so it is a
/// hole if the host has those, and reads as zeroes in any case.
fn write_data(file: &File, head: &Head, ram: &Ram, data: &PageSet) -> io::Result<()> {
    let (mut batch, mut batch_pages) = (Buffers::default(), 0..0);
    for (run, run_place) in head.placed_runs() {
        for pages in data.runs_within(run.pages.clone()) {
            let place = run_place + pages.start - run.pages.start;
            if place != batch_pages.end {
                batch.write_to_file(file, (batch_pages.start * PAGE) as u64)?;
                (batch, batch_pages) = (Buffers::default(), place..place);
            }
            batch.push(ram.slice(&pages));
            batch_pages.end += pages.len();
        }
    }
    batch.write_to_file(file, (batch_pages.start * PAGE) as u64)
}
