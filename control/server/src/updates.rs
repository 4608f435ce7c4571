//! Answers a long request: at its end or, if the client asks, with updates on the way.

use std::convert::Infallible;
use std::pin::Pin;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use caged::Progress;
use caged_api::{UPDATES, Update};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::problem::{Refusal, Result};

/// How often a silent stream says that it lives, for proxies that would cut it.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// How many updates wait for a slow client. Later ones are left out.
const BACKLOG: usize = 4096;

pub struct Updates {
    wanted: bool,
    sender: mpsc::Sender<String>,
    receiver: mpsc::Receiver<String>,
}

impl<S: Sync> FromRequestParts<S> for Updates {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let accept = parts.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Ok(Self { wanted: accept.is_some_and(|accept| accept.contains(UPDATES)), sender, receiver })
    }
}

impl Updates {
    pub fn are_wanted(&self) -> bool {
        self.wanted
    }

    pub fn reporter(&self) -> impl Fn(Progress<'_>) + Send + Sync + use<> {
        let sender = self.sender.clone();
        move |progress| {
            let update: Update<()> = match progress {
                Progress::Step(name) => Update::Step { name: name.into() },
                Progress::Advance { done, total } => Update::Advance { done, total },
                Progress::Output(line) => Update::Output { line: line.into() },
                _ => return,
            };
            let _ = sender.try_send(line(&update));
        }
    }

    /// The work is dropped if the client leaves.
    pub async fn answer<T: Serialize + Send + 'static>(
        self,
        status: StatusCode,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Response {
        if !self.wanted {
            return work.await.map(|result| (status, Json(result))).into_response();
        }
        self.stream(async { work.await.map(|result| (result, stream::empty())) })
    }

    /// After the work has succeeded, the answer stays open until the future that it gave ends.
    pub fn answer_and_linger<T: Serialize + Send + 'static>(
        self,
        work: impl Future<Output = Result<(T, impl Future<Output = ()> + Send + 'static)>>
        + Send
        + 'static,
    ) -> Response {
        let alive = stream::repeat(()).then(|()| tokio::time::sleep(HEARTBEAT));
        let alive = alive.map(|()| line(&Update::<()>::Alive));
        self.stream(async { work.await.map(|(result, linger)| (result, alive.take_until(linger))) })
    }

    fn stream<T: Serialize + Send + 'static, Rest: Stream<Item = String> + Send + 'static>(
        self,
        work: impl Future<Output = Result<(T, Rest)>> + Send + 'static,
    ) -> Response {
        // In a task of its own, so that a client which stops reading does not stop the work.
        let mut task = JoinSet::new();
        task.spawn(work);
        let state = (task, self.receiver);
        let parts = stream::unfold(Some(state), |state| async {
            let (mut work, mut updates) = state?;
            let next = tokio::select! {
                biased;
                Some(update) = updates.recv() => update,
                Some(outcome) = work.join_next() => {
                    let outcome = outcome.unwrap_or_else(|error| Err(Refusal::internal(&error)));
                    return Some((ending(outcome, updates), None));
                }
                () = tokio::time::sleep(HEARTBEAT) => line(&Update::<()>::Alive),
            };
            Some((stream::iter([next]).boxed(), Some((work, updates))))
        });
        let body = Body::from_stream(parts.flatten().map(Ok::<_, Infallible>));
        ([(header::CONTENT_TYPE, UPDATES)], body).into_response()
    }
}

/// The updates that are left, the outcome, and what follows a success.
fn ending<T: Serialize>(
    outcome: Result<(T, impl Stream<Item = String> + Send + 'static)>,
    mut updates: mpsc::Receiver<String>,
) -> Pin<Box<dyn Stream<Item = String> + Send>> {
    let (last, rest) = match outcome {
        Ok((result, rest)) => (Update::Done { result }, Some(rest)),
        Err(refusal) => (Update::Failed { problem: refusal.into_problem() }, None),
    };
    let lines = std::iter::from_fn(|| updates.try_recv().ok()).chain([line(&last)]);
    stream::iter([lines.collect()]).chain(stream::iter(rest).flatten()).boxed()
}

fn line(update: &Update<impl Serialize>) -> String {
    serde_json::to_string(update).expect("a message has only strings for keys") + "\n"
}
