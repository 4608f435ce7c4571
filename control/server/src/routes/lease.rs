//! Answers with a new sandbox, which may last only as long as the answer.

use axum::http::StatusCode;
use axum::response::Response;
use caged::Sandbox;

use crate::problem::Result;
use crate::updates::Updates;
use crate::wire;

pub async fn answer(
    updates: Updates,
    is_leased: bool,
    start: impl Future<Output = Result<Sandbox>> + Send + 'static,
) -> Response {
    if !is_leased {
        let work = async { start.await.map(|sandbox| wire::sandbox(sandbox.info())) };
        return updates.answer(StatusCode::CREATED, work).await;
    }
    updates.answer_and_linger(async {
        let lease = Lease(start.await?);
        Ok((wire::sandbox(lease.0.info()), lease.last()))
    })
}

/// Destroys its sandbox when it is dropped.
struct Lease(Sandbox);

impl Lease {
    async fn last(self) {
        self.0.destroyed().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let sandbox = self.0.clone();
        tokio::spawn(async move { sandbox.destroy().await });
    }
}
