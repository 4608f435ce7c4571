use rustix::rand::{GetRandomFlags, getrandom};
use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use crate::{Device, Fault, Identity, Memory, Progress, Queue, queue};

/// A request may be answered in part, and `getrandom` never cuts this many bytes short.
pub(super) const MAX_ANSWER: usize = 256;
const REQUESTS_PER_TURN: usize = 64;

/// Fills the guest's buffers with random bytes.
#[derive(Debug)]
pub struct Entropy;

impl Device for Entropy {
    fn identity(&self) -> Identity {
        Identity {
            name: "entropy",
            id: VIRTIO_ID_RNG,
            features: 0,
            queues: 1,
            queue_size: queue::MAX_SIZE,
            config: Vec::new(),
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        let [requests] = queues else { return Ok(Progress::Idle) };
        for _ in 0..REQUESTS_PER_TURN {
            let Some(mut chain) = requests.pop(memory)? else { return Ok(Progress::Idle) };
            let mut random = [0; MAX_ANSWER];
            let drawn = getrandom(&mut random, GetRandomFlags::empty())
                .map_err(Fault::host("draw random bytes"))?;
            let mut answer = chain.writable.take(drawn as u64);
            let written = answer.len();
            answer.write(&random);
            requests.complete(memory, chain.head, written)?;
        }
        Ok(Progress::More)
    }
}
