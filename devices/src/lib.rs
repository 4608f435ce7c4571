//! The virtio-mmio transport and the virtio devices of the Caged monitor.
//!
//! A [`Device`] sits behind a [`Transport`], whose registers the vCPU threads read and write. A
//! [`Worker`] serves its queues on a thread that the monitor provides. The crate sees guest memory
//! and event descriptors, never KVM, so all of it can be tested without a VM.
//!
//! Whatever comes from guest memory is hostile. It is copied out once, checked, and never sizes an
//! allocation. A request that makes no sense fails; a queue that makes no sense is a [`Fault`].
//!
//! This crate is an internal part of `caged-vmm`, and its API is not stable.

#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic
    )
)]

mod backend;
pub mod balloon;
pub mod block;
mod buffers;
mod device;
pub mod entropy;
mod fields;
pub mod fs;
mod interrupt;
mod mmio;
pub mod net;
mod queue;
#[cfg(test)]
mod testing;
pub mod vsock;
mod worker;

pub use backend::Busy;
pub use buffers::Buffers;
pub use device::{Device, DeviceFault, Fault, Identity, Progress};
pub use mmio::{
    Mismatch, QUEUE_ACKNOWLEDGEMENT, QUEUE_NOTIFY_OFFSET, Transport, TransportState, WINDOW_SIZE,
};
pub use queue::Queue;
pub use worker::Worker;

/// The guest's RAM. Its bitmap has the pages that the monitor wrote, which KVM does not log.
pub type Memory = vm_memory::GuestMemoryMmap<vm_memory::bitmap::AtomicBitmap>;
