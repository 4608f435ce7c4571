//! Takes a call through the gate: judges it, waits for a person if it must, and records it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use caged_gate::{Action, Call, Context, Decision, SECRET_PATHS};
use serde_json::Value;

use super::Toolbox;
use crate::approval::Petition;
use crate::error::{Error, Result};
use crate::record::BlobKind;
use crate::record::entry::{Entry, Outcome, Ruling, ToolUse};
use crate::sandbox::Sandbox;
use crate::sandbox::run::Run;
use crate::util::{blocking, lock, new_id};
use crate::{Approval, ApprovalState, Autonomy, Policy};

/// Longer arguments go to a blob.
const MAX_INLINE: usize = 16 << 10;
const MAX_RECORDED_OUTPUT: usize = 2 << 10;
const MAX_NAME: usize = 128;

/// All that judges a sandbox's calls at one moment.
pub struct Rules {
    tier: Autonomy,
    policy: Policy,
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
        let secret_paths = lock(&sandbox.0.spec).sensitive_globs(&info.workdir);
        blocking(move || {
            let (policy, workspace) = (record.store.policy(&info.account)?, info.workspace());
            let (tier, trust) = (info.autonomy, info.trust_score);
            let workspace = workspace.to_string_lossy().into();
            Ok(judge(&Self { tier, policy, workspace, secret_paths, trust }))
        })
        .await
    }

    fn decide(&self, call: &Call<'_>) -> Decision {
        let Self { tier, policy, workspace, secret_paths, trust } = self;
        caged_gate::decide(call, &Context { workspace, secret_paths, trust: *trust }, *tier, policy)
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
    event: ToolUse,
    long_arguments: Option<String>,
    petition: Option<Petition>,
    began: Instant,
    is_over: bool,
}

impl Pass {
    pub async fn begin(toolbox: &Toolbox, tool: &str, arguments: &Value) -> Result<Self> {
        let run = toolbox.sandbox.running().await?;
        let text = run.warden.keep_prompts.then(|| arguments.to_string());
        let is_short = text.as_ref().is_some_and(|text| text.len() <= MAX_INLINE);
        let event = ToolUse {
            tool: tool[..tool.floor_char_boundary(MAX_NAME)].into(),
            arguments: is_short.then(|| arguments.clone()),
            blob: None,
            via: toolbox.via,
            caller: toolbox.caller.clone(),
            verdict: None,
            policy: None,
            rule: None,
            approval: None,
            outcome: Outcome::Cancelled,
            output: None,
            reads: None,
        };
        let (toolbox, long_arguments) = (toolbox.clone(), text.filter(|_| !is_short));
        let began = Instant::now();
        Ok(Self { toolbox, run, event, long_arguments, petition: None, began, is_over: false })
    }

    /// Returns the verdict, and how long a person would get.
    pub async fn judge(&mut self, arguments: &Value) -> Result<(Decision, Duration)> {
        let (tool, text) = (self.event.tool.clone(), |name| arguments[name].as_str());
        let path = text("path").map(|path| self.toolbox.locate(path));
        let cwd = self.toolbox.locate(text("cwd").unwrap_or_default());
        let url = text("url").and_then(|url| url::Url::parse(url).ok());
        let host = url.and_then(|url| Some(url.host_str()?.trim_end_matches('.').to_owned()));
        let removal = path.as_ref().filter(|_| arguments["recursive"] == true);
        let removal = removal.map(|path| format!("rm -r '{}'", path.replace('\'', r"'\''")));
        let command = text("command").map(str::to_owned).or(removal);
        let read = path.clone().filter(|_| tool == "filesystem_read");

        let (decision, patience) = Rules::consult(&self.toolbox.sandbox, move |rules| {
            let (path, command, host) = (path.as_deref(), command.as_deref(), host.as_deref());
            let call = Call { tool: &tool, path, command, cwd: &cwd, host };
            (rules.decide(&call), rules.policy.approval_timeout())
        })
        .await?;
        self.event.reads =
            read.filter(|path| decision.rule == SECRET_PATHS || path == "/etc/passwd");
        let Decision { action, policy, rule, .. } = decision.clone();
        (self.event.verdict, self.event.policy, self.event.rule) =
            (Some(action), Some(policy), Some(rule));
        Ok((decision, patience))
    }

    /// Returns once the call may run. A refusal is [`Error::Forbidden`].
    pub async fn clear(&mut self, arguments: &Value) -> Result<()> {
        let (mut decision, patience) = self.judge(arguments).await?;
        if decision.action == Action::Ask {
            self.ask(arguments, &decision, patience).await?;
            // The rules may have become stricter meanwhile.
            let asked = self.event.clone();
            decision = self.judge(arguments).await?.0;
            if decision.action != Action::Deny {
                self.event = asked;
            }
        }
        let Decision { action: Action::Deny, policy, rule, reason } = decision else {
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
            tool: self.event.tool.clone(),
            arguments: arguments.clone(),
            rule: why.rule.clone(),
            created_at,
            expires_at: created_at + patience,
            state: ApprovalState::Pending,
            decided_by: None,
            reason: None,
        })?);
        self.record(Outcome::Waiting);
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

    /// Records how it ended, and returns once that is stored.
    pub async fn end(mut self, outcome: Outcome, output: &str) -> Result<()> {
        let output = &output[..output.floor_char_boundary(MAX_RECORDED_OUTPUT)];
        self.event.output = self.run.warden.keep_prompts.then(|| output.to_owned());
        self.is_over = true;
        self.record(outcome);
        self.run.log.store().await
    }

    fn record(&self, outcome: Outcome) {
        let approval = self.petition.as_ref().map(|petition| {
            let Approval { id, state, decided_by, reason, .. } = &petition.approval;
            Ruling { id: id.clone(), state: *state, by: decided_by.clone(), reason: reason.clone() }
        });
        let blob = self.long_arguments.as_ref().map(|text| (BlobKind::Prompt, text.as_bytes()));
        let duration = (outcome != Outcome::Waiting).then(|| self.began.elapsed());
        let event = ToolUse { outcome, approval, ..self.event.clone() };
        self.run.log.push_with(blob, duration, |blob| Entry::ToolUse(ToolUse { blob, ..event }));
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if !self.is_over {
            self.petition.as_mut().map(|petition| petition.close(ApprovalState::Withdrawn));
            self.record(Outcome::Cancelled);
        }
    }
}

impl Toolbox {
    /// Has work of the server's own pass the gate, and be recorded, as this call to a tool would.
    #[doc(hidden)]
    pub async fn guard<T, E: From<Error>>(
        &self,
        tool: &str,
        mut arguments: Value,
        work: impl Future<Output = Result<T, E>>,
        succeeded: impl FnOnce(&T) -> bool,
    ) -> Result<T, E> {
        let _slot = self.take_slot()?;
        let given = arguments.clone();
        if let Some(path) = arguments["path"].as_str() {
            // The work follows links, and `..` after them.
            arguments["path"] = self.sandbox.real_path(path).await?.into();
        }
        let mut pass = Pass::begin(self, tool, &arguments).await?;
        let is_named_secret =
            given != arguments && pass.judge(&given).await?.0.action == Action::Deny;
        if let Err(error) = pass.clear(if is_named_secret { &given } else { &arguments }).await {
            pass.end(Outcome::Denied, &error.to_string()).await?;
            return Err(error.into());
        }
        let result = work.await;
        let outcome =
            if result.as_ref().is_ok_and(succeeded) { Outcome::Ok } else { Outcome::Error };
        pass.end(outcome, "").await?;
        result
    }
}
