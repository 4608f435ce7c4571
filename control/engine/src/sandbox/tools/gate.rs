//! Takes a call through the gate: judges it, waits for a person if it must, and records it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use caged_gate::{Action, Call, Context, Decision, SECRET_PATHS};
use serde_json::Value;

use super::Toolbox;
use super::journal::Draft;
use crate::approval::Petition;
use crate::error::{Error, Result};
use crate::record::entry::{Outcome, Ruling};
use crate::sandbox::Sandbox;
use crate::sandbox::run::Run;
use crate::util::{blocking, lock, new_id};
use crate::{Approval, ApprovalState, Autonomy, Policy};

const MAX_RECORDED_OUTPUT: usize = 2 << 10;

/// All that judges a sandbox's calls at one moment.
pub struct Rules {
    tier: Autonomy,
    account: Policy,
    own: Policy,
    workspace: String,
    secret_paths: Vec<String>,
    trust: u8,
}

impl Rules {
    /// Runs `judge` on a thread, since a long command takes a while to read.
    pub async fn consult<T: Send + 'static>(
        sandbox: &Sandbox,
        judge: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let (info, record) = (sandbox.info(), Arc::clone(&sandbox.0.state.record));
        let (secret_paths, own) = {
            let spec = lock(&sandbox.0.spec);
            (spec.sensitive_globs(&info.workdir), spec.policy.clone())
        };
        blocking(move || {
            let (account, workspace) = (record.store.policy(&info.account)?, info.workspace());
            let (tier, trust) = (info.autonomy, info.trust_score);
            let workspace = workspace.to_string_lossy().into();
            Ok(judge(&Self { tier, account, own: own.parse()?, workspace, secret_paths, trust }))
        })
        .await
    }

    fn decide(&self, call: &Call<'_>) -> Decision {
        let Self { tier, account, own, workspace, secret_paths, trust } = self;
        caged_gate::decide(
            call,
            &Context { workspace, secret_paths, trust: *trust },
            *tier,
            &[("account", account), ("sandbox", own)],
        )
    }

    /// Whether a search or a diff may show what a file holds.
    pub fn shows(&self, path: &str) -> bool {
        let read = Call { tool: "filesystem_read", path: Some(path), ..Call::default() };
        self.decide(&read).action == Action::Allow
    }
}

/// One call. Dropping it before its end records that its caller left.
pub struct Pass {
    toolbox: Toolbox,
    run: Arc<Run>,
    number: u64,
    draft: Draft,
    petition: Option<Petition>,
    is_over: bool,
}

