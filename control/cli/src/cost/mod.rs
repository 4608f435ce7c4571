//! The commands about money.

pub mod budget;
pub mod estimate;
pub mod usage;

use caged_api::narration::{count, dollars};
use caged_notation::{Money, MoneyError};

/// Fine enough to show a second of compute.
pub const DECIMALS: usize = 6;

/// Reads a flag's dollars, as the wire takes them.
pub fn amount(text: &str) -> Result<f64, MoneyError> {
    text.parse().map(Money::as_dollars)
}

/// As in `$1.25 of $5.00`, or the first alone.
pub fn spent_of(spent: f64, budget: Option<f64>, decimals: usize) -> String {
    let of = budget.map(|budget| format!(" of {}", dollars(budget, DECIMALS)));
    dollars(spent, decimals) + &of.unwrap_or_default()
}

pub fn tokens(tokens_in: u64, tokens_out: u64) -> String {
    format!("{} tokens in, {} out", count(tokens_in), count(tokens_out))
}
