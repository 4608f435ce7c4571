//! Checks that a connection to a name asks its server for that name, and no other.
//!
//! One address often serves many names. So the inspector reads what the guest sends, before that is
//! passed on: the server name of a TLS handshake, and the `Host` of every plain HTTP request. It
//! holds nothing back, since a server cannot act on a message whose last bytes it never gets.
//! It reads on after a wrong name, which `full` mode allows unless it is a model host's.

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
    /// There is nothing more to read: it is encrypted, malformed, or a protocol without names.
    Ended,
}

/// The names that a connection has asked for.
struct Claims {
    host: Host,
    /// Those that are not its own, until they are taken.
    others: Vec<Host>,
    /// The first thing that was wrong.
    fault: Option<String>,
}

impl Claims {
    fn note(&mut self, claimed: Option<Host>) {
        match claimed {
            Some(claimed) if claimed == self.host => {}
            Some(claimed) => {
                self.fault(format!("asked for {claimed}"));
                self.others.push(claimed);
            }
            None => self.fault("asked for a malformed name"),
        }
    }

    fn fault(&mut self, what: impl Into<String>) {
        self.fault.get_or_insert_with(|| what.into());
    }
}

pub struct Inspector {
    claims: Claims,
    state: State,
    dialect: Option<Dialect>,
}

impl Inspector {
    pub fn new(host: &Host) -> Self {
        let claims = Claims { host: host.clone(), others: Vec::new(), fault: None };
        Self { claims, state: State::Silent, dialect: None }
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// The verdict on all that was sent so far. Once it is an error, it stays one.
    pub fn verdict(&self) -> Result<(), Denial> {
        match &self.claims {
            Claims { host: Host::Name(name), fault: Some(what), .. } => {
                Err(Denial::new("name_mismatch", format!("a connection to {name} {what}")))
            }
            // An address has no name to disagree with.
            _ => Ok(()),
        }
    }

    /// The other hosts that were asked for since the last call.
    pub fn take_others(&mut self) -> Vec<Host> {
        std::mem::take(&mut self.claims.others)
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
            State::Tls(acceptor) => read_hello(acceptor, bytes, &mut self.claims),
            State::Plain(requests) => requests.read(bytes, &mut self.claims),
            State::Silent | State::Ended => return,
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
            Ok(Progress::Done) => self.state = State::Ended,
            Err(what) => {
                self.claims.fault(what);
                self.state = State::Ended;
            }
        }
    }
}

enum Progress {
    Reading,
    Done,
}

/// rustls joins the records, and bounds their size.
fn read_hello(
    acceptor: &mut Acceptor,
    mut bytes: &[u8],
    claims: &mut Claims,
) -> Result<Progress, String> {
    let unreadable = || "began a TLS handshake that cannot be read".to_owned();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes).map_err(|_| unreadable())?;
        if let Some(accepted) = acceptor.accept().map_err(|_| unreadable())? {
            let hello = accepted.client_hello();
            let name = hello.server_name().ok_or("named no server in its TLS handshake")?;
            claims.note(Host::parse(name));
            return Ok(Progress::Done);
        }
    }
    Ok(Progress::Reading)
}

#[cfg(test)]
mod tests;