impl Pass {
    pub async fn begin(toolbox: &Toolbox, tool: &str, arguments: &Value) -> Result<Self> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let (run, toolbox) = (toolbox.sandbox.running().await?, toolbox.clone());
        let draft = Draft::new(&toolbox, tool, run.warden.keep_prompts.then_some(arguments));
        let number = CALLS.fetch_add(1, Ordering::Relaxed);
        Ok(Self { toolbox, run, number, draft, petition: None, is_over: false })
    }

    /// Returns the verdict, and how long a person would get.
    pub async fn judge(&mut self, arguments: &Value) -> Result<(Decision, Duration)> {
        let (tool, text) = (self.draft.event.tool.clone(), |name| arguments[name].as_str());
        let path = text("path").map(|path| self.toolbox.locate(path));
        let cwd = self.toolbox.locate(text("cwd").unwrap_or_default());
        let url = text("url").and_then(|url| url::Url::parse(url).ok());
        let host = url.and_then(|url| Some(url.host_str()?.trim_end_matches('.').to_owned()));
        let command = command_of(&tool, arguments, path.as_deref());
        let read = path.clone().filter(|_| tool == "filesystem_read");

        let (decision, patience) = Rules::consult(&self.toolbox.sandbox, move |rules| {
            let (path, command, host) = (path.as_deref(), command.as_deref(), host.as_deref());
            let call = Call { tool: &tool, path, command, cwd: &cwd, host };
            (rules.decide(&call), rules.account.approval_timeout())
        })
        .await?;
        self.draft.event.reads =
            read.filter(|path| decision.rule == SECRET_PATHS || path == "/etc/passwd");
        let Decision { action, policy, rule, .. } = decision.clone();
        (self.draft.event.verdict, self.draft.event.policy, self.draft.event.rule) =
            (Some(action), Some(policy), Some(rule));
        Ok((decision, patience))
    }

    /// Returns once the call may run. A refusal is [`Error::Forbidden`].
    pub async fn clear(&mut self, arguments: &Value) -> Result<()> {
        let (mut decision, patience) = self.judge(arguments).await?;
        if decision.action == Action::Ask {
            self.ask(arguments, &decision, patience).await?;
            // The rules may have become stricter meanwhile.
            let asked = self.draft.event.clone();
            decision = self.judge(arguments).await?.0;
            if decision.action != Action::Deny {
                self.draft.event = asked;
            }
        }
        let Decision { action: Action::Deny, policy, rule, reason } = decision else {
            self.run.calls.keep(self.number, self.draft());
            return Ok(());
        };
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        Err(Error::Forbidden(format!(
            "denied by the rule {rule} of the policy {policy}{reason}. Do not work around it; go on \
             without, or tell the user what you need"
        )))
    }

    async fn ask(&mut self, arguments: &Value, why: &Decision, patience: Duration) -> Result<()> {
        let (sandbox, created_at) = (self.toolbox.sandbox.clone(), SystemTime::now());
        let info = sandbox.info();
        self.petition = Some(sandbox.0.state.approvals.open(Approval {
            id: new_id("apr")?,
            sandbox_id: info.id,
            account: info.account,
            member: info.member,
            tool: self.draft.event.tool.clone(),
            arguments: arguments.clone(),
            rule: why.rule.clone(),
            created_at,
            expires_at: created_at + patience,
            state: ApprovalState::Pending,
            decided_by: None,
            reason: None,
        })?);
        let mut draft = self.draft();
        draft.clone().record(&self.run.log, Outcome::Waiting);
        draft.event.approval.iter_mut().for_each(|it| it.state = ApprovalState::Withdrawn);
        self.run.calls.keep(self.number, draft);
        self.run.log.store().await?;

        let petition = self.petition.as_mut().expect("it was set above");
        let lapse = tokio::select! {
            _ = tokio::time::timeout(patience, petition.wait()) => ApprovalState::Expired,
            () = self.run.ended() => ApprovalState::Withdrawn,
        };
        let Approval { state, decided_by, reason, .. } = petition.close(lapse);
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        Err(Error::Forbidden(match (state, decided_by) {
            (ApprovalState::Approved, _) => return Ok(()),
            (_, Some(who)) => format!("denied by {who}{reason}"),
            (ApprovalState::Expired, _) => format!(
                "denied, as nobody approved it within {} s. Ask the user to look at `caged \
                 approvals`, and call again",
                patience.as_secs()
            ),
            _ => "denied, as the sandbox ended while the call waited for approval".into(),
        }))
    }

    pub fn has_waited(&self) -> bool {
        self.petition.is_some()
    }

    /// Records how it ended, and returns once that is stored.
    pub async fn end(mut self, outcome: Outcome, output: Option<&str>) -> Result<()> {
        let output = output.filter(|_| self.run.warden.keep_prompts);
        self.draft.event.output =
            output.map(|text| text[..text.floor_char_boundary(MAX_RECORDED_OUTPUT)].into());
        self.close(outcome);
        self.run.log.store().await
    }

    fn close(&mut self, outcome: Outcome) {
        self.is_over = true;
        self.run.calls.forget(self.number);
        self.draft().record(&self.run.log, outcome);
    }

    fn draft(&self) -> Draft {
        let mut draft = self.draft.clone();
        draft.event.approval = self.petition.as_ref().map(|petition| {
            let Approval { id, state, decided_by, reason, .. } = &petition.approval;
            Ruling { id: id.clone(), state: *state, by: decided_by.clone(), reason: reason.clone() }
        });
        draft
    }
}

/// The line that a call runs, or one that does the same, so that rules on commands hold for both.
fn command_of(tool: &str, arguments: &Value, path: Option<&str>) -> Option<String> {
    let (text, path) = (|name| arguments[name].as_str(), path.unwrap_or_default());
    // By its name alone, a folder with a dot in it would pass for a file.
    let contents = format!("{path}/*");
    let words = match tool {
        "filesystem_delete" if arguments["recursive"] == true => vec!["rm", "-r", path, &contents],
        "filesystem_delete" => vec!["rm", path],
        "git_commit" => vec!["git", "commit"],
        "git_push" => {
            ["git", "push"].into_iter().chain(text("remote")).chain(text("branch")).collect()
        }
        _ => return text("command").map(str::to_owned),
    };
    Some(words.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect())
}

impl Drop for Pass {
    fn drop(&mut self) {
        if !self.is_over {
            self.petition.as_mut().map(|petition| petition.close(ApprovalState::Withdrawn));
            self.close(Outcome::Cancelled);
        }
    }
}
