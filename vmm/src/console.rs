//! The serial port, and the last of what the guest wrote to it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};
use vmm_sys_util::eventfd::EventFd;

const CAPACITY: usize = 64 << 10;

/// A 16550 UART with no input.
pub(crate) struct Console(Mutex<Serial<Line, NoEvents, Tail>>);

struct Line(EventFd);

#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Console {
    pub(crate) fn new(interrupt: EventFd) -> Self {
        Self(Mutex::new(Serial::new(Line(interrupt), Tail::default())))
    }

    pub(crate) fn read(&self, register: u8) -> u8 {
        self.uart().read(register)
    }

    pub(crate) fn write(&self, register: u8, value: u8) {
        // Only loopback mode can fail, when its FIFO is full. A real UART drops the byte too.
        let _ = self.uart().write(register, value);
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        self.uart().writer().0.clone().into()
    }

    fn uart(&self) -> MutexGuard<'_, Serial<Line, NoEvents, Tail>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trigger for Line {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.write(1)
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if self.0.len() == CAPACITY {
                self.0.pop_front();
            }
            self.0.push_back(byte);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_the_latest_output() {
        let console = Console::new(EventFd::new(0).unwrap());
        let output: Vec<u8> = (0..=250).cycle().take(3 * CAPACITY).collect();
        output.iter().for_each(|&byte| console.write(0, byte));
        assert_eq!(console.contents(), output[2 * CAPACITY..]);
    }
}
