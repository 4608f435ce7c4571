use proptest::prelude::*;

use super::*;
use crate::entropy::Entropy;
use crate::testing::{Driver, MEMORY_SIZE, Part, seeded};

fn is_served(driver: &mut Driver) -> bool {
    driver.offer(0, &[Part::In(8)]);
    driver.take(0).is_some()
}

#[test]
fn registers_take_only_whole_words() {
    let driver = Driver::new(Entropy);
    assert_eq!([0, 4, 8].map(|register| driver.get(register)), [0x7472_6976, 2, 4]);
    let mut half = [1; 2];
    driver.transport.read(0, &mut half);
    driver.transport.write(VIRTIO_MMIO_STATUS.into(), &[1]).unwrap();
    assert_eq!((half, driver.get(1), driver.get(VIRTIO_MMIO_STATUS)), ([0; 2], 0, RESET));
}

#[test]
fn status_advances_only_in_order() {
    let driver = Driver::new(Entropy);
    for (written, expected) in [(LIVE, RESET), (FOUND, FOUND), (CONFIGURING, FOUND), (3, 3), (1, 3)]
    {
        driver.set(VIRTIO_MMIO_STATUS, written);
        assert_eq!(driver.get(VIRTIO_MMIO_STATUS), expected);
    }
}

#[test]
fn legacy_drivers_and_features_not_offered_are_refused() {
    let mut driver = Driver::new(Entropy);
    for features in [EVENT_IDX, VERSION_1 | 1 << 34] {
        driver.configure(features);
        assert_eq!(driver.get(VIRTIO_MMIO_STATUS), NEGOTIATING);
    }
}

#[test]
fn a_bad_queue_fails_the_start_and_asks_for_a_reset() {
    let near_end = u32::try_from(MEMORY_SIZE).unwrap() - 16;
    for (register, value, problem) in [
        (VIRTIO_MMIO_QUEUE_NUM, 0, "power of two"),
        (VIRTIO_MMIO_QUEUE_NUM, 48, "power of two"),
        (VIRTIO_MMIO_QUEUE_NUM, 512, "power of two"),
        (VIRTIO_MMIO_QUEUE_NUM, 0x1_0010, "power of two"),
        (VIRTIO_MMIO_QUEUE_DESC_LOW, 0x1008, "misaligned"),
        (VIRTIO_MMIO_QUEUE_USED_LOW, 0x3002, "misaligned"),
        (VIRTIO_MMIO_QUEUE_DESC_LOW, near_end, "outside"),
        (VIRTIO_MMIO_QUEUE_AVAIL_LOW, near_end, "outside"),
        (VIRTIO_MMIO_QUEUE_USED_HIGH, u32::MAX, "outside"),
    ] {
        let mut driver = Driver::new(Entropy);
        driver.configure(VERSION_1);
        driver.set(register, value);
        let fault = driver.try_set(VIRTIO_MMIO_STATUS, LIVE).unwrap_err();
        assert!(fault.to_string().contains(problem), "{fault}");
        assert_eq!(driver.get(VIRTIO_MMIO_STATUS), LIVE | VIRTIO_CONFIG_S_NEEDS_RESET);
        assert_eq!(driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_CONFIG);
        assert!(!is_served(&mut driver));
    }
}

#[test]
fn a_live_queue_cannot_be_changed() {
    let mut driver = Driver::started(Entropy);
    driver.set(VIRTIO_MMIO_QUEUE_NUM, 1);
    driver.set(VIRTIO_MMIO_QUEUE_USED_LOW, 0);
    driver.set(VIRTIO_MMIO_QUEUE_READY, 0);
    assert_eq!(driver.get(VIRTIO_MMIO_QUEUE_READY), 1);
    assert!(is_served(&mut driver) && is_served(&mut driver));
}

#[test]
fn a_chain_offered_before_the_start_is_served() {
    let mut driver = Driver::new(Entropy);
    driver.configure(VERSION_1);
    assert!(!is_served(&mut driver));
    driver.set(VIRTIO_MMIO_STATUS, LIVE);
    assert!(driver.take(0).is_some());
}

#[test]
fn an_interrupt_comes_when_wanted_and_stays_until_acknowledged() {
    let mut driver = Driver::started(Entropy);
    assert!(is_served(&mut driver));
    assert_eq!(driver.transport.interrupt_line().read().unwrap(), 1);
    assert_eq!(driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), VIRTIO_MMIO_INT_VRING);
    driver.set(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
    // The driver has not moved its event index on, so it wants no more.
    assert!(is_served(&mut driver));
    assert_eq!(driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
}

#[test]
fn a_paused_device_does_nothing_and_resumes_where_it_was() {
    let mut driver = Driver::started(Entropy);
    assert!(is_served(&mut driver));
    driver.transport.pause(Instant::now()).unwrap();
    driver.transport.pause(Instant::now()).unwrap();
    assert!(!is_served(&mut driver));
    driver.transport.resume().unwrap();
    driver.transport.resume().unwrap();
    assert!(driver.take(0).is_some());
    assert!(driver.take(0).is_none());
}

#[test]
fn a_reset_stops_the_device_until_it_is_set_up_again() {
    let mut driver = Driver::started(Entropy);
    assert!(is_served(&mut driver));
    driver.set(VIRTIO_MMIO_STATUS, RESET);
    assert_eq!(driver.get(VIRTIO_MMIO_QUEUE_READY) | driver.get(VIRTIO_MMIO_INTERRUPT_STATUS), 0);
    assert!(!is_served(&mut driver));
    driver.start();
    assert!(is_served(&mut driver));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_register_accesses_leave_a_device_that_a_reset_mends(
        accesses in prop::collection::vec(
            (
                prop_oneof![4 => (0..0x44_u64).prop_map(|word| word * 4), 1 => Just(0x70), 1 => any::<u64>()],
                prop_oneof![0..16_u64, Just(15), any::<u64>()],
                prop_oneof![4 => Just(4), 1 => 0..=8_usize],
            ),
            0..64,
        ),
    ) {
        let mut driver = Driver::new(Entropy);
        driver.configure(VERSION_1);
        for (offset, value, len) in accesses {
            let _ = driver.transport.write(offset, &value.to_le_bytes()[..len]);
            driver.transport.read(offset, &mut [0; 8][..len]);
            let _ = driver.worker.settle();
        }
        driver.start();
        prop_assert!(is_served(&mut driver));
    }
}
