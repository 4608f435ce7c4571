//! Puts what the network stack sees in the record.

use std::sync::Arc;

use caged_egress::{Event, Protocol, Sink};

use crate::Source;
use crate::record::Log;
use crate::record::entry::{Entry, Fault, Flow};

/// With this many events not stored yet, the guest's frames wait.
const MAX_PENDING: usize = 4096;

pub struct EventSink(pub Arc<Log>);

impl Sink for EventSink {
    fn record(&self, event: Event) {
        let (rule, reason) = event.denial.map(|denial| (denial.rule, denial.reason)).unzip();
        let flow = Flow {
            protocol: match event.protocol {
                Protocol::Tcp => "tcp",
                Protocol::Udp => "udp",
                Protocol::Dns => "dns",
                Protocol::Other => "other",
            },
            host: event.host,
            port: event.port,
            query: event.query,
            address: event.address,
            allowed: rule.is_none(),
            rule,
            reason,
            error: event.error,
            bytes_sent: event.sent,
            bytes_received: event.received,
            open: event.duration.is_none(),
            intercepted: event.intercepted,
            unmetered: event.unmetered,
        };
        self.0.push_unattended(Source::Host, &Entry::Network(flow), event.duration);
    }

    fn failed(&self, reason: &str) {
        self.0.push_fault(Source::Host, Fault::NetworkFailed, reason.into());
    }

    fn is_behind(&self) -> bool {
        self.0.pending() >= MAX_PENDING
    }
}
