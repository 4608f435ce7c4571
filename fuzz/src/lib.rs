//! One function for each fuzz target. Each takes any bytes, and panics if it has found a fault.
//!
//! Most turn the bytes into input that is nearly sound, so that it gets past the first checks.

#![expect(clippy::unwrap_used, reason = "a panic is how a fuzzer is told")]

mod agent;
mod archives;
mod network;
mod project;
mod snapshots;
mod usage;
mod virtio;
mod words;

use std::fs::File;
use std::os::unix::fs::FileExt;

use arbitrary::{Arbitrary, Unstructured};
use rustix::fs::{MemfdFlags, memfd_create};

pub use crate::agent::agent_protocol;
pub use crate::archives::{file_snapshots, image_layers};
pub use crate::network::{dns, frames};
pub use crate::project::caged_yaml;
pub use crate::snapshots::vm_snapshots;
pub use crate::usage::usage;
pub use crate::virtio::{block, net, small_devices, vsock};

/// Reads values until `input` is used up.
fn each<'a, T: Arbitrary<'a>>(input: &'a [u8]) -> impl Iterator<Item = T> {
    let mut rest = Unstructured::new(input);
    std::iter::from_fn(move || if rest.is_empty() { None } else { rest.arbitrary().ok() })
}

fn file_with(content: &[u8]) -> File {
    let file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(content, 0).unwrap();
    file
}

/// Mostly small, since most fields have few values that mean anything.
#[derive(Arbitrary, Clone, Copy)]
enum Number {
    Tiny(u8),
    Byte(u8),
    Short(u16),
    Any(u32),
    Highest(u8),
}

impl Number {
    fn get(self) -> u32 {
        match self {
            Self::Tiny(value) => (value % 16).into(),
            Self::Byte(value) => value.into(),
            Self::Short(value) => value.into(),
            Self::Any(value) => value,
            Self::Highest(below) => u32::MAX - u32::from(below),
        }
    }

    fn wide(self) -> u64 {
        match self {
            Self::Highest(below) => u64::MAX - u64::from(below),
            other => other.get().into(),
        }
    }
}
