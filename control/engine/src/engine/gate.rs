//! An account's policy for tools, and the calls that wait for its people.

use tokio::sync::broadcast;

use super::Engine;
use crate::error::{Error, Result};
use crate::{Approval, ApprovalState, Policy};

const MAX_REASON_CHARS: usize = 1000;

impl Engine {
    /// What the account adds to the tier of each of its sandboxes. It starts empty.
    pub async fn policy(&self) -> Result<Policy> {
        let account = self.account.clone();
        self.with_state(move |state, _| state.record.store.policy(&account)).await
    }

    /// Replaces that. It holds from the next call, and its trust rules from a sandbox's next boot.
    pub async fn set_policy(&self, policy: &Policy) -> Result<()> {
        if self.scope.member.is_some() {
            return Err(Error::Forbidden("only an owner may change the account's policy".into()));
        }
        // A tier's policy allows, and so does not pass.
        let policy: Policy = policy.to_string().parse().map_err(Error::from)?;
        let account = self.account.clone();
        self.with_state(move |state, _| state.record.store.save_policy(&account, &policy)).await
    }

    /// The calls in this process that wait for a person, the oldest first.
    pub fn approvals(&self) -> Vec<Approval> {
        self.state.approvals.pending(&self.scope)
    }

    /// Lets one waiting call run, once. The record keeps `who` decided, and the `reason`.
    pub fn approve(&self, id: &str, who: &str, reason: Option<&str>) -> Result<Approval> {
        self.decide(id, ApprovalState::Approved, who, reason)
    }

    /// Refuses one. The agent is told the `reason`.
    pub fn deny(&self, id: &str, who: &str, reason: Option<&str>) -> Result<Approval> {
        self.decide(id, ApprovalState::Denied, who, reason)
    }

    /// Each call that begins to wait from now on, in every account.
    #[doc(hidden)]
    pub fn new_approvals(&self) -> broadcast::Receiver<Approval> {
        self.state.approvals.announcements.subscribe()
    }

    fn decide(
        &self,
        id: &str,
        state: ApprovalState,
        who: &str,
        reason: Option<&str>,
    ) -> Result<Approval> {
        if reason.is_some_and(|reason| reason.chars().count() > MAX_REASON_CHARS) {
            return Err(Error::Invalid(format!(
                "give a reason of up to {MAX_REASON_CHARS} characters"
            )));
        }
        let decider = (Some(who.to_owned()), reason.map(str::to_owned));
        self.state.approvals.settle((&self.scope, id), state, decider)
    }
}

impl From<caged_gate::PolicyError> for Error {
    fn from(error: caged_gate::PolicyError) -> Self {
        Self::Invalid(error.to_string())
    }
}
