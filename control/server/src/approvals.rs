//! Tells people of each call that waits for them.

use caged::Approval;
use caged_common::clock::rfc3339;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::app::App;
use crate::notifier::{Notice, Severity};

pub async fn announce(app: &App, mut approvals: Receiver<Approval>) {
    loop {
        let approval = match approvals.recv().await {
            Ok(approval) => approval,
            Err(RecvError::Lagged(missed)) => {
                tracing::error!(missed, "some approvals were not announced");
                continue;
            }
            Err(RecvError::Closed) => return,
        };
        let to = (&*approval.account, Some(&*approval.member));
        if let Err(error) = app.notifier.tell(to, &notice(&approval)) {
            tracing::error!(approval = approval.id, %error, "cannot announce an approval");
        }
    }
}

/// It leaves the arguments out: a channel would cut them short, and they must be read whole.
fn notice(Approval { id, sandbox_id, tool, rule, expires_at, .. }: &Approval) -> Notice {
    let title = format!("{tool} waits for approval");
    let message =
        format!("The rule {rule} holds a call in {sandbox_id}. See `caged approvals show {id}`.");
    let mut notice = Notice::new("approval_requested", Severity::Warning, &title, &message);
    let expiry = rfc3339(*expires_at);
    let data =
        [("approval_id", id), ("sandbox_id", sandbox_id), ("tool", tool), ("expires_at", &expiry)];
    notice.data.extend(data.map(|(name, value)| (name.into(), value.clone())));
    notice
}
