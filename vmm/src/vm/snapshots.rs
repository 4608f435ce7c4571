//! What can be done with a VM while it is paused.

use std::fs::File;
use std::sync::MutexGuard;

use caged_devices::Transport;
use caged_devices::block::{self, Block, DiskError};

use super::Exclusive;
use crate::error::require;
use crate::snapshot::{Chain, Refusal, State};
use crate::{Error, Exit, Save, Vm};

impl Vm {
    /// Writes the paused VM's vCPUs, interrupt controllers, clock, devices and RAM into the empty
    /// `file`. The VM and its connections are not disturbed, whether this succeeds or not.
    ///
    /// The file is not synced: do that after the resume, and then give it its name. Disks are not
    /// part of it, so [freeze](Self::freeze_disk) them in the same pause.
    pub fn save(&self, file: &File, what: Save) -> Result<(), Error> {
        if self.machine.ram().file().is_some() {
            return Err(Refusal::SharedFolder.into());
        }
        let mut exclusive = self.while_paused()?;
        // RAM comes last, because KVM can write to it while the rest is read.
        let virtio = self.bus.virtio.iter().map(Transport::save).collect::<Option<_>>();
        let virtio = virtio.ok_or_else(|| Error::Ended(self.wait()))?;
        let state =
            State { virtio, console: self.bus.console.save(), machine: self.machine.save()? };
        exclusive.history.save(&self.machine, &state, what, file)
    }

    /// Makes the live layer of the paused VM's disk `index` its newest frozen one, and the empty
    /// file `live` its live one. After a failure the disk is as before.
    ///
    /// Other VMs may open the frozen layer at once. It is not synced until a guest flushes, so sync
    /// it after the resume.
    pub fn freeze_disk(&self, index: usize, live: File) -> Result<(), Error> {
        self.change_disk(index, |disk| disk.freeze(live))
    }

    /// Replaces all frozen layers of the paused VM's disk `index` by files with the same content,
    /// such as [`Disk::merge`](crate::Disk::merge) writes. After a failure the disk is as before.
    pub fn replace_frozen(&self, index: usize, frozen: Vec<File>) -> Result<(), Error> {
        self.change_disk(index, |disk| disk.replace_frozen(frozen))
    }

    /// Maps the paused VM's RAM from `chain`, as a restore would, so that the host gets its
    /// anonymous memory back. The VM must not have run since the save that ends `chain`.
    ///
    /// Streams, connections and threads stay, and [`Save::Changes`] goes on from that chain. Small
    /// pieces of a `Changes` snapshot are copied and stay in memory, so a whole one frees the most.
    ///
    /// A refused chain leaves the VM as it was. If the host fails halfway the VM ends, and can be
    /// restored from `chain`.
    #[expect(clippy::needless_pass_by_value, reason = "the files become the VM's memory")]
    pub fn page_out(&self, chain: Vec<File>) -> Result<(), Error> {
        let exclusive = self.while_paused()?;
        let (chain, ram) = (Chain::open(&chain)?, self.machine.ram());
        if !exclusive.history.stands_at(chain.id()) || chain.pages() != ram.pages() {
            return Err(Refusal::Stale.into());
        }
        let mapped = chain.map_over(ram).map(drop);
        mapped.inspect_err(|error| self.control.end(Exit::MonitorFailure(error.to_string())))
    }

    fn change_disk(
        &self,
        index: usize,
        change: impl FnOnce(&mut block::Disk) -> Result<(), DiskError>,
    ) -> Result<(), Error> {
        let _exclusive = self.while_paused()?;
        require(index < self.disks, || {
            format!("the VM has no disk {index}: it has {}, counted from 0", self.disks)
        })?;
        let outcome = self.bus.virtio[index].with_device(|block: &mut Block| change(block.disk()));
        outcome.ok_or_else(|| Error::Ended(self.wait()))?.map_err(Error::disk)
    }

    /// The VM cannot be resumed while the guard lives.
    fn while_paused(&self) -> Result<MutexGuard<'_, Exclusive>, Error> {
        let exclusive = self.exclusive();
        self.check_running()?;
        if self.control.is_paused() { Ok(exclusive) } else { Err(Error::NotPaused) }
    }
}
