//! Calls that wait for a person. They live in memory, as their callers do: the record has the history.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use serde_json::Value;
use tokio::sync::{broadcast, oneshot};

use crate::error::{Error, Result};
use crate::record::Scope;
use crate::util::{lock, named_variants};

/// So that an agent cannot bury a person in requests.
const MAX_PENDING_EACH: usize = 8;

/// How many are remembered after their end, to tell a late approver what became of them.
const MAX_SETTLED: usize = 256;

/// One call to a tool that a policy has put to a person.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Approval {
    /// It starts with `apr_`.
    pub id: String,
    /// Where the call would run.
    pub sandbox_id: String,
    /// That sandbox's account.
    pub account: String,
    /// Its member.
    pub member: String,
    /// The tool.
    pub tool: String,
    /// All that approving it lets run. They are an agent's text. Null once it has ended.
    pub arguments: Value,
    /// The id of the rule that asks.
    pub rule: String,
    /// When the call came.
    pub created_at: SystemTime,
    /// When it is denied, if nobody has decided.
    pub expires_at: SystemTime,
    /// How it stands.
    pub state: ApprovalState,
    /// Who approved or denied it.
    pub decided_by: Option<String>,
    /// Why they did.
    pub reason: Option<String>,
}

/// How an [`Approval`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ApprovalState {
    /// Its call waits.
    Pending,
    /// A person let it run.
    Approved,
    /// A person refused it.
    Denied,
    /// Nobody decided in time, which is a denial.
    Expired,
    /// Its caller left, or its sandbox ended.
    Withdrawn,
}

named_variants!(ApprovalState {
    Pending = "pending",
    Approved = "approved",
    Denied = "denied",
    Expired = "expired",
    Withdrawn = "withdrawn",
});

pub struct Approvals {
    /// The oldest first. One that is pending has a way to tell its call.
    all: Mutex<VecDeque<(Approval, Option<oneshot::Sender<Approval>>)>>,
    pub announcements: broadcast::Sender<Approval>,
}

/// A call's side of its approval. Dropping it withdraws that.
pub struct Petition {
    approvals: Arc<Approvals>,
    pub approval: Approval,
    answer: oneshot::Receiver<Approval>,
}

impl Default for Approvals {
    fn default() -> Self {
        Self { all: Mutex::default(), announcements: broadcast::Sender::new(MAX_SETTLED) }
    }
}

impl Approvals {
    pub fn open(self: &Arc<Self>, approval: Approval) -> Result<Petition> {
        let mut all = lock(&self.all);
        let pending = || all.iter().filter(|(_, call)| call.is_some());
        if pending().filter(|(it, _)| it.sandbox_id == approval.sandbox_id).count()
            >= MAX_PENDING_EACH
        {
            return Err(Error::Capacity(format!(
                "{MAX_PENDING_EACH} calls already wait for a person; wait for their answers"
            )));
        }
        if all.len() - pending().count() >= MAX_SETTLED {
            all.iter().position(|(_, call)| call.is_none()).map(|oldest| all.remove(oldest));
        }
        let (call, answer) = oneshot::channel();
        all.push_back((approval.clone(), Some(call)));
        Ok(Petition { approvals: Arc::clone(self), approval, answer })
    }

    pub fn pending(&self, scope: &Scope) -> Vec<Approval> {
        let all = lock(&self.all);
        let waits = all.iter().filter(|(it, call)| call.is_some() && it.is_in(scope));
        waits.map(|(approval, _)| approval.clone()).collect()
    }

    /// Ends one that is pending. Whoever comes second is told what the first did.
    pub fn settle(
        &self,
        (scope, id): (&Scope, &str),
        state: ApprovalState,
        (decided_by, reason): (Option<String>, Option<String>),
    ) -> Result<Approval> {
        let mut all = lock(&self.all);
        let found = all.iter_mut().find(|(it, _)| it.id == id && it.is_in(scope));
        let (approval, call) = found.ok_or_else(|| {
            Error::NotFound(format!(
                "no call waits as {id:?}; `caged approvals` lists those that do"
            ))
        })?;
        let Some(call) = call.take() else {
            let by = approval.decided_by.as_ref().map(|who| format!(" by {who}"));
            let (state, by) = (approval.state, by.unwrap_or_default());
            return Err(Error::State(format!("{id} is {state}{by} already; a new call asks anew")));
        };
        (approval.state, approval.decided_by, approval.reason) = (state, decided_by, reason);
        let arguments = approval.arguments.take();
        // A call that has left needs no answer.
        let _ = call.send(approval.clone());
        Ok(Approval { arguments, ..approval.clone() })
    }
}

impl Approval {
    fn is_in(&self, Scope { account, member }: &Scope) -> bool {
        account.as_ref().is_none_or(|it| *it == self.account)
            && member.as_ref().is_none_or(|it| *it == self.member)
    }
}

impl Petition {
    /// Tells whoever listens, and returns once a person has decided.
    pub async fn wait(&mut self) {
        // With nobody listening, it can still be found in the list.
        let _ = self.approvals.announcements.send(self.approval.clone());
        if let Ok(answer) = (&mut self.answer).await {
            self.approval = answer;
        }
    }

    /// Ends it in this state, unless a person was quicker.
    pub fn close(&mut self, state: ApprovalState) -> &Approval {
        let _ = self.approvals.settle((&Scope::default(), &self.approval.id), state, (None, None));
        if let Ok(answer) = self.answer.try_recv() {
            self.approval = answer;
        }
        &self.approval
    }
}

impl Drop for Petition {
    fn drop(&mut self) {
        self.close(ApprovalState::Withdrawn);
    }
}
