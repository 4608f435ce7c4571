//! The flags that describe a new sandbox.

use std::path::{self, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use caged_api::{CreateSandbox, Mount};
use caged_project::{locate_mount, parse_mount};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::cost::budget;

/// None has a default here, so that one which is absent leaves a file's value, or the server's.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct SandboxFlags {
    /// A name that works wherever an id does
    #[arg(long)]
    pub name: Option<String>,
    /// With auto, a container only where KVM cannot boot Linux [default: auto]
    #[arg(long, value_parser = ["vm", "container", "auto"])]
    pub isolation: Option<String>,
    /// A template, an imported image or an OCI reference [default: minimal, or what --agents need]
    #[arg(long, value_name = "IMAGE")]
    pub template: Option<String>,
    /// Start from a snapshot or a checkpoint. The other flags change its sandbox's settings
    #[arg(long, value_name = "SNAPSHOT", value_parser = NonEmptyStringValueParser::new())]
    pub from_snapshot: Option<String>,
    /// Leave out that snapshot's memory, and so its processes
    #[arg(long, requires = "from_snapshot")]
    pub files_only: bool,
    /// Share one of this machine's folders, with :ro read-only; repeat it for more
    #[arg(long, value_name = "HOST:GUEST[:ro]", value_parser = parse_mount)]
    pub mount: Vec<Mount>,
    /// Packages to add to the image, as in jq,npm:typescript
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub packages: Option<Vec<String>>,
    /// Your own vmlinux or bzImage, for a microVM
    #[arg(long, value_name = "PATH")]
    pub kernel: Option<PathBuf>,
    /// Processors, from 1 to 8 [default: 2]
    #[arg(long, value_name = "N", value_parser = cpus)]
    pub cpus: Option<u32>,
    /// Memory in MiB, or with a unit as in 2GB, from 128 MiB to 8 GiB [default: 512]
    #[arg(long, value_name = "SIZE", value_parser = caged_notation::memory_mib)]
    pub memory: Option<u32>,
    /// The writable disk in GiB, from 1 to 50 [default: 5]
    #[arg(long, value_name = "SIZE", value_parser = caged_notation::disk_gib)]
    pub disk: Option<u32>,
    /// What the sandbox may reach [default: full, or allowlist if one is given]
    #[arg(long, value_name = "MODE", value_parser = ["full", "allowlist", "none"])]
    pub network: Option<String>,
    /// Names, *.names, addresses or CIDR ranges, each with an optional :port; join them with commas
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub allowlist: Option<Vec<String>>,
    /// Write the sandbox's frames to this file, for tshark or Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// Variables for every command; repeat it, or join them with commas
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<Variables>,
    /// The folder that commands start in [default: /workspace]
    #[arg(long, value_name = "PATH")]
    pub workdir: Option<String>,
    /// Also record reads of the files that match; repeat it for more
    #[arg(long, value_name = "GLOB")]
    pub sensitive: Vec<String>,
    /// A git repository to clone into /workspace
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// A token for the repository's host. The sandbox sees only a placeholder
    #[arg(long, value_name = "TOKEN")]
    pub repo_token: Option<String>,
    /// The branch to clone [default: the repository's own]
    #[arg(long, value_name = "BRANCH")]
    pub repo_branch: Option<String>,
    /// The commit to check out
    #[arg(long, value_name = "COMMIT")]
    pub repo_commit: Option<String>,
    /// The repository's folder that commands start in
    #[arg(long, value_name = "PATH")]
    pub repo_subdir: Option<String>,
    /// A shell script to run once, after the clone
    #[arg(long, value_name = "SCRIPT")]
    pub init_script: Option<String>,
    /// Start from where the last sandbox with these settings stood after that script
    #[arg(long)]
    pub cache_setup: bool,
    /// Boot a microVM's kernel, instead of restoring one that has booted
    #[arg(long)]
    pub cold_boot: bool,
    /// What is saved before each call to a model, for `caged fork --at` [default: files]
    #[arg(long, value_name = "WHAT", value_parser = ["off", "files", "memory"])]
    pub checkpoints: Option<String>,
    /// How much its MCP tools do without asking [default: trusted]
    #[arg(long, value_name = "TIER", value_parser = caged_api::TIERS)]
    pub autonomy: Option<String>,
    /// Sleep after being idle for this long, as in 900 or 30m [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = caged_notation::duration)]
    pub timeout: Option<Duration>,
    /// Coding agents to install, each with its stored key, as in claude-code,codex
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub agents: Option<Vec<String>>,
    /// Stored secrets to give it. It sees only placeholders
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub secrets: Option<Vec<String>>,
    /// The most that it may spend, on models and compute together
    #[arg(long, value_name = "DOLLARS", value_parser = budget::parse, allow_negative_numbers = true)]
    pub budget: Option<f64>,
    /// What happens then. With destroy, `caged pull` still gets its work [default: destroy]
    #[arg(long, value_name = "ACTION", value_parser = ["destroy", "pause"])]
    pub on_budget: Option<String>,
    /// Keep prompts, replies and the arguments of tools out of the record
    #[arg(long)]
    pub no_record_prompts: bool,
}

