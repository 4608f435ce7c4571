//! Holds the stages of pipelines to the server's rules, as their members' own requests are.

use std::sync::Arc;

use caged::{Engine, Error, PendingSandbox, SandboxBuilder};
use caged_api::Run;
use caged_common::set;

use crate::app::App;
use crate::caller::Caller;
use crate::notifier::{Notice, Severity};
use crate::problem::Refusal;

pub struct StageHost(pub Arc<App>);

impl StageHost {
    /// A run outlasts the key that started it, but not its member.
    fn caller(&self, member: &Engine) -> Result<Caller, Error> {
        Caller::standing_for(Arc::clone(&self.0), member.account(), member.member())
            .map_err(|error| Error::Forbidden(format!("the run's member cannot act: {error}")))
    }
}

impl caged_pipelines::Host for StageHost {
    async fn declare(
        &self,
        member: &Engine,
        sandbox: SandboxBuilder,
    ) -> Result<PendingSandbox, Error> {
        let (caller, refused) = (self.caller(member)?, |it: Refusal| Error::Forbidden(it.detail));
        let _admission = caller.admit_again().await.map_err(|it| Error::Capacity(it.detail))?;
        caller.check_daily(1).await.map_err(refused)?;
        let sandbox = set(sandbox, caller.account.plan.quota().lifetime, SandboxBuilder::lifetime);
        let pending = sandbox.isolation(self.0.usual_isolation()).declare().await?;
        caller.check_declared(&pending.info()).await.map_err(refused).map(|()| pending)
    }

    fn admit(&self, member: &Engine) -> Result<(), Error> {
        self.caller(member).map(drop)
    }

    fn announce(&self, run: &Run, stage: &str) {
        let Run { id, pipeline_id, pipeline_name, account_id, member_id, .. } = run;
        let title = format!("{stage} of {pipeline_name} waits for approval");
        let message = format!("See `caged pipeline runs {pipeline_id} {id}`.");
        let mut notice = Notice::new("approval_requested", Severity::Warning, &title, &message);
        let data = [("pipeline_id", &**pipeline_id), ("run_id", id), ("stage", stage)];
        notice.data.extend(data.map(|(name, value)| (name.into(), value.into())));
        if let Err(error) = self.0.notifier.tell((account_id, Some(member_id)), &notice) {
            tracing::error!(run = id, %error, "cannot announce an approval");
        }
    }
}
