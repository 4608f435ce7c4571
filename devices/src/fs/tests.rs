//! Daemons that misbehave. A real one is tested with a real guest.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use vm_memory::GuestAddress;

use super::{Daemon, SharedFolder};
use crate::Memory;
use crate::mmio::COMMON_FEATURES;
use crate::testing::{Driver, Part};

fn greet(socket: UnixStream, patience: Duration) -> io::Result<Daemon> {
    let memory = Memory::from_ranges(&[(GuestAddress(0), 4096)]).unwrap();
    Daemon::greet(socket, &memory, &tempfile::tempfile().unwrap(), patience)
}

/// A device whose daemon has answered the greeting, and then reads nothing.
fn started() -> (Driver, UnixStream) {
    let (mut daemon, socket) = UnixStream::pair().unwrap();
    let (get_features, is_reply, len) = (1_u32, 5_u32, 8_u32);
    daemon.write_all([get_features, is_reply, len].map(u32::to_le_bytes).as_flattened()).unwrap();
    daemon.write_all(&COMMON_FEATURES.to_le_bytes()).unwrap();
    let folder = SharedFolder::new("tag".into(), greet(socket, Duration::from_secs(60)).unwrap());
    let mut driver = Driver::started(folder);
    driver.worker.settle().unwrap();
    (driver, daemon)
}

#[test]
fn a_silent_or_absent_daemon_is_refused() {
    let (_silent, socket) = UnixStream::pair().unwrap();
    let error = greet(socket, Duration::from_millis(10)).err().unwrap();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    let (_, socket) = UnixStream::pair().unwrap();
    let error = greet(socket, Duration::from_secs(60)).err().unwrap();
    assert!(error.to_string().contains("it has ended"), "{error}");
}

#[test]
fn a_hung_daemon_holds_up_neither_a_pause_nor_any_number_of_resets() {
    let (mut driver, mut daemon) = started();
    driver.offer(1, &[Part::Out(b"request"), Part::In(16)]);
    assert_eq!(driver.take(1), None);
    driver.transport.pause(Instant::now()).unwrap();
    driver.transport.resume().unwrap();
    for _ in 0..1000 {
        driver.start();
        driver.worker.settle().unwrap();
    }
    assert!(daemon.read_to_end(&mut Vec::new()).unwrap() < 1024);
}

#[test]
fn a_daemon_that_ends_is_a_fault() {
    let (mut driver, daemon) = started();
    drop(daemon);
    let fault = driver.worker.settle().unwrap_err().to_string();
    assert_eq!(fault, "shared folder device: cannot use the folder's virtiofsd: it has ended");
}
