//! A running VM.

mod snapshots;
mod start;

use std::fmt;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use caged_devices::Transport;
use caged_devices::vsock::Dialler;

use crate::bus::Bus;
use crate::control::Control;
use crate::error::Context;
use crate::machine::Machine;
use crate::snapshot::History;
use crate::threads::Threads;
use crate::{Error, Exit, VmBuilder, VmRestorer};

const PAUSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A microVM. Dropping it stops it and releases everything, which blocks for some milliseconds.
pub struct Vm {
    // Fields drop in this order: the threads end, then the devices, and the RAM goes last.
    exclusive: Mutex<Exclusive>,
    control: Arc<Control>,
    dialler: Dialler,
    /// They come first on the bus, and vsock follows.
    disks: usize,
    bus: Arc<Bus>,
    machine: Machine,
}

/// Its lock also keeps a pause, a resume and what is done between them from overlapping.
struct Exclusive {
    threads: Threads,
    history: History,
}

impl Vm {
    /// Begins the settings of a VM that boots `kernel`, an x86-64 Linux `vmlinux` or `bzImage`.
    pub fn builder(kernel: File) -> VmBuilder {
        VmBuilder::new(kernel)
    }

    /// Begins the settings of a VM that carries on from a snapshot.
    ///
    /// `chain` is a whole snapshot and then each later [`Changes`](crate::Save::Changes) one, oldest
    /// first. The files may be unlinked, but must never be changed while the VM lives.
    pub fn restorer(chain: Vec<File>) -> VmRestorer {
        VmRestorer::new(chain)
    }

    /// Stops the vCPUs and devices where they are. Does nothing if the VM is paused.
    ///
    /// If that takes more than ten seconds, as it can behind a slow disk, the VM goes on running.
    pub fn pause(&self) -> Result<(), Error> {
        let _exclusive = self.exclusive();
        let deadline = Instant::now() + PAUSE_TIMEOUT;
        // The vCPUs stop first, or they would keep giving the devices work.
        let outcome = if self.control.pause_vcpus(deadline) {
            let pause = |device: &Transport| device.pause(deadline).map_err(|e| e.to_string());
            self.bus.virtio.iter().try_for_each(pause)
        } else {
            Err("a vCPU did not answer".to_owned())
        };
        if outcome.is_err() {
            self.restart();
        }
        self.check_running()?;
        outcome.map_err(Error::PauseTimedOut)
    }

    /// Carries on after a pause. Does nothing if the VM is running.
    ///
    /// The guest's clocks have kept time meanwhile, so its wall clock is right.
    pub fn resume(&self) -> Result<(), Error> {
        let mut exclusive = self.exclusive();
        self.check_running()?;
        exclusive.history.note_running();
        self.restart();
        Ok(())
    }

    /// Ends the VM without asking the guest, and waits for its threads. Safe to call again.
    ///
    /// Afterwards its streams and disks are closed. Its memory is released when it is dropped.
    pub fn stop(&self) {
        // Before the lock, so that a pause that is waiting gives up.
        self.control.end(Exit::Stopped);
        self.exclusive().threads.stop();
    }

    /// Becomes and stays readable once the VM has ended, for any reason. Poll it; do not read it.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.control.ended().as_fd()
    }

    /// How the VM ended, or `None` while it runs or is paused.
    ///
    /// A guest that is about to reboot or panic closes its streams first, so their end can come a
    /// moment before this is known. If a disk cannot be saved afterwards, an orderly end turns into
    /// [`Exit::MonitorFailure`] by the time that [`stop`](Self::stop) returns.
    pub fn exit(&self) -> Option<Exit> {
        self.control.exit()
    }

    /// Blocks until the VM ends.
    pub fn wait(&self) -> Exit {
        self.control.wait_for_exit()
    }

    /// The last 64 KiB that the guest wrote to its serial port, also after it has ended.
    pub fn console(&self) -> Vec<u8> {
        self.bus.console.contents()
    }

    /// Connects to vsock `port` in the guest, and joins that connection to `stream`.
    ///
    /// This does not wait for the guest. If nothing listens there, or 1,024 connections are open
    /// already, the stream is closed.
    pub fn vsock_connect(&self, port: u32, stream: UnixStream) -> Result<(), Error> {
        self.check_running()?;
        self.dialler.dial(port, stream);
        self.bus.virtio[self.disks].kick().write(1).to("wake the vsock device")
    }

    /// The devices start first, so that they are there when the guest next looks.
    fn restart(&self) {
        if let Err(fault) = self.bus.virtio.iter().try_for_each(Transport::resume) {
            self.control.end(Exit::from_fault(&fault));
        }
        self.control.resume_vcpus();
    }

    fn check_running(&self) -> Result<(), Error> {
        self.exit().map_or(Ok(()), |exit| Err(Error::Ended(exit)))
    }

    fn exclusive(&self) -> MutexGuard<'_, Exclusive> {
        self.exclusive.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm").field("exit", &self.exit()).finish_non_exhaustive()
    }
}
