//! A whole snapshot and the changes after it, and how they become a guest's RAM.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::ops::Range;

use caged_devices::Buffers;
use kvm_ioctls::Kvm;

use super::format::{Head, Id, Kind};
use super::write::MAX_WHOLE_RUNS;
use super::{Refusal, State};
use crate::error::Context;
use crate::ram::{PAGE, PageSet, Ram};
use crate::vcpu::Processor;
use crate::{Error, Host};

/// All VMs of a process share `vm.max_map_count`, and each of these can add two mappings.
pub(super) const MAX_MAPPED_CHANGES: usize = 32;

/// Snapshots that have been checked, and follow one another.
pub(crate) struct Chain<'a> {
    /// Oldest first, and never empty.
    links: Vec<(&'a File, Head)>,
}

/// Pages whose content is not the whole snapshot's.
struct Patch<'a> {
    pages: Range<usize>,
    /// The file and the page in it, or `None` for zeroes.
    source: Option<(&'a File, usize)>,
}

impl<'a> Chain<'a> {
    pub(crate) fn open(files: &'a [File]) -> Result<Self, Error> {
        let links = files.iter().map(|file| Ok((file, Head::read(file)?)));
        let links = links.collect::<Result<Vec<_>, Error>>()?;
        let Some((_, whole @ Head { parent: None, .. })) = links.first() else {
            return Err(Refusal::NoWhole.into());
        };
        if whole.runs.len() > MAX_WHOLE_RUNS || whole.runs.iter().any(|r| r.kind != Kind::Stored) {
            return Err(Refusal::Damaged("its page map makes no sense").into());
        }
        for (index, [(_, parent), (_, child)]) in (1..).zip(links.array_windows()) {
            if (child.parent, child.ram_pages) != (Some(parent.id), parent.ram_pages) {
                return Err(Refusal::WrongParent(index).into());
            }
        }
        Ok(Self { links })
    }

    pub(crate) fn id(&self) -> Id {
        self.newest().id
    }

    pub(crate) fn pages(&self) -> usize {
        self.newest().ram_pages
    }

    pub(super) fn encoded_state(&self) -> &[u8] {
        &self.newest().state
    }

    /// The VM's state, and the KVM that has been found able to run it.
    pub(crate) fn state_for(&self, mut host: Host) -> Result<(State, Kvm), Error> {
        let state = State::decode(self.encoded_state())?;
        let kvm = host.take_kvm()?;
        match state.machine.processor.obstacle_on(&Processor::of_host(&kvm)?) {
            Some(obstacle) => Err(Refusal::OtherProcessor(obstacle).into()),
            None => Ok((state, kvm)),
        }
    }

    /// New RAM with the chain's content, and the pages of it that are in use.
    pub(crate) fn map(&self) -> Result<(Ram, PageSet), Error> {
        let ram = Ram::private((self.pages() * PAGE) as u64).to("reserve the guest's memory")?;
        let in_use = self.map_over(&ram)?;
        Ok((ram, in_use))
    }

    /// Replaces all of `ram`, and returns the pages that are in use. A failure leaves it half done.
    pub(crate) fn map_over(&self, ram: &Ram) -> Result<PageSet, Error> {
        let (mut patches, in_use) = self.resolve();
        patches.sort_unstable_by_key(|patch| Reverse(patch.pages.len()));
        let (large, small) = patches.split_at(patches.len().min(MAX_MAPPED_CHANGES));
        self.map_whole_and(large, ram).to("map a memory snapshot")?;
        small.iter().try_for_each(|patch| patch.copy_to(ram)).to("read a memory snapshot")?;
        Ok(in_use)
    }

    fn map_whole_and(&self, patches: &[Patch], ram: &Ram) -> io::Result<()> {
        let (file, whole) = &self.links[0];
        ram.map(&(0..self.pages()), None)?;
        for (run, place) in whole.placed_runs() {
            ram.map(&run.pages, Some((file, place)))?;
        }
        for patch in patches {
            ram.map(&patch.pages, patch.source)?;
        }
        ram.finish_mapping()
    }

    /// Returns what must be laid over the whole snapshot, and the pages in use. The newest snapshot
    /// that mentions a page decides it, so the patches do not overlap.
    fn resolve(&self) -> (Vec<Patch<'a>>, PageSet) {
        let mut in_whole = PageSet::empty(self.pages());
        self.links[0].1.runs.iter().for_each(|run| in_whole.insert(run.pages.clone()));
        let mut undecided = PageSet::empty(self.pages());
        undecided.insert(0..self.pages());
        let (mut patches, mut in_use) = (Vec::new(), in_whole.clone());
        for (file, head) in self.links[1..].iter().rev() {
            for (run, place) in head.placed_runs() {
                for pages in undecided.runs_within(run.pages.clone()) {
                    if run.kind == Kind::Stored {
                        in_use.insert(pages.clone());
                        let source = Some((*file, place + pages.start - run.pages.start));
                        patches.push(Patch { pages, source });
                        continue;
                    }
                    in_use.remove(pages.clone());
                    if run.kind == Kind::Zero {
                        let wiped = in_whole.runs_within(pages);
                        patches.extend(wiped.map(|pages| Patch { pages, source: None }));
                    }
                }
                undecided.remove(run.pages.clone());
            }
        }
        (patches, in_use)
    }

    fn newest(&self) -> &Head {
        &self.links[self.links.len() - 1].1
    }
}

impl Patch<'_> {
    fn copy_to(&self, ram: &Ram) -> io::Result<()> {
        let room = Buffers::from(ram.slice(&self.pages));
        match self.source {
            Some((file, page)) => room.read_from_file(file, (page * PAGE) as u64)?,
            None => room.fill_with_zeroes(),
        }
        Ok(())
    }
}
