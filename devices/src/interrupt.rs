//! A device's interrupt line and the status register that says why it fired.

use std::sync::atomic::{AtomicU32, Ordering};

use vmm_sys_util::eventfd::EventFd;

use crate::Fault;

/// The status is atomic so that a guest's interrupt handler never waits for a device's I/O.
pub(crate) struct Interrupt {
    status: AtomicU32,
    line: EventFd,
}

impl Interrupt {
    pub(crate) fn new(line: EventFd) -> Self {
        Self { status: AtomicU32::new(0), line }
    }

    pub(crate) fn line(&self) -> &EventFd {
        &self.line
    }

    pub(crate) fn raise(&self, cause: u32) -> Result<(), Fault> {
        // The status comes first: a handler that finds it clear takes the interrupt for spurious.
        self.status.fetch_or(cause, Ordering::SeqCst);
        self.line.write(1).map_err(Fault::host("raise an interrupt"))
    }

    pub(crate) fn status(&self) -> u32 {
        self.status.load(Ordering::SeqCst)
    }

    pub(crate) fn acknowledge(&self, causes: u32) {
        self.status.fetch_and(!causes, Ordering::SeqCst);
    }
}
