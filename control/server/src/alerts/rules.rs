//! The five rules, as an account has set them.

use std::collections::BTreeMap;
use std::time::Duration;

use caged_api::{AlertRule, ChangeAlertRule};
use caged_common::clock::rfc3339;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::{Alerts, Result};
use crate::database::{stored_as_json, stored_by_name};
use crate::notifier::Channel;
use crate::{Account, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Budget,
    Anomaly,
    Stuck,
    Errors,
    Trust,
}

stored_by_name!(Kind "rule" {
    Budget = "budget_exceeded",
    Anomaly = "cost_anomaly",
    Stuck = "agent_stuck",
    Errors = "error_spike",
    Trust = "trust_score_low"
});

/// One of a rule's numbers.
pub struct Setting {
    kind: Kind,
    name: &'static str,
    pub default: f64,
    least: f64,
    most: f64,
}

const fn setting(kind: Kind, name: &'static str, default: f64, [least, most]: [f64; 2]) -> Setting {
    Setting { kind, name, default, least, most }
}

pub const PERCENT: Setting = setting(Kind::Budget, "threshold_percent", 80.0, [1.0, 100.0]);
pub const MULTIPLIER: Setting = setting(Kind::Anomaly, "multiplier_threshold", 3.0, [1.0, 1000.0]);
pub const IDLE: Setting = setting(Kind::Stuck, "idle_minutes", 10.0, [0.01, 10_080.0]);
pub const ERRORS: Setting = setting(Kind::Errors, "error_count_threshold", 10.0, [1.0, 1000.0]);
pub const WINDOW: Setting = setting(Kind::Errors, "window_minutes", 5.0, [1.0, 1440.0]);
pub const SCORE: Setting = setting(Kind::Trust, "score_threshold", 70.0, [1.0, 100.0]);

/// A rule's main number comes first.
const SETTINGS: [Setting; 6] = [PERCENT, MULTIPLIER, IDLE, ERRORS, WINDOW, SCORE];

/// This is a stored format: only add to it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    disabled: bool,
    /// Only those that were set.
    numbers: BTreeMap<String, f64>,
    pub channels: Vec<Channel>,
    pub cooldown_minutes: u32,
}

stored_as_json!(Rule);

/// All of one account's.
pub struct Rules(BTreeMap<Kind, Rule>);

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Budget, Self::Anomaly, Self::Stuck, Self::Errors, Self::Trust];

    fn settings(self) -> impl Iterator<Item = Setting> {
        SETTINGS.into_iter().filter(move |setting| setting.kind == self)
    }
}

impl Rules {
    pub fn get(&self, kind: Kind) -> Rule {
        self.0.get(&kind).cloned().unwrap_or_default()
    }

    /// The number in force, unless its rule is disabled.
    pub fn number(&self, setting: &Setting) -> Option<f64> {
        match self.0.get(&setting.kind) {
            Some(rule) => (!rule.disabled).then(|| rule.number(setting)),
            None => Some(setting.default),
        }
    }

    /// The same, for a number of minutes.
    pub fn time(&self, setting: &Setting) -> Option<Duration> {
        Duration::try_from_secs_f64(self.number(setting)? * 60.0).ok()
    }
}

impl Rule {
    fn number(&self, setting: &Setting) -> f64 {
        self.numbers.get(setting.name).copied().unwrap_or(setting.default)
    }

    fn apply(&mut self, kind: Kind, change: ChangeAlertRule) -> Result<()> {
        let main = kind.settings().next().zip(change.threshold).map(|(setting, value)| {
            let is_fraction = matches!(kind, Kind::Budget | Kind::Trust) && value <= 1.0;
            // Rounded, since 0.55 times 100 is not 55.
            (setting.name.to_owned(), if is_fraction { (value * 1e4).round() / 1e2 } else { value })
        });
        for (name, value) in main.into_iter().chain(change.config.into_iter().flatten()) {
            match kind.settings().find(|setting| setting.name == name) {
                // Clients send a zero for every number that is not this rule's.
                _ if value == 0.0 => self.numbers.remove(&name),
                Some(it) if (it.least..=it.most).contains(&value) => {
                    self.numbers.insert(name, value)
                }
                Some(Setting { least, most, .. }) => {
                    return Err(Error::Invalid(format!(
                        "{name} cannot be {value}; give {least} to {most}, or 0 for the default"
                    )));
                }
                None => {
                    let names: Vec<_> = kind.settings().map(|setting| setting.name).collect();
                    let names = names.join(" or ");
                    return Err(Error::Invalid(format!("{kind} has no {name:?}; set {names}")));
                }
            };
        }
        if let Some(names) = change.channels {
            self.channels = names.iter().map(|name| name.parse()).collect::<Result<_>>()?;
            self.channels.sort_unstable();
            self.channels.dedup();
        }
        self.disabled = change.enabled.map_or(self.disabled, |enabled| !enabled);
        self.cooldown_minutes = change.cooldown_minutes.unwrap_or(self.cooldown_minutes);
        Ok(())
    }

    pub fn describe(&self, kind: Kind, account: &Account) -> AlertRule {
        // By way of text, so that a whole number stays one: Go's clients refuse `2.0`.
        let number = |it: Setting| {
            Some((it.name.into(), self.number(&it).to_string().parse::<Number>().ok()?))
        };
        AlertRule {
            id: kind.to_string(),
            account_id: account.id.clone(),
            kind: kind.to_string(),
            enabled: !self.disabled,
            config: kind.settings().filter_map(number).collect(),
            channels: self.channels.iter().map(Channel::to_string).collect(),
            cooldown_minutes: self.cooldown_minutes,
            created_at: rfc3339(account.created_at),
        }
    }
}

impl Alerts {
    pub fn rules(&self, account: &str) -> Result<Rules> {
        let sql = "SELECT type, rule FROM rules WHERE account = ?";
        let rules = self.database.select(sql, [account], |row| row.try_into())?;
        Ok(Rules(rules.into_iter().collect()))
    }

    pub fn change_rule(&self, account: &str, kind: Kind, change: ChangeAlertRule) -> Result<Rule> {
        self.database.transact(|to| {
            let sql = "SELECT rule FROM rules WHERE account = ? AND type = ?";
            let rule = to.query_one(sql, (account, kind), |row| row.get(0)).optional()?;
            let mut rule: Rule = rule.unwrap_or_default();
            rule.apply(kind, change)?;
            to.execute("INSERT OR REPLACE INTO rules VALUES (?, ?, ?)", (account, kind, &rule))?;
            Ok(rule)
        })
    }
}
