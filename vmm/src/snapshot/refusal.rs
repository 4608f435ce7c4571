//! Why a snapshot cannot be written or used.

use caged_devices::Mismatch;

use crate::Error;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("a file given as a memory snapshot is not one: give the files that a save wrote")]
    NotASnapshot,
    #[error("the memory snapshot is cut short: use a complete copy, or boot from its disks")]
    CutShort,
    #[error("the memory snapshot is damaged ({0}): use another copy, or boot from its disks")]
    Damaged(&'static str),
    #[error(
        "the memory snapshot has format version {0}, which this release cannot read: use the \
         release that wrote it, or boot from its disks"
    )]
    Version(u32),
    #[error(
        "the memory snapshot is from another CPU or a newer host kernel ({0}): restore it on a \
         host like its own, or boot from its disks"
    )]
    OtherProcessor(String),
    #[error("the chain does not begin with a whole memory snapshot: put that first")]
    NoWhole,
    #[error(
        "memory snapshot {0} of the chain, counted from 0, has another parent than the one before \
         it: give every snapshot since the last whole one, oldest first"
    )]
    WrongParent(usize),
    #[error("the memory snapshot has other devices ({0}): give the devices that it was saved with")]
    OtherDevices(String),
    #[error("the memory snapshot is damaged ({0}): use another copy, or boot from its disks")]
    DeviceState(Mismatch),
    #[error("the VM has run since that snapshot, or did not write it: save again in this pause")]
    Stale,
    #[error("a memory snapshot needs an empty file that is not open for appending: give a new one")]
    NotEmpty,
    #[error(
        "a VM with a shared folder cannot save its memory, because virtiofsd holds part of its \
         state: keep its disks instead, or boot it without the folder"
    )]
    SharedFolder,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Snapshot(refusal.to_string())
    }
}
