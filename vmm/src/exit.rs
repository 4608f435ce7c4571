//! How a VM ended.

use std::fmt;

use caged_devices::{DeviceFault, Fault};

/// How a VM ended. [`Vm::console`](crate::Vm::console) usually tells the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// [`Vm::stop`](crate::Vm::stop) was called.
    Stopped,
    /// The guest rebooted, which is how it ends itself.
    Reboot,
    /// The guest's kernel panicked.
    Panic,
    /// A vCPU met an exception that it could not deliver.
    TripleFault,
    /// The guest broke a device's rules, for example with a malformed queue.
    DeviceFault(String),
    /// KVM, the host or the monitor itself failed.
    MonitorFailure(String),
}

impl Exit {
    pub(crate) fn from_fault(fault: &DeviceFault) -> Self {
        match fault.fault {
            Fault::Malformed(_) => Self::DeviceFault(fault.to_string()),
            Fault::Host { .. } => Self::MonitorFailure(fault.to_string()),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("the VM was stopped"),
            Self::Reboot => f.write_str("the guest rebooted"),
            Self::Panic => f.write_str("the guest's kernel panicked"),
            Self::TripleFault => f.write_str("the guest triple-faulted"),
            Self::DeviceFault(cause) => write!(f, "the guest broke its {cause}"),
            Self::MonitorFailure(cause) => write!(f, "the monitor failed: {cause}"),
        }
    }
}
