//! The operator's limits on one account's spending.

use caged_notation::Money;

use crate::config::Config;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    /// The largest budget of a sandbox, and that of one which asks for none.
    pub ceiling: Option<Money>,
    /// For all of the account's sandboxes, in a calendar month of UTC.
    pub monthly: Option<Money>,
}

impl Caps {
    /// Checks the whole table, whichever account is asked for.
    pub fn new(config: &Config, account: &str) -> Result<Self> {
        let read = |value| config.amount(value, str::parse::<Money>);
        let mut monthly = read(config.budget.monthly.as_ref())?;
        for (name, cap) in &config.budget.accounts {
            monthly = read(Some(cap))?.filter(|_| name == account).or(monthly);
        }
        Ok(Self { ceiling: read(config.budget.ceiling.as_ref())?, monthly })
    }

    /// The budget that holds for a sandbox that has asked for this one.
    pub fn confine(&self, budget: Option<Money>) -> Option<Money> {
        budget.into_iter().chain(self.ceiling).min()
    }

    pub fn check(&self, budget: Money) -> Result<()> {
        match self.ceiling {
            _ if budget == Money::ZERO => {
                Err(Error::Invalid("a budget of $0 would allow nothing; give more".into()))
            }
            Some(ceiling) if budget > ceiling => Err(Error::Invalid(format!(
                "this host allows a budget of up to {ceiling}, not {budget}; ask for less, or raise \
                 `ceiling` under [budget] in its config.toml"
            ))),
            _ => Ok(()),
        }
    }
}
