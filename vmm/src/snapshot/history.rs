//! What a VM's RAM has been through since its last save.

use std::fs::File;

use super::format::Id;
use super::{Save, State, write};
use crate::Error;
use crate::error::Context;
use crate::machine::Machine;
use crate::ram::PageSet;

#[derive(Default)]
pub(crate) struct History {
    /// The last snapshot that was written, or else the one that was restored.
    latest: Option<Id>,
    has_run_since: bool,
    /// `None` until the first save, so that a boot has huge pages and takes no fault for the log.
    ledger: Option<Ledger>,
}

/// Reading a log empties it, so its pages are kept here until a save has succeeded.
struct Ledger {
    /// All other pages are zero or free.
    in_use: PageSet,
    written: PageSet,
    /// Reported free and not written. Of a page that was both, nobody knows which came last.
    free: PageSet,
}

impl History {
    pub(crate) fn restored(id: Id, in_use: PageSet) -> Self {
        Self { latest: Some(id), has_run_since: true, ledger: Some(Ledger::new(in_use)) }
    }

    pub(crate) fn note_running(&mut self) {
        self.has_run_since = true;
    }

    /// Whether the VM is exactly as that snapshot has it.
    pub(crate) fn stands_at(&self, id: Id) -> bool {
        self.latest == Some(id) && !self.has_run_since
    }

    /// `machine` must be paused.
    pub(crate) fn save(
        &mut self,
        machine: &Machine,
        state: &State,
        what: Save,
        file: &File,
    ) -> Result<(), Error> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            none => none.insert(Ledger::begin(machine)?),
        };
        ledger.update(machine)?;
        let (id, state, ram) =
            (Id::random().to("name a snapshot")?, state.encode()?, machine.ram());
        match (what, self.latest) {
            (Save::Changes, Some(parent)) => {
                write::changes(file, (id, parent), &state, ram, &ledger.written, &ledger.free)?;
            }
            (Save::Whole, _) | (_, None) => write::whole(file, id, &state, ram, &ledger.in_use)?,
        }
        ledger.written.clear();
        ledger.free.clear();
        (self.latest, self.has_run_since) = (Some(id), false);
        Ok(())
    }
}

impl Ledger {
    fn new(in_use: PageSet) -> Self {
        let mut none = in_use.clone();
        none.clear();
        Self { in_use, written: none.clone(), free: none }
    }

    fn begin(machine: &Machine) -> Result<Self, Error> {
        machine.log_writes()?;
        // No log tells which of these the guest has used again, but the host's page tables do.
        drop(machine.ram().take_freed());
        Ok(Self::new(machine.touched()))
    }

    fn update(&mut self, machine: &Machine) -> Result<(), Error> {
        machine.collect_writes(&mut self.written)?;
        self.free.insert_all(&machine.ram().take_freed());
        self.free.remove_all(&self.written);
        self.in_use.insert_all(&self.written);
        self.in_use.remove_all(&self.free);
        Ok(())
    }
}
