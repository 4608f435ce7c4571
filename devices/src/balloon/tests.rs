use std::sync::mpsc;

use vm_memory::{GuestAddress, GuestMemoryBackend};

use super::Balloon;
use crate::testing::{Driver, HEAP, MEMORY_SIZE, Part, WRITE, rings_of};

const REPORTS: u16 = 2;

#[test]
fn only_blocks_that_the_guest_lends_for_writing_are_released() {
    let (sender, released) = mpsc::channel();
    let mut driver = Driver::started(Balloon::new(move |block| sender.send(block).unwrap()));
    let heap = driver.memory.get_host_address(GuestAddress(HEAP)).unwrap().addr();
    driver.offer(REPORTS, &[Part::Out(&[1; 4096]), Part::In(8192), Part::In(4096)]);
    assert_eq!(driver.take(REPORTS).unwrap().0, 0);
    let offsets: Vec<_> = released.try_iter().map(|b| b.start - heap..b.end - heap).collect();
    assert_eq!(offsets, [4096..12288, 12288..16384]);

    driver.describe(rings_of(REPORTS)[0], &[(MEMORY_SIZE - 4096, 8192, WRITE, 0)]);
    driver.publish(REPORTS, 0);
    assert!(driver.worker.settle().unwrap_err().to_string().contains("outside guest memory"));
    assert_eq!(released.try_iter().count(), 0);
}
