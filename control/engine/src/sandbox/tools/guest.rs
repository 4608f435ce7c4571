//! Serves the tools to an agent inside the sandbox. Its HTTP comes over the control stream, and so
//! works in every network mode.

use std::sync::{Arc, Weak};
use std::time::Duration;

use caged_protocol::Task;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use crate::guest::Purpose;
use crate::sandbox::run::Run;
use crate::sandbox::{Process, Sandbox, Shared};

/// Further ones wait in the guest.
const MAX_CONNECTIONS: usize = 16;
const MAX_HEAD: usize = 32 << 10;
/// How long a client gets to read its last answer and hang up.
const LINGER: Duration = Duration::from_secs(10);

/// Returns when the guest has ended.
pub async fn serve_guest(shared: Weak<Shared>, run: Arc<Run>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = run.link.knocks.notified(), if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(serve(shared.clone(), Arc::clone(&run)));
            }
            Some(_) = connections.join_next() => {}
            () = run.ended() => return,
        }
    }
}

async fn serve(shared: Weak<Shared>, run: Arc<Run>) -> Option<()> {
    let job = run.link.start(Task::Accept, Purpose::Open, || None).await.ok()?.ok()?;
    let mut relay = Process::new(job, &run.link);
    let connection = TokioIo::new(tokio::io::join(relay.stdout.take()?, relay.stdin.take()?));
    let service = service_fn(|request| {
        // Between requests it must not keep the sandbox from being dropped.
        let sandbox = shared.upgrade().map(Sandbox).ok_or("the sandbox has ended");
        async { Ok::<_, &str>(sandbox?.tools().via("guest").answer_http(request).await) }
    });
    let _ =
        http1::Builder::new().max_buf_size(MAX_HEAD).serve_connection(connection, service).await;
    // Its place is free only with its job, which a hostile guest would otherwise keep for ever.
    if tokio::time::timeout(LINGER, relay.wait()).await.is_err() {
        relay.kill().await.ok()?;
    }
    relay.wait().await.ok().map(drop)
}
