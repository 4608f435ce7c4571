//! The file system device (virtio 1.2, section 5.11), whose queues a `virtiofsd` serves.
//!
//! The daemon maps the guest's RAM and works on the rings itself. The device only tells it where
//! they are, over vhost-user, and passes kicks and interrupts on. Once the VM runs, nothing waits
//! for the daemon, so one that hangs holds up only the guest's use of that folder.

mod daemon;
mod device;
#[cfg(test)]
mod tests;

pub use daemon::Daemon;
pub use device::{MAX_TAG_LEN, SharedFolder};
