//! The host's side of the worker init's protocol.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};

use super::Machine;

const PORT: u32 = 1;

/// Work that a guest has been given. `worker/main.rs` has the verbs.
pub struct Order(pub UnixStream);

impl Order {
    pub fn give(machine: &dyn Machine, verb: &str, argument: impl Display) -> Result<Self> {
        let mut stream = machine.connect(PORT)?;
        stream.write_all(format!("{verb} {argument}\0").as_bytes())?;
        Ok(Self(stream))
    }

    /// Waits for the guest's next answer.
    pub fn wait(&self) -> Result<()> {
        let mut answer = Vec::new();
        BufReader::new(&self.0).read_until(0, &mut answer)?;
        match &answer[..] {
            [0] => Ok(()),
            [] => bail!("the guest hung up"),
            complaint => bail!("the guest failed: {}", String::from_utf8_lossy(complaint)),
        }
    }
}
