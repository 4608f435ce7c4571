//! A limit on spending, and how near it is.

use std::str::FromStr;

use caged_egress::Denial;
use caged_notation::Money;
use serde::Serialize;

use crate::SandboxInfo;
use crate::error::{Error, Result};
use crate::util::named_variants;

/// What becomes of a sandbox that has spent its budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnBudget {
    /// It is destroyed, and its disk is kept for
    /// [`Engine::read_last_snapshot`](crate::Engine::read_last_snapshot).
    #[default]
    Destroy,
    /// It sleeps until [`Sandbox::set_budget`](crate::Sandbox::set_budget) gives it more.
    Pause,
}

named_variants!(OnBudget { Destroy = "destroy", Pause = "pause" });

impl FromStr for OnBudget {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(&name.trim().to_ascii_lowercase())
            .ok_or_else(|| Error::Invalid(format!("on_budget is destroy or pause, not {name:?}")))
    }
}

/// Whose limit it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Payer {
    Sandbox,
    Account,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Set,
    Warning,
    Critical,
    Exhausted,
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub payer: Payer,
    pub amount: Money,
    pub spent: Money,
}

impl Limit {
    /// How to get at the files of a sandbox that may not run.
    pub const RESCUE: &str = "Or destroy it, which leaves a last snapshot to pull from";

    pub fn level(&self) -> Level {
        let levels = [(100, Level::Exhausted), (95, Level::Critical), (80, Level::Warning)];
        let reached = |(percent, _): &(u64, Level)| self.spent >= self.amount.scaled(*percent, 100);
        levels.into_iter().find(reached).map_or(Level::Set, |(_, level)| level)
    }

    pub fn is_exhausted(&self) -> bool {
        self.level() == Level::Exhausted
    }

    /// As it would stand after `more`.
    pub fn after(self, more: Money) -> Self {
        Self { spent: self.spent + more, ..self }
    }

    /// Why the sandbox may not go on.
    pub fn reason(&self) -> String {
        let Self { amount, spent, .. } = self;
        match self.payer {
            Payer::Sandbox => format!("it has spent {spent:.6} of its budget of {amount}"),
            Payer::Account => {
                format!("its account has spent {spent:.6} of its monthly cap of {amount}")
            }
        }
    }

    pub fn denial(&self) -> Denial {
        let rule = if self.payer == Payer::Sandbox { "budget" } else { "monthly_cap" };
        Denial::new(rule, format!("this sandbox may call no model: {}", self.reason()))
    }

    /// The error for a start that it forbids.
    pub fn refusal(&self, sandbox: &SandboxInfo) -> Error {
        let sandbox_id = &sandbox.id;
        let rescue = sandbox.started_at.map(|_| format!(". {}", Self::RESCUE)).unwrap_or_default();
        let mend = match self.payer {
            Payer::Sandbox if sandbox.started_at.is_none() => {
                "a fork shares its parent's, so raise that or give it a --budget of its own".into()
            }
            Payer::Sandbox => format!("raise that with `caged budget {sandbox_id} AMOUNT`"),
            Payer::Account => "the operator can raise that under [budget] in config.toml".into(),
        };
        Error::OverBudget(format!("the sandbox may not run, as {}; {mend}{rescue}", self.reason()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_begins_exactly_at_its_share() {
        let level = |spent| {
            let [amount, spent] = [1000, spent].map(Money::from_picos);
            Limit { payer: Payer::Sandbox, amount, spent }.level()
        };
        use Level::*;
        let levels = [Set, Warning, Warning, Critical, Critical, Exhausted];
        assert_eq!([799, 800, 949, 950, 999, 1000].map(level), levels);
    }
}