impl SandboxFlags {
    /// Each flag that was given replaces what `request` holds. Variables, globs and mounts are added.
    pub fn lay_over(&self, request: &mut CreateSandbox) -> Result<()> {
        fn set<T: Clone>(field: &mut Option<T>, flag: &Option<T>) {
            *field = flag.clone().or(field.take());
        }
        set(&mut request.name, &self.name);
        set(&mut request.isolation, &self.isolation);
        set(&mut request.template, &self.template);
        set(&mut request.kernel, &self.kernel.as_deref().map(absolute).transpose()?);
        set(&mut request.cpus, &self.cpus);
        set(&mut request.memory_mb, &self.memory);
        set(&mut request.disk_gb, &self.disk);
        set(&mut request.pcap, &self.pcap.as_deref().map(absolute).transpose()?);
        set(&mut request.workdir, &self.workdir);
        set(&mut request.repo, &self.repo);
        set(&mut request.repo_token, &self.repo_token);
        set(&mut request.repo_branch, &self.repo_branch);
        set(&mut request.repo_commit, &self.repo_commit);
        set(&mut request.repo_subdir, &self.repo_subdir);
        set(&mut request.init_script, &self.init_script);
        set(&mut request.timeout, &self.timeout.map(|timeout| timeout.as_secs().max(1)));
        set(&mut request.budget, &self.budget);
        set(&mut request.on_budget, &self.on_budget);
        set(&mut request.record_prompts, &self.no_record_prompts.then_some(false));
        set(&mut request.from_snapshot, &self.from_snapshot);
        set(&mut request.checkpoints, &self.checkpoints);
        set(&mut request.autonomy, &self.autonomy);
        request.files_only |= self.files_only;
        request.cache_setup |= self.cache_setup;
        request.cold_boot |= self.cold_boot;
        for mount in &self.mount {
            request.mounts.push(locate_mount(mount, Path::new(""))?);
        }
        set_list(&mut request.packages, self.packages.as_deref());
        set_list(&mut request.agents, self.agents.as_deref());
        set_list(&mut request.secrets, self.secrets.as_deref());
        request.env.extend(self.env.iter().cloned().flatten());
        request.sensitive_paths.extend(self.sensitive.iter().cloned());
        self.lay_network_over(request)
    }

    fn lay_network_over(&self, request: &mut CreateSandbox) -> Result<()> {
        let mode = match (self.network.as_deref(), &self.allowlist) {
            (None, None) => return Ok(()),
            (Some("allowlist"), None)
                if request.allowlist.is_empty() && request.agents.is_empty() =>
            {
                bail!("that mode needs hosts; name them with --allowlist")
            }
            (None | Some("allowlist"), hosts) => {
                set_list(&mut request.allowlist, hosts.as_deref());
                "allowlist"
            }
            (Some(mode), None) => mode,
            (Some(_), Some(_)) => {
                bail!("--allowlist means the mode allowlist; leave --network out")
            }
        };
        request.network_mode = Some(mode.to_owned());
        Ok(())
    }
}

fn set_list(field: &mut Vec<String>, flag: Option<&[String]>) {
    if let Some(entries) = flag {
        let entries = entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty());
        *field = entries.map(str::to_owned).collect();
    }
}

/// The server has another working folder.
fn absolute(path: &Path) -> Result<String> {
    let absolute = path::absolute(path).ok().and_then(|path| path.to_str().map(str::to_owned));
    absolute.with_context(|| format!("cannot use the path {path:?}; give one in UTF-8"))
}

/// The variables of one `--env`.
#[derive(Clone, Debug, PartialEq)]
pub struct Variables(Vec<(String, String)>);

impl FromStr for Variables {
    type Err = &'static str;

    /// Splits `A=1,B=2`. A comma that no `NAME=` follows is part of a value.
    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            name.starts_with(|char: char| !char.is_ascii_digit())
                && name.chars().all(|char| char.is_ascii_alphanumeric() || char == '_')
        };
        let mut variables: Vec<(String, String)> = Vec::new();
        for piece in list.split(',') {
            match (piece.split_once('='), variables.last_mut()) {
                (Some((name, value)), last) if last.is_none() || is_name(name) => {
                    variables.push((name.into(), value.into()));
                }
                (_, Some((_, value))) => value.extend([",", piece]),
                (_, None) => return Err("write it as NAME=VALUE"),
            }
        }
        Ok(Self(variables))
    }
}

impl IntoIterator for Variables {
    type Item = (String, String);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn cpus(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "give a whole number from 1 to 8")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        flags: SandboxFlags,
    }

    #[test]
    fn a_comma_splits_variables_but_not_a_list_in_a_value() {
        let expected =
            [("A", "x,y,-z=1"), ("B", "c=d")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!("A=x,y,-z=1,B=c=d".parse(), Ok(Variables(expected.into())));
        assert_eq!("A".parse::<Variables>(), Err("write it as NAME=VALUE"));
    }

    #[test]
    fn flags_replace_only_what_they_name() {
        let read = |json| serde_json::from_str::<CreateSandbox>(json).unwrap();
        let mut request = read(r#"{"cpus": 1, "disk_gb": 9, "env": {"A": "1", "B": "1"}}"#);
        let line = ["run", "--cpus", "4", "--network", "none", "--env", "B=2"];
        Run::parse_from(line).flags.lay_over(&mut request).unwrap();
        let expected =
            r#"{"cpus": 4, "disk_gb": 9, "network_mode": "none", "env": {"A": "1", "B": "2"}}"#;
        assert_eq!(request, read(expected));
    }
}
