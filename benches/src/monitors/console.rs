//! The reading end of a guest's serial port.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use anyhow::{Result, bail};

use super::PATIENCE;

/// What an init writes when it runs: ASCII's ACK, which no kernel prints.
const MARK: u8 = 0x06;

pub struct Console(UnixStream);

impl Console {
    /// Also returns the monitor's end.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        Ok((Self(ours), theirs))
    }

    /// Returns when the mark arrived.
    pub fn wait_for_mark(&mut self) -> Result<Instant> {
        let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(len @ 1..) = self.0.read(&mut chunk) {
            if chunk[..len].contains(&MARK) {
                return Ok(Instant::now());
            }
            output.extend(&chunk[..len]);
        }
        bail!("the guest's init gave no sign of life:\n{}", String::from_utf8_lossy(&output));
    }
}
