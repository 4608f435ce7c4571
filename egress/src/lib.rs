//! A user-space network stack that decides and records what a sandbox reaches.
//!
//! A guest's Ethernet frames end here. Its TCP, UDP and DNS are terminated, and a socket of the
//! host's is opened only after the [`Policy`] and the operator's [`Settings`] agree. There is no
//! route between guests, and nothing in the host's network changes.
//!
//! Every name that a guest looks up gets an address of its own from a private pool. So each flow
//! says which name it is for, and the real address is looked up, judged and dialled in one step.
//!
//! TLS is ended only for hosts that are metered or that a secret is bound to: see [`Interception`].
//!
//! Each [`Egress`] has its own thread and its own limits, so one sandbox cannot starve another.

mod dns;
mod event;
mod flow;
mod inspect;
mod intercept;
mod policy;
mod stack;
mod warden;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};

use ipnet::Ipv4Net;
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, watch};

use crate::dns::{Names, Resolver};
pub use crate::event::{Event, Protocol, Sink};
use crate::flow::bypass::Providers;
use crate::intercept::{Allowances, Visit};
pub use crate::intercept::{Authority, AuthorityError, Errand, Interception, Roots};
pub use crate::policy::{Denial, Host, ParseError, Policy, Proxy, Route, Rule, Settings, Shields};
pub use crate::warden::{Admission, Binding, Secret, Ticket, Warden};

/// Every guest's own address, with its network. No two guests share a link.
pub const GUEST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 2), 24);

/// A guest's router and name server.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// The link's MTU. Frames this large make segmentation offload needless, and spare UDP fragments.
pub const MTU: u16 = 65_520;

/// The most lookups that wait for the host's resolver at once, each on a thread.
const RESOLVER_THREADS: usize = 16;

const VISIT_BUFFER: usize = 64 << 10;

/// What a guest's network is made of.
pub struct Setup {
    /// A TAP device or a packet socket. Each message is a 12-byte `virtio_net_hdr`, then a frame.
    pub frames: OwnedFd,
    /// The guest's own name, which is answered without a lookup.
    pub hostname: String,
    /// What the guest may reach at first.
    pub policy: Policy,
    /// What holds for every guest.
    pub settings: Arc<Settings>,
    /// What its secrets and its calls to models need.
    pub interception: Interception,
    /// Where to write every frame, in pcap format.
    pub capture: Option<File>,
    /// Who is told what happens.
    pub sink: Arc<dyn Sink>,
}

/// One guest's network. Dropping it closes every flow, and returns once each is reported.
pub struct Egress {
    policy: Option<watch::Sender<Policy>>,
    thread: Option<JoinHandle<()>>,
    visits: mpsc::UnboundedSender<Visit>,
    uploads: Arc<()>,
    connections: Arc<()>,
}

/// What all of one guest's flows share, on its thread.
struct Context {
    hostname: String,
    policy: watch::Receiver<Policy>,
    settings: Arc<Settings>,
    sink: Arc<dyn Sink>,
    names: RefCell<Names>,
    resolver: Resolver,
    interception: Interception,
    allowances: Allowances,
    providers: Providers,
    /// Each connection holds a clone for as long as the guest may have more to send on it.
    uploads: Weak<()>,
    /// And one of this, for as long as it is relayed.
    connections: Weak<()>,
}

impl Egress {
    /// Starts to serve a guest.
    pub fn start(setup: Setup) -> io::Result<Self> {
        let (policy, policies) = watch::channel(setup.policy.clone());
        let (visits, visitors) = mpsc::unbounded_channel();
        let sink = Arc::clone(&setup.sink);
        let (uploads, connections) = (Arc::new(()), Arc::new(()));
        let counters = [&uploads, &connections].map(Arc::downgrade);
        let thread = thread::Builder::new().name("caged-egress".into()).spawn(move || {
            // With this thread gone the guest reaches nothing, which the record should explain.
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                serve(setup, policies, visitors, counters)
            })) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => sink.failed(&format!("the network has stopped: {error}")),
                Err(_) => sink.failed("the network has stopped after an internal error"),
            }
        })?;
        Ok(Self { policy: Some(policy), thread: Some(thread), visits, uploads, connections })
    }

    /// Opens a connection to the proxy for an agent that runs outside the guest. It speaks plain
    /// HTTP/1.1, and is metered as the guest's own to this host would be, whatever the policy.
    pub fn visit(&self, host: Host, port: u16, tls: bool) -> DuplexStream {
        let (theirs, stream) = tokio::io::duplex(VISIT_BUFFER);
        // If the network has stopped, the connection is closed.
        let _ = self.visits.send(Visit { host, port, tls, stream });
        theirs
    }

    /// Whether a connection has yet to pass on the end of what the guest sends, or a call to a
    /// model has yet to be settled.
    pub fn is_uploading(&self) -> bool {
        Arc::strong_count(&self.uploads) > 1
    }

    /// Whether a connection has yet to end in both directions.
    pub fn is_connected(&self) -> bool {
        Arc::strong_count(&self.connections) > 1
    }

    /// Changes what the guest may reach. Flows that the new policy refuses are reset.
    pub fn set_policy(&self, policy: Policy) {
        if let Some(sender) = &self.policy {
            sender.send_replace(policy);
        }
    }
}

impl Drop for Egress {
    fn drop(&mut self) {
        // The thread ends when its policy has no sender.
        self.policy = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn serve(
    setup: Setup,
    mut policy: watch::Receiver<Policy>,
    visitors: mpsc::UnboundedReceiver<Visit>,
    [uploads, connections]: [Weak<()>; 2],
) -> io::Result<()> {
    let Setup { frames, hostname, settings, interception, capture, sink, .. } = setup;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(RESOLVER_THREADS)
        .thread_name("caged-resolver")
        .build()?;
    let (names, resolver, allowances, providers) = Default::default();
    let context = Context {
        hostname,
        policy: policy.clone(),
        settings,
        sink,
        names,
        resolver,
        interception,
        allowances,
        providers,
        uploads,
        connections,
    };
    let (flows, context) = (tokio::task::LocalSet::new(), Rc::new(context));
    flows.spawn_local(intercept::receive(Rc::clone(&context), visitors));
    let result = flows.block_on(&runtime, async {
        tokio::select! {
            result = stack::run(frames, capture, context) => result,
            () = async { while policy.changed().await.is_ok() {} } => Ok(()),
        }
    });
    // Each flow reports itself as it is dropped. A lookup cannot be cancelled, or waited for.
    runtime.block_on(async { drop(flows) });
    runtime.shutdown_background();
    result
}
