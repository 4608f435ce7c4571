//! The pipes or the terminal between a job and the agent.

use std::io;
use std::os::fd::OwnedFd;

use caged_protocol::TerminalSize;
use rustix::fs::{Mode, OFlags, fchmod, open};
use rustix::io::ioctl_fionbio;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

/// Both ends of a job's streams. Ours do not block.
pub struct Stdio {
    pub child: [OwnedFd; 3],
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    /// A terminal has none of its own.
    pub stderr: Option<OwnedFd>,
}

impl Stdio {
    pub fn pipes() -> io::Result<Self> {
        let (child_in, stdin) = pipe_with(PipeFlags::CLOEXEC)?;
        let (stdout, child_out) = pipe_with(PipeFlags::CLOEXEC)?;
        let (stderr, child_err) = pipe_with(PipeFlags::CLOEXEC)?;
        for ours in [&stdin, &stdout, &stderr] {
            ioctl_fionbio(ours, true)?;
            // So that /dev/stderr still opens after a change of user.
            fchmod(ours, Mode::from(0o666))?;
        }
        Ok(Self { child: [child_in, child_out, child_err], stdin, stdout, stderr: Some(stderr) })
    }

    pub fn terminal(size: TerminalSize) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let master = open("/dev/pts/ptmx", flags, Mode::empty())?;
        unlockpt(&master)?;
        resize(&master, size)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let peer = ioctl_tiocgptpeer(&master, flags)?;
        let mut modes = tcgetattr(&peer)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&peer, OptionalActions::Now, &modes)?;
        Ok(Self {
            child: [peer.try_clone()?, peer.try_clone()?, peer],
            stdin: master.try_clone()?,
            stdout: master,
            stderr: None,
        })
    }
}

pub fn resize(terminal: &OwnedFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}
