//! What the stack reports.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Denial;

/// A flow that lasts this long is also reported while it is open.
const LONG_FLOW: Duration = Duration::from_secs(1);

/// Receives a guest's events, on its network's thread. No call may block.
pub trait Sink: Send + Sync {
    /// Takes an event.
    fn record(&self, event: Event);

    /// Takes word that the network, or its capture, has stopped.
    fn failed(&self, reason: &str);

    /// Whether events pile up. The guest's frames then wait.
    fn is_behind(&self) -> bool;
}

/// What a guest spoke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// A connection.
    Tcp,
    /// The datagrams between two ports.
    Udp,
    /// A lookup.
    Dns,
    /// Any other packet, such as a ping.
    Other,
}

/// A flow, a lookup or a denial.
#[derive(Clone, Debug)]
pub struct Event {
    /// What the guest spoke.
    pub protocol: Protocol,
    /// The name or address that it asked for.
    pub host: String,
    /// The port, if the protocol has any.
    pub port: Option<u16>,
    /// The record type of a lookup.
    pub query: Option<String>,
    /// What the host connected to: the server, a route's target or the upstream proxy.
    pub address: Option<SocketAddr>,
    /// Why it was refused, or cut off.
    pub denial: Option<Denial>,
    /// Why it failed, although it was allowed.
    pub error: Option<String>,
    /// Whether the proxy ended its TLS and HTTP.
    pub intercepted: bool,
    /// Whether it leads to a host of models whose calls cannot be metered.
    pub unmetered: bool,
    /// The payload bytes that left the guest for the outside.
    pub sent: u64,
    /// The payload bytes that came back.
    pub received: u64,
    /// How long it lasted. `None` means that it is still open, and will be reported again.
    pub duration: Option<Duration>,
}

/// Collects an event, and reports it when dropped, however its flow ends.
pub(crate) struct Report {
    sink: Arc<dyn Sink>,
    began: Instant,
    event: RefCell<Event>,
}

impl Report {
    pub fn new(
        sink: &Arc<dyn Sink>,
        protocol: Protocol,
        host: &impl ToString,
        port: Option<u16>,
    ) -> Self {
        let event = Event {
            protocol,
            host: host.to_string(),
            port,
            query: None,
            address: None,
            denial: None,
            error: None,
            intercepted: false,
            unmetered: false,
            sent: 0,
            received: 0,
            duration: None,
        };
        Self { sink: Arc::clone(sink), began: Instant::now(), event: RefCell::new(event) }
    }

    pub fn note<T>(&self, change: impl FnOnce(&mut Event) -> T) -> T {
        change(&mut self.event.borrow_mut())
    }

    pub fn deny(&self, denial: Denial) {
        self.note(|event| event.denial = Some(denial));
    }

    pub fn fail(&self, error: &impl ToString) {
        self.note(|event| event.error = Some(error.to_string()));
    }

    /// Reports the flow as open if it lasts, so that a crash cannot hide it. It never returns.
    pub async fn announce_if_long<T>(&self) -> T {
        tokio::time::sleep(LONG_FLOW).await;
        self.sink.record(self.event.borrow().clone());
        std::future::pending().await
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let duration = Some(self.began.elapsed());
        self.sink.record(Event { duration, ..self.event.get_mut().clone() });
    }
}
