//! All of a paused VM but its RAM and disks. A change to any part needs a new format version.

use std::io;

use caged_devices::{Mismatch, Transport, TransportState};
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::console::ConsoleState;
use crate::error::Context;
use crate::machine::MachineState;
use crate::{Error, layout};

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) machine: MachineState,
    pub(crate) console: ConsoleState,
    /// In the order of the bus.
    pub(crate) virtio: Vec<TransportState>,
}

impl State {
    pub(super) fn encode(&self) -> Result<Vec<u8>, Error> {
        postcard::to_stdvec(self).map_err(io::Error::other).to("encode the VM's state")
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Refusal> {
        let has_vcpus = |state: &Self| {
            u8::try_from(state.machine.vcpus.len())
                .is_ok_and(|count| layout::VCPUS.contains(&count))
        };
        let state = postcard::from_bytes(bytes).ok().filter(has_vcpus);
        state.ok_or(Refusal::Damaged("its state makes no sense"))
    }

    pub(crate) fn restore_devices(&self, devices: &[Transport]) -> Result<(), Refusal> {
        if devices.len() != self.virtio.len() {
            let names: Vec<_> = self.virtio.iter().map(TransportState::name).collect();
            return Err(Refusal::OtherDevices(format!("it has {}", names.join(", "))));
        }
        let mut pairs = devices.iter().zip(&self.virtio);
        pairs.try_for_each(|(device, state)| device.restore(state)).map_err(|error| match error {
            Mismatch::Kind { .. } | Mismatch::Settings(_) => {
                Refusal::OtherDevices(error.to_string())
            }
            Mismatch::Unreachable(_) | Mismatch::Start(..) => Refusal::DeviceState(error),
        })
    }
}
