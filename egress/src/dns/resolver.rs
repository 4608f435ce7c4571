//! Asks the host's resolver, about names that the policy has allowed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dns_lookup::LookupErrorKind;
use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::Record;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::PORT;
use crate::policy::own_addresses;
use crate::{Host, RESOLVER_THREADS};

/// Long enough to serve the connections that follow a lookup.
const CACHE_TIME: Duration = Duration::from_secs(10);
const OWN_ADDRESSES_TIME: Duration = Duration::from_secs(1);
const MAX_CACHED: usize = 1024;
const MAX_ADDRESSES: usize = 16;
const SERVER_PATIENCE: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: u16 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("there is no such name")]
    NoSuchName,
    #[error("the host's resolver failed: {0}")]
    Failed(String),
}

type Addresses = Rc<[IpAddr]>;

pub struct Resolver {
    cache: RefCell<HashMap<String, (Instant, Addresses)>>,
    own: RefCell<Option<(Instant, Addresses)>>,
    threads: std::sync::Arc<Semaphore>,
}

impl Default for Resolver {
    fn default() -> Self {
        let threads = Semaphore::new(RESOLVER_THREADS).into();
        Self { cache: RefCell::default(), own: RefCell::default(), threads }
    }
}

impl Resolver {
    /// A host's addresses, the preferred first. There is at least one.
    pub async fn addresses(&self, host: &Host) -> Result<Addresses, LookupError> {
        let name = match host {
            Host::Address(address) => return Ok([*address].into()),
            Host::Name(name) => name.clone(),
        };
        if let Some((at, addresses)) = self.cache.borrow().get(&name)
            && at.elapsed() < CACHE_TIME
        {
            return Ok(Rc::clone(addresses));
        }
        let failed = |error: &dyn ToString| LookupError::Failed(error.to_string());
        // Work that is handed to a thread cannot be taken back, so it waits for one here.
        let thread = self.threads.clone().acquire_owned().await.map_err(|error| failed(&error))?;
        let found = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            get_addresses(&name).map(|addresses| (name, addresses))
        });
        let (name, addresses) = found.await.map_err(|error| failed(&error))??;

        let (mut cache, addresses) = (self.cache.borrow_mut(), Addresses::from(addresses));
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(name, (Instant::now(), Rc::clone(&addresses)));
        Ok(addresses)
    }

    /// The host's own addresses.
    pub fn own(&self) -> io::Result<Addresses> {
        let mut own = self.own.borrow_mut();
        let fresh = own.take().filter(|(at, _)| at.elapsed() < OWN_ADDRESSES_TIME);
        let current =
            fresh.map_or_else(|| own_addresses().map(|own| (Instant::now(), own.into())), Ok)?;
        Ok(Rc::clone(&own.insert(current).1))
    }
}

fn get_addresses(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    match dns_lookup::lookup_host(name) {
        Ok(addresses) => {
            // The families take turns, so that one which this host cannot reach delays little.
            let mut seen = [0usize; 2];
            let mut addresses: Vec<_> = addresses.collect();
            addresses.sort_by_cached_key(|address| {
                let turn = &mut seen[usize::from(address.is_ipv4())];
                *turn += 1;
                *turn
            });
            addresses.truncate(MAX_ADDRESSES);
            if addresses.is_empty() { Err(LookupError::NoSuchName) } else { Ok(addresses) }
        }
        Err(error) if matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData) => {
            Err(LookupError::NoSuchName)
        }
        Err(error) => Err(LookupError::Failed(io::Error::from(error).to_string())),
    }
}

/// Asks the host's name servers for records that are not addresses, such as SRV or TXT.
pub async fn records(query: &Query) -> Result<Vec<Record>, LookupError> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = settings.lines().filter_map(|line| {
        line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()
    });
    for server in servers {
        match tokio::time::timeout(SERVER_PATIENCE, ask(server, query)).await {
            Ok(Ok(answer)) if answer.metadata.response_code == ResponseCode::NXDomain => {
                return Err(LookupError::NoSuchName);
            }
            Ok(Ok(answer))
                if answer.metadata.response_code == ResponseCode::NoError
                    && !answer.metadata.truncation =>
            {
                return Ok(answer.answers);
            }
            _ => {}
        }
    }
    Err(LookupError::Failed("no name server gave a whole answer".into()))
}

/// The message is our own, so nothing of the guest's leaves but the name and the type.
async fn ask(server: IpAddr, query: &Query) -> io::Result<Message> {
    let mut request = Message::query();
    request.metadata.recursion_desired = true;
    request.add_query(query.clone());
    request.edns.insert(Edns::new()).set_max_payload(MAX_ANSWER_BYTES);

    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, PORT)).await?;
    socket.send(&request.to_vec().map_err(io::Error::other)?).await?;
    let mut buffer = vec![0; MAX_ANSWER_BYTES.into()];
    loop {
        let len = socket.recv(&mut buffer).await?;
        if let Ok(answer) = Message::from_vec(&buffer[..len])
            && answer.metadata.id == request.metadata.id
        {
            return Ok(answer);
        }
    }
}
