//! Carries sandboxes over a restart: one server suspends them, and the next brings them back.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use caged::{Sandbox, SandboxInfo, SandboxState};
use caged_common::lock;
use futures_util::future::{BoxFuture, Shared, join_all};
use futures_util::{FutureExt, StreamExt, stream};

use crate::problem::Result;

/// How many are saved, or brought back, at once. More would only share the same disk.
const AT_ONCE: usize = 4;

/// It begins when it is first awaited, and ends with why it failed, if it did.
type Revival = Shared<BoxFuture<'static, Option<String>>>;

/// The sandboxes that an earlier server suspended, by their ids.
#[derive(Default)]
pub struct Revivals {
    all: Mutex<HashMap<String, Revival>>,
    is_closing: Arc<AtomicBool>,
}

impl Revivals {
    /// Has a suspended sandbox come back, if this server `allows` it to run.
    pub fn plan(&self, sandbox: Sandbox, allows: Result<()>) {
        let (id, is_closing) = (sandbox.id().to_owned(), Arc::clone(&self.is_closing));
        let revival = async move {
            if is_closing.load(Ordering::Relaxed) {
                return None;
            }
            let error = match allows {
                Ok(()) => sandbox.unsuspend().await.err()?.to_string(),
                Err(refusal) => refusal.detail,
            };
            tracing::error!(sandbox = sandbox.id(), error, "cannot bring a sandbox back");
            Some(error)
        };
        lock(&self.all).insert(id, revival.boxed().shared());
    }

    /// Brings all of them back.
    pub async fn run(&self) {
        stream::iter(self.each()).for_each_concurrent(AT_ONCE, |it| it.map(drop)).await;
    }

    /// Returns once this sandbox is back, or has failed to be. It does not wait for its turn.
    pub async fn wait_for(&self, id: &str) {
        let revival = lock(&self.all).get(id).cloned();
        if let Some(revival) = revival {
            revival.await;
        }
    }

    pub fn is_due(&self, id: &str) -> bool {
        lock(&self.all).get(id).is_some_and(|revival| revival.peek().is_none())
    }

    pub fn is_any_due(&self) -> bool {
        lock(&self.all).values().any(|revival| revival.peek().is_none())
    }

    /// Has `info` say that its sandbox is on its way back, or why it is not.
    pub fn explain(&self, mut info: SandboxInfo) -> SandboxInfo {
        let all = lock(&self.all);
        match all.get(&info.id).filter(|_| info.suspended.is_some()).map(Shared::peek) {
            Some(None) => {
                info.state = SandboxState::Pending;
                info.reason = Some("the server has started, and is bringing it back".into());
            }
            Some(Some(Some(error))) => {
                info.reason = Some(format!("it was suspended, and did not come back: {error}"));
            }
            Some(Some(None)) | None => {}
        }
        info
    }

    /// Finishes those that have begun. The others stay suspended, for the next server.
    pub async fn close(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        join_all(self.each()).await;
    }

    fn each(&self) -> Vec<Revival> {
        lock(&self.all).values().cloned().collect()
    }
}

/// Suspends those that run or sleep. One that was made for a single command is destroyed.
pub async fn put_away(sandboxes: Vec<Sandbox>) {
    let one = |sandbox: Sandbox| async move {
        let info = sandbox.info();
        let ended = match info.persistent {
            _ if !info.state.is_live() => Ok(()),
            true => sandbox.suspend().await,
            false => sandbox.destroy().await.map(drop),
        };
        if let Err(error) = ended {
            tracing::error!(sandbox = sandbox.id(), %error, "cannot stop a sandbox");
        }
    };
    stream::iter(sandboxes).for_each_concurrent(AT_ONCE, one).await;
}
