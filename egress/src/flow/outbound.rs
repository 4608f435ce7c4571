//! A connection of the host's own, to a place that a user chose. It is held to what holds for guests.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Stop;
use super::dial::{self, Reach};
use crate::dns::Resolver;
use crate::{Host, Settings};

/// Connects as a guest with the policy `Full` would. A denial is [`io::ErrorKind::PermissionDenied`].
pub async fn connect(settings: Arc<Settings>, host: &str, port: u16) -> io::Result<TcpStream> {
    let denied = |reason| io::Error::new(io::ErrorKind::PermissionDenied, reason);
    let host = Host::parse(host).ok_or_else(|| denied(format!("{host} is no host's name")))?;
    let (mut sender, receiver) = oneshot::channel();
    // Dialling is written for one guest's thread, and cannot move between threads.
    tokio::task::spawn_blocking(move || {
        let reach = Reach { settings: &settings, resolver: &Resolver::default() };
        let outcome = Handle::current().block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => None,
                outcome = dial::connect(reach, &host, port, true) => Some(outcome),
            }
        });
        outcome.map(|outcome| sender.send(outcome).is_ok())
    });
    receiver.await.map_err(io::Error::other)?.map_err(|stop| match stop {
        Stop::Denied(denial) => denied(denial.reason),
        // Such as a local firewall's refusal, which is not ours.
        Stop::Failed(error) => io::Error::other(error),
    })
}
