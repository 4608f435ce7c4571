use std::os::unix::net::UnixDatagram;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::Net;
use crate::testing::{Driver, Part, pattern};

const TO_GUEST: u16 = 0;
const FROM_GUEST: u16 = 1;
const MTU: u16 = 60_000;

fn started() -> (Driver, UnixDatagram) {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
    (Driver::started(Net::new(theirs, MTU)), ours.into())
}

fn receive(network: &UnixDatagram) -> Option<Vec<u8>> {
    let mut message = vec![0; 70_000];
    let len = network.recv(&mut message).ok()?;
    Some(message[..len].to_vec())
}

#[test]
fn a_frame_in_pieces_leaves_as_one_message_and_runts_and_giants_do_not() {
    let (mut driver, network) = started();
    let frame = pattern(1, 1000);
    driver.offer(FROM_GUEST, &[Part::Out(&[0; 25])]);
    driver.offer(FROM_GUEST, &[Part::Out(&[0; 60_027])]);
    driver.offer(FROM_GUEST, &[Part::Out(&frame[..5]), Part::Out(&frame[5..])]);
    assert_eq!(std::iter::from_fn(|| driver.take(FROM_GUEST)).count(), 3);
    assert_eq!([receive(&network), receive(&network)], [Some(frame), None]);
}

#[test]
fn a_frame_waits_for_a_buffer_and_is_marked_as_one() {
    let (mut driver, network) = started();
    let mut frame = pattern(2, 1000);
    network.send(&frame).unwrap();
    assert_eq!(driver.take(TO_GUEST), None);
    driver.offer(TO_GUEST, &[Part::In(11), Part::In(2000)]);
    let (written, bytes) = driver.take(TO_GUEST).unwrap();
    frame[10..12].copy_from_slice(&[1, 0]);
    assert_eq!(bytes[..written], frame);
}

#[test]
fn a_network_that_does_not_read_stalls_the_guest_and_loses_nothing() {
    let (mut driver, network) = started();
    (0..50).for_each(|seed| driver.offer(FROM_GUEST, &[Part::Out(&pattern(seed, 60_000))]));
    assert!(std::iter::from_fn(|| driver.take(FROM_GUEST)).count() < 50);
    for seed in 0..50 {
        assert!(receive(&network) == Some(pattern(seed, 60_000)));
        driver.take(FROM_GUEST);
    }
}

#[test]
fn a_network_that_is_gone_drops_frames_without_spinning() {
    let (mut driver, _) = started();
    driver.offer(TO_GUEST, &[Part::In(2000)]);
    driver.offer(FROM_GUEST, &[Part::Out(&[0; 100])]);
    assert_eq!((driver.take(FROM_GUEST).is_some(), driver.take(TO_GUEST)), (true, None));
}

#[test]
fn a_buffer_without_room_is_a_fault() {
    let (mut driver, _network) = started();
    driver.offer(TO_GUEST, &[Part::In(12)]);
    assert!(driver.worker.settle().unwrap_err().to_string().contains("no room for a frame"));
}
