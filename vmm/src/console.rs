//! The serial port, and the last of what the guest wrote to it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::net::{SendFlags, send};
use serde::{Deserialize, Serialize};
use vm_superio::serial::{NoEvents, SerialState};
use vm_superio::{Serial, Trigger};
use vmm_sys_util::eventfd::EventFd;

const CAPACITY: usize = 64 << 10;

/// A 16550 UART with no input.
pub(crate) struct Console(Mutex<Serial<Line, NoEvents, Output>>);

/// What a snapshot holds of the UART. Earlier output is not part of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ConsoleState(#[serde(with = "Registers")] SerialState);

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
struct Registers {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

struct Line(EventFd);

struct Output {
    tail: VecDeque<u8>,
    stream: Option<UnixStream>,
}

impl Console {
    /// Raises any interrupt that is pending in `state`.
    pub(crate) fn new(
        state: &ConsoleState,
        interrupt: EventFd,
        stream: Option<UnixStream>,
    ) -> io::Result<Self> {
        let output = Output { tail: VecDeque::new(), stream };
        let uart = Serial::from_state(&state.0, Line(interrupt), NoEvents, output);
        Ok(Self(Mutex::new(uart.map_err(|error| io::Error::other(error.to_string()))?)))
    }

    pub(crate) fn save(&self) -> ConsoleState {
        ConsoleState(self.uart().state())
    }

    pub(crate) fn read(&self, register: u8) -> u8 {
        self.uart().read(register)
    }

    pub(crate) fn write(&self, register: u8, value: u8) {
        // Only loopback mode can fail, when its FIFO is full. A real UART drops the byte too.
        let _ = self.uart().write(register, value);
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        self.uart().writer().tail.clone().into()
    }

    pub(crate) fn close_stream(&self) {
        self.uart().writer_mut().stream = None;
    }

    fn uart(&self) -> MutexGuard<'_, Serial<Line, NoEvents, Output>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Trigger for Line {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.write(1)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if self.tail.len() == CAPACITY {
                self.tail.pop_front();
            }
            self.tail.push_back(byte);
        }
        if let Some(stream) = &self.stream {
            // A vCPU never waits for a reader.
            let _ = send(stream, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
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
        let console =
            Console::new(&ConsoleState::default(), EventFd::new(0).unwrap(), None).unwrap();
        let output: Vec<u8> = (0..=250).cycle().take(3 * CAPACITY).collect();
        output.iter().for_each(|&byte| console.write(0, byte));
        assert_eq!(console.contents(), output[2 * CAPACITY..]);
    }
}
