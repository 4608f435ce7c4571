//! The terminal that we run on.

use std::io::{self, IsTerminal};

use rustix::io::Result;
use rustix::process::getpgrp;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};

const DEFAULT_SIZE: [u16; 2] = [24, 80];

/// The rows and columns, if all three streams are a terminal. A guest's terminal would mix and
/// alter a stream that is redirected.
pub fn size() -> Option<[u16; 2]> {
    let interactive =
        io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    (interactive && !is_in_background()).then(|| {
        let size =
            tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or(DEFAULT_SIZE, |size| [size.ws_row, size.ws_col])
    })
}

/// Whether reading our terminal, or changing its mode, would stop us.
pub fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Leaves every key to the guest's terminal, until it is dropped.
pub struct RawMode {
    original: Termios,
}

impl RawMode {
    pub fn enter() -> Result<Self> {
        let mode = Self { original: tcgetattr(io::stdin())? };
        mode.set_raw()?;
        Ok(mode)
    }

    /// Gives the terminal back for as long as `action` takes.
    pub fn suspended(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        set(&self.original).and_then(|()| action()).and_then(|()| self.set_raw())
    }

    fn set_raw(&self) -> Result<()> {
        let mut raw = self.original.clone();
        raw.make_raw();
        set(&raw)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = set(&self.original);
    }
}

fn set(mode: &Termios) -> Result<()> {
    tcsetattr(io::stdin(), OptionalActions::Now, mode)
}
