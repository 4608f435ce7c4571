//! Carries a connection's bytes, straight between the host's socket and the stack's buffers.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::net::{Shutdown, shutdown, sockopt};
use tokio::net::TcpStream;

use super::{Stop, bypass};
use crate::event::Report;
use crate::inspect::Inspector;
use crate::stack::Stream;
use crate::{Context, Host};

/// How long what a server sent before its reset may wait for the guest.
const RESET_PATIENCE: Duration = Duration::from_secs(5);

pub struct Relay<'a> {
    context: &'a Context,
    target: (&'a Host, u16),
    guest: &'a Stream,
    server: &'a TcpStream,
    inspector: &'a RefCell<Inspector>,
    report: &'a Report,
    answered: Cell<bool>,
    /// Whether the server is known to be no metered host under another name.
    cleared: Cell<bool>,
    /// Whether the server has been given all that the guest sent, and its end.
    sent_whole: Cell<bool>,
    /// A failed write. The server's last words may still be there to read.
    write_error: RefCell<Option<io::Error>>,
}

impl<'a> Relay<'a> {
    pub fn new(
        context: &'a Context,
        target: (&'a Host, u16),
        guest: &'a Stream,
        server: &'a TcpStream,
        inspector: &'a RefCell<Inspector>,
        report: &'a Report,
    ) -> Self {
        Self {
            context,
            target,
            guest,
            server,
            inspector,
            report,
            answered: Cell::new(false),
            cleared: Cell::new(false),
            sent_whole: Cell::new(false),
            write_error: RefCell::new(None),
        }
    }

    /// Whether the guest has had nothing from the server.
    pub fn is_unanswered(&self) -> bool {
        !self.answered.get()
    }

    /// Returns when both directions have ended. After an error, both sides should be reset.
    pub async fn run(&self) -> Result<(), Stop> {
        let down = async {
            tokio::select! {
                biased;
                () = self.guest.lost() => Ok(()),
                result = self.to_guest() => result,
            }
        };
        let both = async {
            let carried = tokio::try_join!(self.to_server(), down);
            match (carried, self.write_error.take()) {
                (Ok(_), None) => {
                    self.guest.delivered().await;
                    Ok(())
                }
                (Err(Stop::Denied(denial)), _) => Err(denial.into()),
                (Err(Stop::Failed(error)), _) | (Ok(_), Some(error)) => {
                    let _ = tokio::time::timeout(RESET_PATIENCE, self.guest.delivered()).await;
                    Err(error.into())
                }
            }
        };
        tokio::select! {
            biased;
            result = both => result,
            () = self.guest.aborted() => Err(io::Error::other("the sandbox reset the connection").into()),
        }
    }

    async fn to_server(&self) -> Result<(), Stop> {
        let _uploading = self.context.uploads.upgrade();
        // How much of what waits in the stack has been inspected, and was not taken by the socket.
        let mut inspected = 0;
        while self.guest.readable().await? {
            self.server.writable().await?;
            let written = self.guest.consume(|bytes| {
                self.inspect(|inspector| {
                    inspector.sent(bytes.get(inspected..).unwrap_or_default())
                })?;
                inspected = inspected.max(bytes.len());
                if self.is_in_doubt() { Ok(0) } else { Ok(self.server.try_write(bytes)?) }
            });
            match written {
                Ok(len) => {
                    inspected -= len;
                    self.report.note(|event| event.sent += len as u64);
                }
                Err(Stop::Failed(error)) if error.kind() == ErrorKind::WouldBlock => {}
                Err(Stop::Failed(error)) => {
                    self.write_error.replace(Some(error));
                    return Ok(());
                }
                Err(denied) => return Err(denied),
            }
            self.clear_doubt().await?;
        }
        self.inspect(Inspector::finished)?;
        self.clear_doubt().await?;
        self.sent_whole.set(true);
        // If the server has gone, reading from it says how.
        let _ = shutdown(self.server, Shutdown::Write);
        Ok(())
    }

    async fn to_guest(&self) -> Result<(), Stop> {
        loop {
            self.guest.writable().await?;
            self.server.readable().await?;
            let read = self.guest.produce(|room| {
                let len = self.server.try_read(room)?;
                self.inspector.borrow_mut().received(&room[..len]);
                Ok::<_, io::Error>(len)
            });
            match read {
                // The failed write has used up the reset, which must not pass for an orderly end.
                Ok(0) if self.write_error.borrow().is_some() => return Ok(()),
                Ok(0) => return Ok(self.guest.shut_down().await?),
                Ok(len) => {
                    self.answered.set(true);
                    self.report.note(|event| event.received += len as u64);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn inspect(&self, step: impl FnOnce(&mut Inspector)) -> Result<(), Stop> {
        let mut inspector = self.inspector.borrow_mut();
        step(&mut inspector);
        for other in inspector.take_others() {
            bypass::judge_claim(self.context, self.target.0, &other, self.report)?;
        }
        bypass::judge_limit(self.context, self.report)?;
        if self.context.policy.borrow().binds_names() { Ok(inspector.verdict()?) } else { Ok(()) }
    }

    /// A connection that does not ask for its own name may be after a provider's address.
    fn is_in_doubt(&self) -> bool {
        !self.cleared.get() && self.inspector.borrow().verdict().is_err()
    }

    async fn clear_doubt(&self) -> Result<(), Stop> {
        if self.is_in_doubt() {
            let (host, port) = self.target;
            bypass::judge_alias(self.context, host, port, self.server.peer_addr()?).await?;
            self.cleared.set(true);
        }
        Ok(())
    }
}

/// However a relay ends, even with its sandbox, the server must not take a cut stream for a whole one.
impl Drop for Relay<'_> {
    fn drop(&mut self) {
        if !self.sent_whole.get() {
            // This makes the close a reset. It fails only on a socket that is past caring.
            let _ = sockopt::set_socket_linger(self.server, Some(Duration::ZERO));
            self.report.fail(&"the sandbox ended before all was sent");
        }
    }
}
