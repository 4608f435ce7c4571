//! What a snapshot holds of a device. A change here needs a new version of the snapshot format.

use serde::{Deserialize, Serialize};
use virtio_queue::QueueState;

use super::{CONFIGURING, LIVE, Registers, Transport};
use crate::{Fault, Identity};

/// A paused device and its transport.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransportState {
    name: String,
    offered_features: u64,
    config: Vec<u8>,
    status: u32,
    offered_page: u32,
    accepted_page: u32,
    accepted_features: u64,
    selected_queue: u32,
    interrupt_status: u32,
    queues: Vec<SavedQueue>,
    /// The device's own state, if its driver had started it.
    started: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct SavedQueue {
    size: u16,
    ready: bool,
    rings: [u64; 3],
    next_avail: u16,
    next_used: u16,
}

/// Why a device cannot take over from a saved one.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Mismatch {
    #[error("a {given} device is given in the place of its {saved} device")]
    Kind { saved: String, given: &'static str },
    #[error("its {0} device had another size, mode or MTU than the one given")]
    Settings(&'static str),
    #[error("the state of its {0} device is one that no driver can reach")]
    Unreachable(&'static str),
    #[error("its {0} device cannot start: {1}")]
    Start(&'static str, Fault),
}

impl TransportState {
    /// The device's [`Identity::name`].
    pub fn name(&self) -> &str {
        &self.name
    }

    fn check_identity(&self, given: &Identity) -> Result<(), Mismatch> {
        if self.name != given.name {
            Err(Mismatch::Kind { saved: self.name.clone(), given: given.name })
        } else if (self.offered_features, &self.config) != (given.features, &given.config) {
            Err(Mismatch::Settings(given.name))
        } else {
            Ok(())
        }
    }
}

impl Transport {
    /// Describes the paused device, and changes nothing. Returns `None` if it has been closed.
    pub fn save(&self) -> Option<TransportState> {
        let registers = self.registers();
        let own_state = self.backend.with_device(|device| device.save())?;
        let queues = registers.paused.as_ref().map_or(&registers.queues, |paused| &paused.queues);
        Some(TransportState {
            name: self.identity.name.to_owned(),
            offered_features: self.identity.features,
            config: self.identity.config.clone(),
            status: registers.status,
            offered_page: registers.offered_page,
            accepted_page: registers.accepted_page,
            accepted_features: registers.accepted_features,
            selected_queue: registers.selected_queue,
            interrupt_status: self.backend.interrupt.status(),
            queues: queues.iter().map(SavedQueue::of).collect(),
            started: registers.paused.is_some().then_some(own_state),
        })
    }

    /// Makes a new device carry on from `state`. The interrupt controllers must be restored first.
    ///
    /// Its queues are checked as when a driver starts it, and get a turn in case a kick was lost.
    pub fn restore(&self, state: &TransportState) -> Result<(), Mismatch> {
        let name = self.identity.name;
        state.check_identity(&self.identity)?;
        let has_reached = |status| state.status & status == status;
        if state.queues.len() != self.identity.queues
            || has_reached(CONFIGURING) && !self.can_work_with(state.accepted_features)
            || state.started.is_some() && !has_reached(LIVE)
        {
            return Err(Mismatch::Unreachable(name));
        }
        let mut registers = self.registers();
        *registers = Registers {
            status: state.status,
            offered_page: state.offered_page,
            accepted_page: state.accepted_page,
            accepted_features: state.accepted_features,
            selected_queue: state.selected_queue,
            queues: state.queues.iter().map(|q| q.to_state(self.identity.queue_size)).collect(),
            paused: None,
        };
        let failed = |fault| Mismatch::Start(name, fault);
        if let Some(own_state) = &state.started {
            let restored = self.backend.with_device(|device| device.restore(own_state));
            restored.flatten().ok_or(Mismatch::Unreachable(name))?;
            self.backend.start(registers.handover()).map_err(failed)?;
        }
        // An interrupt that was on its way to the controllers is in no saved state. Every turn ends
        // by raising what it owes, so the status register tells if there can have been one.
        match state.interrupt_status {
            0 => Ok(()),
            causes => self.backend.interrupt.raise(causes).map_err(failed),
        }
    }
}

impl SavedQueue {
    fn of(queue: &QueueState) -> Self {
        let QueueState { size, ready, next_avail, next_used, .. } = *queue;
        let rings = [queue.desc_table, queue.avail_ring, queue.used_ring];
        Self { size, ready, rings, next_avail, next_used }
    }

    fn to_state(self, max_size: u16) -> QueueState {
        let Self { size, ready, rings: [desc_table, avail_ring, used_ring], .. } = self;
        QueueState {
            max_size,
            size,
            ready,
            desc_table,
            avail_ring,
            used_ring,
            next_avail: self.next_avail,
            next_used: self.next_used,
            // The handover takes this from the features.
            event_idx_enabled: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use virtio_bindings::virtio_mmio::{VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INTERRUPT_STATUS};

    use super::*;
    use crate::entropy::Entropy;
    use crate::testing::{Driver, MEMORY_SIZE, Part};

    #[test]
    fn neither_a_kick_nor_an_interrupt_is_lost() {
        let mut driver = Driver::started(Entropy);
        driver.offer(0, &[Part::In(8)]);
        assert_eq!(driver.take(0).unwrap().0, 8);
        driver.offer(0, &[Part::In(9)]);
        driver.restore(Entropy);
        assert_eq!(driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), 1);
        assert_eq!(driver.transport.interrupt_line().read().unwrap(), 1);
        assert_eq!(driver.take(0).unwrap().0, 9);
        assert_eq!(driver.take(0), None);

        driver.set(VIRTIO_MMIO_INTERRUPT_ACK, 1);
        driver.restore(Entropy);
        assert_eq!(driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
    }

    #[test]
    fn a_state_that_a_driver_would_be_refused_is_refused() {
        let driver = Driver::started(Entropy);
        driver.transport.pause(Instant::now()).unwrap();
        let cases: [(fn(&mut TransportState), _); 9] = [
            (|state| state.name = "net".into(), "in the place of its net device"),
            (|state| state.config.push(1), "another size"),
            (|state| state.queues.clear(), "no driver can reach"),
            (|state| state.accepted_features |= 1, "no driver can reach"),
            (|state| state.status = CONFIGURING, "no driver can reach"),
            (|state| state.started = Some(vec![1]), "no driver can reach"),
            (|state| state.queues[0].size = 512, "its size"),
            (|state| state.queues[0].rings[0] += 1, "misaligned"),
            (|state| state.queues[0].rings[2] = MEMORY_SIZE - 8, "outside guest memory"),
        ];
        for (spoil, reason) in cases {
            let mut state = driver.transport.save().unwrap();
            spoil(&mut state);
            let transport = Transport::new(Entropy, driver.memory.clone()).unwrap();
            let refusal = transport.restore(&state).unwrap_err().to_string();
            assert!(refusal.contains(reason), "{refusal}");
        }
    }
}
