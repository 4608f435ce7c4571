//! The tools for git, which run the sandbox's own.

use super::gate::Rules;
use super::{ToolResult, Toolbox};
use crate::Command;
use crate::error::{Error, Result};

/// Hooks may run tests, and a push may be large.
const SECONDS: f64 = 600.0;

/// Git takes it only where no address is set.
const FALLBACK_EMAIL: &str = "agent@caged.invalid";

const MAX_NAMES: usize = 4 << 20;

impl Toolbox {
    pub(super) async fn git(&self, cwd: &str, args: &[&str]) -> Result<ToolResult> {
        self.finish(self.git_command(cwd).args(args), None, Some(SECONDS)).await
    }

    /// It leaves out the files that the gate would not let be read.
    pub(super) async fn git_diff(&self, cwd: &str, staged: bool) -> Result<ToolResult> {
        let mut args = vec!["diff", "--no-color", "--no-ext-diff", "--no-renames"];
        args.extend(staged.then_some("--cached"));
        let ask = async |args: &[&str]| {
            let output = self.git_command(cwd).args(args).output_limit(MAX_NAMES).output().await?;
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            match output.status.success() {
                true => Ok(text(&output.stdout)),
                false => Err(Error::Invalid(text(&output.stderr).chars().take(500).collect())),
            }
        };
        let top = ask(&["rev-parse", "--show-toplevel"]).await?;
        let names = ask(&[&args[..], &["--name-only", "--no-relative", "-z"]].concat()).await?;
        let withheld: Vec<_> = Rules::consult(&self.sandbox, move |rules| {
            let is_shown = |name: &&str| rules.shows(&caged_trust::resolve(top.trim_end(), name));
            names.split_terminator('\0').filter(|name| !is_shown(name)).map(str::to_owned).collect()
        })
        .await?;
        let exclusions = withheld.iter().map(|name| format!(":(top,exclude,literal){name}"));
        let diff = self.git_command(cwd).args(args).args(["--", ":/"]).args(exclusions);
        let mut result = self.finish(diff, None, Some(SECONDS)).await?;
        if !withheld.is_empty() {
            result.text += &format!("[The policy leaves out {:.500}.]", withheld.join(", "));
        }
        Ok(if result.text.is_empty() {
            ToolResult::ok("There are no such changes")
        } else {
            result
        })
    }

    pub(super) async fn git_log(&self, cwd: &str, count: Option<u32>) -> Result<ToolResult> {
        let count = format!("--max-count={}", count.unwrap_or(10));
        self.git(cwd, &["log", &count, "--format=%h %as %an: %s"]).await
    }

    pub(super) async fn git_commit(&self, cwd: &str, message: &str) -> Result<ToolResult> {
        if message.trim().is_empty() {
            return Ok(ToolResult::error("the message is empty; say what the commit does"));
        }
        match self.git(cwd, &["add", "--all"]).await? {
            failure if failure.is_error => Ok(failure),
            _ => self.git(cwd, &["commit", "--message", message]).await,
        }
    }

    pub(super) async fn git_branch(&self, cwd: &str, name: Option<&str>) -> Result<ToolResult> {
        let Some(name) = name.map(plain_name).transpose()? else {
            return self.git(cwd, &["branch", "--all", "--no-color"]).await;
        };
        match self.git(cwd, &["switch", name]).await? {
            failure if failure.is_error && failure.text.contains("invalid reference") => {
                self.git(cwd, &["switch", "--create", name]).await
            }
            result => Ok(result),
        }
    }

    pub(super) async fn git_push(
        &self,
        cwd: &str,
        remote: Option<&str>,
        branch: Option<&str>,
    ) -> Result<ToolResult> {
        let (remote, branch) = (remote.unwrap_or("origin"), branch.unwrap_or("HEAD"));
        self.git(cwd, &["push", "--set-upstream", plain_name(remote)?, plain_name(branch)?]).await
    }

    fn git_command(&self, cwd: &str) -> Command<'_> {
        let git = self.sandbox.command("git").arg("--no-optional-locks").cwd(self.locate(cwd));
        git.env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C.UTF-8").env("EMAIL", FALLBACK_EMAIL)
    }
}

/// Refuses what git would take for an option, an address, a deletion or a forced update.
fn plain_name(name: &str) -> Result<&str> {
    if name.is_empty() || name.starts_with(['-', '+', '/', '.']) || name.contains([':', '*']) {
        return Err(Error::Invalid(format!(
            "{name:.100?} is not the name of a branch or a remote"
        )));
    }
    Ok(name)
}
