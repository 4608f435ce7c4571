//! A system that is not Unix: three pipes and Ctrl-C, but no terminal.

use std::io::{self, Read, Write};

use super::{Output, Signal};

pub fn read_input(buffer: &mut [u8]) -> io::Result<usize> {
    io::stdin().read(buffer)
}

pub fn write_all(to: Output, data: &[u8]) -> io::Result<()> {
    match to {
        Output::Standard => io::stdout().write_all(data).and_then(|()| io::stdout().flush()),
        Output::Error => io::stderr().write_all(data),
    }
}

pub fn terminal_size() -> Option<[u16; 2]> {
    None
}

pub struct RawMode;

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub struct Signals;

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) -> Signal {
        match tokio::signal::ctrl_c().await {
            Ok(()) => Signal::Interrupt,
            Err(_) => std::future::pending().await,
        }
    }

    pub fn suspend(&self, _: Option<&RawMode>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Signal {
    /// Exits with the code that a shell gives for it.
    pub fn die(self) {
        std::process::exit(128 + self as i32);
    }
}
