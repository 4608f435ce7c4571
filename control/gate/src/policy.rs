//! A set of rules, as people write it. This is a stored format: only add to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use caged_trust::{CustomRule, RuleFile};
use fast_glob::glob_match;
use serde::{Deserialize, Serialize};

use crate::call::Facts;
use crate::rule::{Action, Rule};
use crate::tier;

const NOT_GRANTED: &str = "tool:not-granted";
const MAX_TEXT: usize = 64 << 10;
const USUAL_PATIENCE: Duration = Duration::from_mins(10);
const MAX_PATIENCE: Duration = Duration::from_hours(24);

/// Rules for calls to tools. An account's is parsed from TOML or JSON, and can only restrict.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Policy(Document);

/// An unknown key is an error: a misspelt rule must not be a missing one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_timeout: Option<toml::Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rule: Vec<Rule>,
    /// As the rules of `trust.toml`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trust: Vec<toml::Table>,
}

/// What is wrong with a [`Policy`], and how to mend it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PolicyError(pub(crate) String);

impl Policy {
    pub(crate) fn of(rule: Vec<Rule>) -> Self {
        Self(Document { rule, ..Document::default() })
    }

    /// How long a call waits for a person.
    pub fn approval_timeout(&self) -> Duration {
        self.0.patience().unwrap_or(USUAL_PATIENCE)
    }

    /// Also denies every tool that none of these globs matches.
    pub fn granting(mut self, globs: &[impl AsRef<str>]) -> Result<Self, PolicyError> {
        let globs: Vec<_> = globs.iter().map(|glob| glob.as_ref().trim()).collect();
        globs.iter().try_for_each(|glob| check_tool(glob)).map_err(PolicyError)?;
        let others = tier::tools().filter(|tool| !globs.iter().any(|glob| glob_match(glob, tool)));
        let tools = Some(others.map(str::to_owned).collect::<Vec<_>>()).filter(|it| !it.is_empty());
        let (id, reason) = (NOT_GRANTED.into(), Some("this agent was not given that tool".into()));
        if tools.is_some() {
            self.0.rule.push(Rule { id, action: Action::Deny, reason, tools, ..Rule::default() });
        }
        self.to_string().parse()
    }

    /// What it adds to the rules of the trust score.
    #[doc(hidden)]
    pub fn trust_rules(&self) -> Vec<CustomRule> {
        self.0.trust_rules().unwrap_or_default()
    }

    /// Whether it has nothing but rules for tools.
    #[doc(hidden)]
    pub fn has_only_rules(&self) -> bool {
        self.0.approval_timeout.is_none() && self.0.trust.is_empty()
    }

    /// Of rules that are equally strict, the last.
    pub(crate) fn strictest(&self, facts: &Facts<'_>) -> Option<&Rule> {
        self.0.rule.iter().filter(|rule| rule.matches(facts)).max_by_key(|rule| rule.action)
    }

    pub(crate) fn names(&self, tool: &str) -> bool {
        self.0.rule.iter().filter_map(|rule| rule.tools.as_ref()).flatten().any(|it| it == tool)
    }
}

impl Document {
    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT {
            return Err(format!("it is over {} KiB; join its rules", MAX_TEXT >> 10));
        }
        if text.trim_start().starts_with('{') {
            return serde_json::from_str(text).map_err(|error| error.to_string());
        }
        toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            format!("line {}: {}", 1 + before.filter(|&it| it == b'\n').count(), error.message())
        })
    }

    fn patience(&self) -> Result<Duration, String> {
        let given = match &self.approval_timeout {
            None => return Ok(USUAL_PATIENCE),
            Some(toml::Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        let time = caged_notation::duration(&given).ok();
        time.filter(|time| (Duration::from_secs(1)..=MAX_PATIENCE).contains(time))
            .ok_or("give approval_timeout from 1 s to 24 hours, as in \"10m\"".into())
    }

    fn trust_rules(&self) -> Result<Vec<CustomRule>, String> {
        let mut rules = Vec::new();
        for (number, table) in (1..).zip(&self.trust) {
            let blame = |problem: &str| format!("trust rule {number}: {problem}");
            let file = toml::Table::from_iter([("rule".into(), vec![table.clone()].into())]);
            let file = file.to_string().parse::<RuleFile<String>>();
            rules.extend(file.map_err(|error| blame(&error.problem))?.rules);
            if table.get("points").and_then(toml::Value::as_integer) > Some(0) {
                return Err(blame("a policy can only restrict; give points below 0"));
            }
        }
        Ok(rules)
    }

    fn check_rule(&self, rule: &Rule) -> Result<(), String> {
        rule.check()?;
        if rule.action == Action::Allow {
            return Err("a policy can only restrict; give ask or deny, or raise the tier".into());
        }
        if self.rule.iter().filter(|other| other.id == rule.id).count() > 1 {
            return Err("another rule has this id; rename one".into());
        }
        rule.tools.iter().flatten().try_for_each(|glob| check_tool(glob.trim()))
    }
}

fn check_tool(glob: &str) -> Result<(), String> {
    if fast_glob::validate(glob).is_ok() && tier::tools().any(|tool| glob_match(glob, tool)) {
        return Ok(());
    }
    Err(format!(
        "{glob:?} matches no tool; choose from {}",
        Vec::from_iter(tier::tools()).join(", ")
    ))
}

impl FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        let read = || {
            let document = Document::parse(text.trim_start_matches('\u{feff}'))?;
            for rule in &document.rule {
                document.check_rule(rule).map_err(|why| format!("rule {:?}: {why}", rule.id))?;
            }
            document.patience().and(document.trust_rules()).map(|_| Self(document))
        };
        read().map_err(PolicyError)
    }
}

/// As TOML.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::to_string(self).map_err(|_| fmt::Error)?)
    }
}
