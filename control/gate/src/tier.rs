//! The four tiers, and the table from which their policies are made.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::rule::Action::{self, Allow, Ask, Deny};
use crate::rule::{Guardrail, Rule};
use crate::{Policy, PolicyError};

/// The id of the rule that guards sensitive files.
pub const SECRET_PATHS: &str = "guardrail:secret-paths";

const TIERS: [Autonomy; 4] =
    [Autonomy::Probation, Autonomy::Supervised, Autonomy::Trusted, Autonomy::Autonomous];
const NAMES: [&str; 4] = ["probation", "supervised", "trusted", "autonomous"];

/// For each group of tools, what each tier says.
const TOOLS: [(&str, [Action; 4], &str); 6] = [
    (
        "look",
        [Allow, Allow, Allow, Allow],
        "filesystem_read filesystem_list filesystem_search git_status git_diff git_log process_list \
         process_output screen_screenshot",
    ),
    ("edit", [Ask, Allow, Allow, Allow], "filesystem_write filesystem_edit git_commit git_branch"),
    (
        "run",
        [Ask, Allow, Allow, Allow],
        "terminal_exec process_start process_kill screen_click screen_type screen_key screen_scroll \
         screen_drag",
    ),
    ("delete", [Ask, Ask, Allow, Allow], "filesystem_delete"),
    ("http", [Ask, Ask, Allow, Allow], "http_request"),
    ("push", PUSH, "git_push"),
];
const PUSH: [Action; 4] = [Deny, Ask, Ask, Allow];
const DESTRUCTION: [Action; 4] = [Deny, Ask, Ask, Allow];

/// How much an agent may do with a sandbox's tools without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Autonomy {
    /// It looks. All else is asked, but it never pushes or destroys.
    Probation,
    /// It also edits, runs and commits.
    Supervised,
    /// It asks only to push, and for destructive commands.
    #[default]
    Trusted,
    /// It never asks.
    Autonomous,
}

pub fn tools() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().flat_map(|(.., tools)| tools.split_whitespace())
}

impl Autonomy {
    /// From the strictest.
    pub const ALL: &[Self] = &TIERS;

    /// Its rules.
    pub fn policy(self) -> &'static Policy {
        static POLICIES: LazyLock<[Policy; 4]> = LazyLock::new(|| TIERS.map(compile));
        &POLICIES[self as usize]
    }
}

fn compile(tier: Autonomy) -> Policy {
    let rule = |id: &str, actions: [Action; 4], reason: Option<&str>| Rule {
        id: id.into(),
        action: actions[tier as usize],
        reason: reason.map(str::to_owned),
        ..Rule::default()
    };
    let tools = TOOLS.map(|(group, actions, tools)| Rule {
        tools: Some(tools.split_whitespace().map(str::to_owned).collect()),
        ..rule(&format!("tool:{group}"), actions, None)
    });
    let guardrails = [
        Rule {
            commands: Some(vec!["git push".into()]),
            ..rule("guardrail:push", PUSH, Some("it pushes"))
        },
        Rule {
            guardrail: Some(Guardrail::DestructiveCommands),
            ..rule("guardrail:destructive-commands", DESTRUCTION, Some("it could destroy work"))
        },
        Rule {
            guardrail: Some(Guardrail::SecretPaths),
            ..rule(SECRET_PATHS, [Deny; 4], Some("it names a file that holds secrets"))
        },
    ];
    let guardrails = guardrails.into_iter().filter(|rule| rule.action != Allow);
    Policy::of(tools.into_iter().chain(guardrails).collect())
}

impl fmt::Display for Autonomy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize])
    }
}

impl FromStr for Autonomy {
    type Err = PolicyError;

    fn from_str(name: &str) -> Result<Self, PolicyError> {
        TIERS.into_iter().find(|&tier| NAMES[tier as usize] == name).ok_or_else(|| {
            PolicyError(format!("there is no tier {name:?}; choose from {}", NAMES.join(", ")))
        })
    }
}
