//! What is done with a microVM that has started.

use std::time::Duration;

use caged_vmm::{Error, Save, Vm};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::Passed;

/// The place of the disk that has layers. The image comes first.
const WRITABLE_DISK: usize = 1;

/// Each is the call of [`Vm`] that has its name.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "the calls have theirs")]
pub enum Order {
    Pause,
    Resume,
    SaveChanges {
        into: Passed,
    },
    /// It maps its files, which a jailed monitor could cut short under any other process.
    MergeSnapshots {
        chain: Vec<Passed>,
        into: Passed,
    },
    PageOut {
        chain: Vec<Passed>,
    },
    FreezeDisk {
        live: Passed,
    },
    ReplaceFrozen {
        frozen: Vec<Passed>,
    },
    Stop,
}

impl Order {
    /// Blocks until it is done.
    pub fn carry_out(self, vm: &Vm) -> Result<(), Error> {
        match self {
            Self::Pause => vm.pause(),
            Self::Resume => vm.resume(),
            Self::SaveChanges { into } => vm.save(&into.take(), Save::Changes),
            Self::MergeSnapshots { chain, into } => {
                caged_vmm::merge_snapshots(&Passed::files(chain), &into.take())
            }
            Self::PageOut { chain } => vm.page_out(Passed::files(chain)),
            Self::FreezeDisk { live } => vm.freeze_disk(WRITABLE_DISK, live.take()),
            Self::ReplaceFrozen { frozen } => {
                vm.replace_frozen(WRITABLE_DISK, Passed::files(frozen))
            }
            Self::Stop => {
                vm.stop();
                Ok(())
            }
        }
    }
}

/// What explains a guest that has hung up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Remains {
    /// How the VM ended, if it has.
    pub exit: Option<String>,
    /// The last that it printed.
    pub console: Vec<u8>,
}

impl Remains {
    /// Waits up to `patience` for the end: a dying agent hangs up before its kernel has panicked.
    pub fn of(vm: &Vm, patience: Duration) -> Self {
        let ended = &mut [PollFd::from_borrowed_fd(vm.ended(), PollFlags::IN)];
        // However the wait ends, what is there is all there is to show.
        let _ = poll(ended, Some(&Timespec::try_from(patience).unwrap_or_default()));
        Self { exit: vm.exit().map(|exit| exit.to_string()), console: vm.console() }
    }
}
