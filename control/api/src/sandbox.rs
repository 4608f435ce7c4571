//! Sandboxes, and work in them.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Totals, messages, nullable};

messages! {
    /// A new sandbox. Zero, null or absent means the default: with `from_snapshot`, what the saved
    /// sandbox had.
    #[derive(Default)]
    #[serde(default)]
    pub struct CreateSandbox {
        /// A name that works wherever the id does.
        pub name: Option<String>,
        /// A template, an imported image's name or an OCI reference. The default is `minimal`.
        pub template: Option<String>,
        /// `vm`, `container` or, by default, the server's choice.
        pub isolation: Option<String>,
        /// From 1 to 8. The default is 2.
        pub cpus: Option<u32>,
        /// From 128 to 8192. The default is 512.
        pub memory_mb: Option<u32>,
        /// From 1 to 50. The default is 5.
        pub disk_gb: Option<u32>,
        /// `full`, `allowlist` or `none`. The default is `full`, or `allowlist` if one is given.
        pub network_mode: Option<String>,
        /// Names, `*.name`s, addresses or CIDR ranges, each with an optional `:port`.
        #[serde(deserialize_with = "nullable")]
        pub allowlist: Vec<String>,
        /// Hosts that cost no trust, written as allowlist entries. This does not allow them.
        #[serde(deserialize_with = "nullable")]
        pub known_hosts: Vec<String>,
        /// Variables for every command.
        #[serde(deserialize_with = "nullable")]
        pub env: BTreeMap<String, String>,
        /// Where commands start. The default is `/workspace`.
        pub workdir: Option<String>,
        /// Globs of more files whose reads are recorded.
        #[serde(deserialize_with = "nullable")]
        pub sensitive_paths: Vec<String>,
        /// Packages to add to the image: a name, or `apt:`, `apk:`, `npm:` or `pip:` and a name.
        #[serde(deserialize_with = "nullable")]
        pub packages: Vec<String>,
        /// The HTTP(S) address of a git repository, to clone into `/workspace`.
        pub repo: Option<String>,
        /// A token for the repository's host. The guest sees only a placeholder.
        pub repo_token: Option<String>,
        /// The default is the repository's own.
        pub repo_branch: Option<String>,
        /// It wins over the branch.
        pub repo_commit: Option<String>,
        /// A folder of the repository, in which commands then start.
        pub repo_subdir: Option<String>,
        /// A shell script that runs once, after the clone.
        pub init_script: Option<String>,
        /// Shell lines by name. They start after `init_script`, and on every later boot.
        #[serde(deserialize_with = "nullable")]
        pub services: BTreeMap<String, String>,
        /// Leaves `init_script` and `services` to `POST /sandboxes/{id}/setup`, so that files can be
        /// copied in first.
        #[serde(deserialize_with = "nullable")]
        pub defer_setup: bool,
        /// Idle seconds before it sleeps. The default is 900.
        pub timeout: Option<u64>,
        /// Keeps a stream of updates open after `done`, and destroys the sandbox when that closes.
        #[serde(deserialize_with = "nullable")]
        pub ephemeral: bool,
        /// The operator's own kernel: an absolute path on the server.
        pub kernel: Option<String>,
        /// Where to write its frames, for the operator: an absolute path on the server.
        pub pcap: Option<String>,
        /// The most dollars that it may spend in its life, on models and compute together.
        #[serde(alias = "budget_usd")]
        pub budget: Option<f64>,
        /// What happens then: `destroy` (the default), which keeps a last snapshot, or `pause`.
        pub on_budget: Option<String>,
        /// Coding agents to install, each with its provider's stored key: `claude-code`, `codex`,
        /// `aider`, `grok`, `cline`, `continue` or `goose`.
        #[serde(deserialize_with = "nullable")]
        pub agents: Vec<String>,
        /// Stored secrets, by name. Each variable of that name holds a placeholder.
        #[serde(deserialize_with = "nullable")]
        pub secrets: Vec<String>,
        /// False keeps prompts, replies and the arguments of tools out of the record.
        pub record_prompts: Option<bool>,
        /// A snapshot or a checkpoint to start from, with its processes if it has them.
        pub from_snapshot: Option<String>,
        /// Leaves out that snapshot's memory.
        #[serde(deserialize_with = "nullable")]
        pub files_only: bool,
        /// The server's folders to share with it, for the operator.
        #[serde(deserialize_with = "nullable")]
        pub mounts: Vec<Mount>,
        /// What is saved before each call to a model: `off`, `files` (the default) or `memory`.
        pub checkpoints: Option<String>,
        /// Starts from where the last sandbox with these settings stood after its `init_script`.
        #[serde(deserialize_with = "nullable")]
        pub cache_setup: bool,
        /// Boots a microVM's kernel, instead of restoring one that has booted.
        #[serde(deserialize_with = "nullable")]
        pub cold_boot: bool,
        /// How much its tools do unasked: `probation`, `supervised`, `trusted` (the default) or
        /// `autonomous`.
        pub autonomy: Option<String>,
        /// A persona, by id or name. The sandbox is then that of a shift with no task.
        pub persona_id: Option<String>,
        /// Not supported: a harness belongs to a persona.
        pub harness_id: Option<String>,
    }

    /// One of the server's folders, which a sandbox sees and changes as it is.
    #[serde(deny_unknown_fields)]
    pub struct Mount {
        /// Its absolute path on the server.
        pub host: String,
        /// Its absolute path in the sandbox.
        pub guest: String,
        /// Whether the sandbox can only read it.
        #[serde(default, deserialize_with = "nullable")]
        pub read_only: bool,
    }

    /// A sandbox.
    pub struct Sandbox {
        /// It starts with `cage_`.
        pub id: String,
        /// Its name.
        pub name: Option<String>,
        /// `pending`, `running`, `paused`, `stopped`, `error` or `destroyed`.
        pub status: String,
        /// Why it has that status, unless a call asked for it.
        pub status_reason: Option<String>,
        /// Whether it is paused for being idle, and so wakes on use.
        pub wakes_on_use: bool,
        /// Whether it sleeps with its memory on the disk, and so takes none of the host's.
        #[serde(default)]
        pub paged_out: bool,
        /// `running` or `paused`, if it was that when a server that stopped suspended it.
        pub suspended: Option<String>,
        /// The member who made it.
        pub member_id: String,
        /// Its image's name.
        pub template: String,
        /// `vm` or `container`.
        pub isolation: String,
        /// Its processors.
        pub cpus: u32,
        /// Its memory, in MiB.
        pub memory_mb: u32,
        /// Its disk, in GiB.
        pub disk_gb: u32,
        /// `full`, `allowlist` or `none`.
        pub network_mode: String,
        /// What it may reach in the mode `allowlist`.
        pub allowlist: Vec<String>,
        /// How much its tools do unasked.
        #[serde(default)]
        pub autonomy: String,
        /// Where commands start.
        pub workdir: String,
        /// The server's folders that it shares.
        #[serde(default)]
        pub mounts: Vec<Mount>,
        /// The sandbox, or the snapshot, that it was made of.
        pub forked_from: Option<String>,
        /// The repository that it cloned.
        pub repo_url: Option<String>,
        /// Idle seconds before it sleeps.
        pub timeout: Option<u64>,
        /// Where it is less than was asked for. Show these to the user.
        pub notices: Vec<String>,
        /// When it was made.
        pub created_at: String,
        /// When it last booted.
        pub started_at: Option<String>,
        /// When it stopped, failed or was destroyed.
        pub stopped_at: Option<String>,
        /// When its plan has it destroyed.
        pub expires_at: Option<String>,
        /// The coding agents that it was made with.
        pub agents: Vec<String>,
        /// The names of the secrets that it was given.
        pub secrets: Vec<String>,
        /// The most dollars that it may spend.
        pub budget: Option<f64>,
        /// The sandbox whose spending, and that of its other forks, also counts against that.
        pub shares_budget_of: Option<String>,
        /// `destroy` or `pause`.
        pub on_budget: String,
        /// Whether it is paused for having spent that, or its account's monthly cap.
        pub over_budget: bool,
        /// Whether its budget destroyed it, and its files are still kept.
        pub has_last_snapshot: bool,
        /// The sandbox whose last snapshot it runs on, if it was made for that.
        pub reads_snapshot_of: Option<String>,
        /// What it has used, in all of its sessions.
        #[serde(flatten)]
        pub totals: Totals,
        /// The same as `compute_cost`.
        pub cost: f64,
        /// The same as `budget`, for older clients.
        pub budget_usd: Option<f64>,
        /// The same as `total_cost`, for older clients.
        pub spent_usd: f64,
        /// From 0 to 100, as if all of its sessions were one.
        pub trust_score: u8,
        /// The lowest score that it has had.
        pub trust_lowest: u8,
    }

    /// What a sandbox may reach.
    pub struct SetNetwork {
        /// `full`, `allowlist` or `none`.
        pub network_mode: String,
        /// The whole list, for the mode `allowlist`.
        #[serde(default, deserialize_with = "nullable")]
        pub allowlist: Vec<String>,
    }

    /// A shell line to run to its end.
    pub struct Exec {
        /// The line.
        pub command: String,
        /// Seconds after which it is killed.
        pub timeout: Option<u32>,
    }

    /// How a shell line ended.
    pub struct ExecResult {
        /// Both of its streams, as it wrote them.
        pub output: String,
        /// As in a shell.
        pub exit_code: i32,
        /// Whether the middle of the output was left out for its length.
        pub truncated: bool,
        /// Why it could not be run, or was killed.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub error: Option<String>,
    }

    /// An entry of a folder.
    pub struct FileEntry {
        /// The last part of its path.
        pub name: String,
        /// Its absolute path.
        pub path: String,
        /// `file` or `directory`.
        #[serde(rename = "type")]
        pub kind: String,
        /// Its length in bytes.
        pub size: u64,
        /// When it was last written.
        pub mod_time: Option<String>,
    }

    /// A file's new contents.
    pub struct WriteFile {
        /// The text.
        pub content: String,
        /// The file, if the query does not name it.
        pub path: Option<String>,
    }

    /// A file that was written.
    pub struct Written {
        /// `ok`.
        pub status: String,
        /// The file.
        pub path: String,
    }

    /// A repository's uncommitted changes.
    pub struct GitDiff {
        /// The files that changed.
        pub files: Vec<GitFile>,
        /// The changes that are not staged.
        pub diff: String,
        /// Those that are.
        pub staged_diff: String,
    }

    /// A file that changed.
    pub struct GitFile {
        /// Its path in the repository.
        pub path: String,
        /// `modified`, `added`, `deleted` or `untracked`.
        pub status: String,
    }

    /// A TCP port that something in the sandbox listens on.
    pub struct Port {
        /// Its number.
        pub port: u16,
        /// `tcp` for the usual ports of databases and the like, else `http`.
        pub protocol: String,
        /// Where a browser finds it.
        pub preview_url: Option<String>,
        /// Whether its preview asks for a password.
        pub protected: bool,
    }

    /// A preview's password.
    pub struct Protect {
        /// An empty one removes it.
        pub password: String,
    }

    /// A link that makes one browser the owner's, once and within a minute.
    pub struct PreviewLink {
        /// The link.
        pub url: String,
    }

    /// A terminal that outlasts its sockets.
    pub struct TerminalSession {
        /// The `session` that attaches to it.
        pub name: String,
        /// Its height.
        pub rows: u16,
        /// Its width.
        pub cols: u16,
    }
}

/// As `--mount` takes it.
impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.host, self.guest, if self.read_only { ":ro" } else { "" })
    }
}
