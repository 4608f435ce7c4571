//! The virtio transport and devices of the Caged monitor.
