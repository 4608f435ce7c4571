//! Connections to a model from an agent that runs outside the guest, and spends the guest's money.

use std::rc::Rc;

use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio_util::io::{InspectReader, InspectWriter};

use super::guest::serve_h1;
use super::session::{Session, Target};
use super::tasks::Tasks;
use super::upstream::Upstream;
use crate::event::Report;
use crate::flow::Stop;
use crate::{Context, Host, Protocol};

pub struct Visit {
    pub host: Host,
    pub port: u16,
    /// Whether the host speaks TLS. The visitor never does.
    pub tls: bool,
    pub stream: DuplexStream,
}

pub async fn receive(context: Rc<Context>, mut visits: mpsc::UnboundedReceiver<Visit>) {
    while let Some(visit) = visits.recv().await {
        tokio::task::spawn_local(serve(Rc::clone(&context), visit));
    }
}

async fn serve(context: Rc<Context>, Visit { host, port, tls, stream }: Visit) {
    let _busy = context.uploads.upgrade();
    let report = Rc::new(Report::new(&context.sink, Protocol::Tcp, &host, Some(port)));
    report.note(|event| event.intercepted = true);
    let ((reader, writer), [sent, received]) =
        (tokio::io::split(stream), [(); 2].map(|()| Rc::clone(&report)));
    let reader = InspectReader::new(reader, move |it: &[u8]| {
        sent.note(|event| event.sent += it.len() as u64)
    });
    let writer = InspectWriter::new(writer, move |it: &[u8]| {
        received.note(|event| event.received += it.len() as u64)
    });

    let (links, calls) = (Tasks::default(), Tasks::default());
    let (target, upstream) =
        (Target { host, port, tls, crowded: false }, Upstream::new(links.spawner(), false));
    let session = Rc::new(Session::new(&context, target, &report, upstream, calls.spawner()));
    match serve_h1(Box::new(tokio::io::join(reader, writer)), &session).await {
        Ok(()) => {}
        Err(Stop::Failed(error)) => report.fail(&error),
        Err(Stop::Denied(denial)) => report.deny(denial),
    }
    drop(session);
    calls.finish().await;
}
