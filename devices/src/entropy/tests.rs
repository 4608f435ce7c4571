use super::Entropy;
use super::device::MAX_ANSWER;
use crate::testing::{Driver, Part};

#[test]
fn fills_every_part_of_a_chain_with_fresh_bytes() {
    let mut driver = Driver::started(Entropy);
    let mut draw = || {
        driver.offer(0, &[Part::In(16), Part::In(16)]);
        driver.take(0).unwrap()
    };
    let ((written, first), (_, second)) = (draw(), draw());
    assert_eq!(written, 32);
    assert!(first[..16] != second[..16] && first[16..] != second[16..]);
}

#[test]
fn a_huge_request_gets_a_short_answer() {
    let mut driver = Driver::started(Entropy);
    driver.offer(0, &[Part::In(1 << 20)]);
    let (written, bytes) = driver.take(0).unwrap();
    assert_eq!(written, MAX_ANSWER);
    assert!(bytes[written..].iter().all(|&byte| byte == 0xee));
}

#[test]
fn a_full_queue_is_served_over_several_turns() {
    let mut driver = Driver::started(Entropy);
    (0..256).for_each(|_| driver.offer(0, &[Part::In(8)]));
    assert_eq!(std::iter::from_fn(|| driver.take(0)).count(), 256);
}
