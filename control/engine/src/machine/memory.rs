//! Saves a microVM: its memory and its disk at one instant. Every call blocks.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::time::Duration;

use caged_monitor::{Order, Passed};
use rustix::fs::{Advice, fadvise};

use super::disk::Layers;
use super::monitor::Monitor;
use super::{Machine, VmMachine};
use crate::error::{Error, Result};
use crate::snapshot::{Bundle, Kind, Part};
use crate::util::lock;

/// With more saves than this, they are merged, since a restore reads them all.
const MAX_SAVES: usize = 8;

/// How long its agent gets to hold its processes, when copies are to be made.
const COPY_PATIENCE: Duration = Duration::from_secs(10);

/// What a VM was restored from and has saved since, in its own folder.
pub struct Saves {
    pub disk: Layers,
    memory: Bundle,
}

impl Saves {
    pub fn new(disk: Layers, memory: Bundle) -> Self {
        Self { disk, memory }
    }

    /// The slow work, which needs no pause. Returns whether the disk's layers changed.
    fn compact(&mut self, monitor: &Monitor) -> Result<bool> {
        if self.memory.parts.len() > MAX_SAVES {
            self.merge_memory(monitor)?;
        }
        self.disk.compact()
    }

    fn merge_memory(&mut self, monitor: &Monitor) -> Result<()> {
        let (old, place) = (self.memory.clone(), self.memory.next_place());
        if old.parts.len() > 1 {
            self.memory.parts = vec![Part::write(&old.folder, Kind::Memory, place, |file| {
                let chain = Passed::all(old.open(Kind::Memory)?);
                monitor.order(Order::MergeSnapshots { chain, into: lend(file)? })
            })?];
            old.remove();
        }
        Ok(())
    }

    fn add(&mut self, monitor: &Monitor, has_new_layers: bool) -> Result<Bundle> {
        if has_new_layers {
            self.disk.hand_over(monitor)?;
        }
        let (folder, place) = (&self.memory.folder, self.memory.next_place());
        let write = |file: &_| monitor.order(Order::SaveChanges { into: lend(file)? });
        self.memory.parts.push(Part::write(folder, Kind::Memory, place, write)?);
        let mut saved = self.disk.freeze(monitor)?;
        saved.parts.extend_from_slice(&self.memory.parts);
        Ok(saved)
    }
}

impl VmMachine {
    /// Saves it while it is paused. The parts last until its next save.
    pub fn save(&self) -> Result<Bundle> {
        self.save_between(|| Ok(()), || Ok(()))
    }

    /// As [`Self::save`], for a guest whose agent has been told to hold, and is to go on holding.
    pub fn save_held(&self) -> Result<Bundle> {
        self.save_between(|| self.monitor.order(Order::Pause), || self.monitor.order(Order::Resume))
    }

    /// As [`Self::save`], for this many copies, and in a pause of its own unless it `is_paused`.
    pub fn save_for(&self, copies: usize, is_paused: bool) -> Result<Bundle> {
        let pause = || self.pause_within(COPY_PATIENCE);
        let saved =
            if is_paused { self.save() } else { self.save_between(pause, || self.resume()) };
        let mut saved = saved?.only(&[Kind::Base, Kind::Disk]);
        if !self.is_held.load(Ordering::Relaxed) {
            let why = "the sandbox did not hold its processes, so copies would share their random \
                numbers; try again while it runs";
            return Err(Error::isolation(why));
        }
        // A restore maps the first part, but reads most of the others.
        let mut saves = lock(&self.saves);
        let changes: u64 = saves.memory.parts.iter().skip(1).map(|part| part.cost).sum();
        if changes.saturating_mul(copies as u64) > saves.memory.bytes() {
            saves.merge_memory(&self.monitor)?;
        }
        saved.parts.extend_from_slice(&saves.memory.parts);
        Ok(saved)
    }

    /// Moves a paused VM's memory to the disk, from where it comes back as it is used.
    pub fn page_out(&self) -> Result<()> {
        self.save()?;
        let mut saves = lock(&self.saves);
        saves.merge_memory(&self.monitor)?;
        let saved = &saves.memory;
        saved.sync()?;
        self.monitor.order(Order::PageOut { chain: Passed::all(saved.open(Kind::Memory)?) })?;
        for file in saved.open(Kind::Memory)? {
            // It is only advice, and leaves the pages that other VMs have mapped.
            let _ = fadvise(file, 0, None, Advice::DontNeed);
        }
        Ok(())
    }

    fn save_between(
        &self,
        pause: impl FnOnce() -> Result<()>,
        resume: impl FnOnce() -> Result<()>,
    ) -> Result<Bundle> {
        let mut saves = lock(&self.saves);
        let has_new_layers = saves.compact(&self.monitor)?;
        pause()?;
        let saved = saves.add(&self.monitor, has_new_layers);
        let saved = resume().and(saved)?;
        // Disks that outlast a crash may come to lie on these layers.
        saved.only(&[Kind::Disk]).sync().map(|()| saved)
    }
}

fn lend(file: &File) -> Result<Passed> {
    file.try_clone().map(Passed::from).map_err(Error::isolation)
}

/// Whether this host, and this release, can restore the memory in `saved`.
pub fn check_restorable(saved: &Bundle) -> Result<()> {
    caged_vmm::check_snapshot(&saved.open(Kind::Memory)?).map_err(Error::monitor)
}
