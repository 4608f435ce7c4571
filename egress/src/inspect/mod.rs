//! Checks that a connection to a name asks its server for that name, and no other.
//!
//! One address often serves many names. So the inspector reads what the guest sends, before that is
//! passed on: the server name of a TLS handshake, and the `Host` of every plain HTTP request. It
//! holds nothing back, since a server cannot act on a message whose last bytes it never gets.

mod http;

use rustls::server::Acceptor;

use self::http::Requests;
use crate::{Denial, Host};

/// What a connection's first bytes look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Tls,
    /// HTTP, or anything else that is not TLS.
    Plain,
}

impl Dialect {
    pub fn of(first_byte: u8) -> Self {
        // Any record type, since a server may skip an alert that comes before the handshake.
        if (20..=24).contains(&first_byte) { Self::Tls } else { Self::Plain }
    }
}

enum State {
    Silent,
    Tls(Box<Acceptor>),
    Plain(Requests),
    /// There is nothing more to read: it is encrypted, or a protocol without names.
    Passed,
    Failed(Denial),
}

pub struct Inspector {
    host: Host,
    state: State,
    dialect: Option<Dialect>,
}

impl Inspector {
    /// An address has no name to disagree with, so a connection to one always passes.
    pub fn new(host: &Host) -> Self {
        let state = if matches!(host, Host::Name(_)) { State::Silent } else { State::Passed };
        Self { host: host.clone(), state, dialect: None }
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// The verdict on all that was sent so far. Once it is an error, it stays one.
    pub fn verdict(&self) -> Result<(), Denial> {
        match &self.state {
            State::Failed(denial) => Err(denial.clone()),
            _ => Ok(()),
        }
    }

    /// Reads the guest's next bytes.
    pub fn sent(&mut self, bytes: &[u8]) {
        let Some(&first) = bytes.first() else { return };
        let dialect = *self.dialect.get_or_insert(Dialect::of(first));
        if matches!(self.state, State::Silent) {
            self.state = match dialect {
                Dialect::Tls => State::Tls(Box::default()),
                Dialect::Plain => State::Plain(Requests::default()),
            };
        }
        let outcome = match &mut self.state {
            State::Tls(acceptor) => read_hello(acceptor, bytes, &self.host),
            State::Plain(requests) => requests.read(bytes, &self.host),
            State::Silent | State::Passed | State::Failed(_) => return,
        };
        self.settle(outcome);
    }

    /// Reads the server's next bytes.
    pub fn received(&mut self, bytes: &[u8]) {
        if let State::Plain(requests) = &mut self.state {
            let outcome = requests.answered(bytes);
            self.settle(Ok(outcome));
        }
    }

    /// The guest has sent all that it will.
    pub fn finished(&mut self) {
        if let State::Plain(requests) = &self.state {
            let outcome = requests.finish();
            self.settle(outcome);
        }
    }

    fn settle(&mut self, outcome: Result<Progress, String>) {
        match outcome {
            Ok(Progress::Reading) => {}
            Ok(Progress::Done) => self.state = State::Passed,
            Err(what) => {
                let reason = format!("a connection to {} {what}", self.host);
                self.state = State::Failed(Denial::new("name_mismatch", reason));
            }
        }
    }
}

enum Progress {
    Reading,
    Done,
}

/// rustls joins the records, and bounds their size.
fn read_hello(acceptor: &mut Acceptor, mut bytes: &[u8], host: &Host) -> Result<Progress, String> {
    let unreadable = || "began a TLS handshake that cannot be read".to_owned();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes).map_err(|_| unreadable())?;
        if let Some(accepted) = acceptor.accept().map_err(|_| unreadable())? {
            let hello = accepted.client_hello();
            let name = hello.server_name().ok_or("named no server in its TLS handshake")?;
            return require(host, Host::parse(name)).map(|()| Progress::Done);
        }
    }
    Ok(Progress::Reading)
}

fn require(host: &Host, claimed: Option<Host>) -> Result<(), String> {
    match claimed {
        Some(claimed) if claimed == *host => Ok(()),
        Some(claimed) => Err(format!("asked for {claimed}")),
        None => Err("asked for a malformed name".into()),
    }
}

#[cfg(test)]
mod tests;
