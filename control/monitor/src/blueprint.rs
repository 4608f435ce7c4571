//! What a sandbox's microVM is made of.

use caged_vmm::{Disk, Error, Host, Vm};
use serde::{Deserialize, Serialize};

use crate::Passed;

/// The files and sockets of a microVM that has not started.
#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    /// Where its memory comes from.
    pub origin: Origin,
    /// Its first disk, which is read-only.
    pub image: Passed,
    /// The base of its second disk.
    pub base: Passed,
    /// The frozen layers over that, oldest first.
    pub frozen: Vec<Passed>,
    /// The layer that it writes to.
    pub live: Passed,
    /// The vsock port that its agent dials, and what that is joined to.
    pub agent: (u32, Passed),
    /// The socket for its frames, and their MTU.
    pub network: (Passed, u16),
}

/// How a microVM starts.
#[derive(Serialize, Deserialize)]
#[expect(missing_docs, reason = "each field is the builder's setting of that name")]
pub enum Origin {
    /// By booting.
    Kernel {
        kernel: Passed,
        initramfs: Passed,
        vcpus: u8,
        memory_mib: u32,
        shared_folders: Vec<(String, Passed)>,
    },
    /// From a chain of memory snapshots.
    Snapshot(Vec<Passed>),
}

impl Blueprint {
    /// Returns once its vCPUs run.
    pub fn start(self, host: Host) -> Result<Vm, Error> {
        let image = Disk::read_only(self.image.take())?;
        let disk = Disk::layered(self.base.take(), Passed::files(self.frozen), self.live.take())?;
        let ((port, agent), (frames, mtu)) = (self.agent, self.network);
        match self.origin {
            Origin::Kernel { kernel, initramfs, vcpus, memory_mib, shared_folders } => {
                let mut builder = Vm::builder(kernel.take())
                    .host(host)
                    .vcpus(vcpus)
                    .memory_mib(memory_mib)
                    .initramfs(initramfs.take())
                    .disk(image)
                    .disk(disk)
                    .vsock_accept(port, agent.take())
                    .network(frames.take(), mtu);
                for (tag, socket) in shared_folders {
                    builder = builder.shared_folder(tag, socket.take());
                }
                builder.boot()
            }
            Origin::Snapshot(chain) => Vm::restorer(Passed::files(chain))
                .host(host)
                .disk(image)
                .disk(disk)
                .vsock_accept(port, agent.take())
                .network(frames.take(), mtu)
                .restore(),
        }
    }
}
