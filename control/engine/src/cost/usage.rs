//! Totals of tokens, time and money.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use caged_notation::Money;
use serde::{Deserialize, Serialize};

/// What a session, a sandbox or an account has used. Only what the host measured counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Calls to models.
    pub llm_calls: u64,
    /// The tokens of their prompts, cached ones too.
    pub tokens_in: u64,
    /// The tokens of their replies, with any reasoning.
    pub tokens_out: u64,
    /// What they cost.
    #[serde(rename = "llm_cost_picos")]
    pub llm_cost: Money,
    /// The time spent running. Each session's last second counts whole.
    pub compute_seconds: u64,
    /// What that cost.
    #[serde(rename = "compute_cost_picos")]
    pub compute_cost: Money,
}

impl Usage {
    /// Models and compute together. It is what a budget is compared with.
    pub fn total_cost(&self) -> Money {
        self.llm_cost + self.compute_cost
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            llm_calls: self.llm_calls.saturating_add(other.llm_calls),
            tokens_in: self.tokens_in.saturating_add(other.tokens_in),
            tokens_out: self.tokens_out.saturating_add(other.tokens_out),
            llm_cost: self.llm_cost + other.llm_cost,
            compute_seconds: self.compute_seconds.saturating_add(other.compute_seconds),
            compute_cost: self.compute_cost + other.compute_cost,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// What one sandbox used on one day, of one model or of compute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spending {
    /// The day in UTC, as in `2026-12-25`.
    pub day: String,
    /// The sandbox. Its sessions may have been deleted since.
    pub sandbox_id: String,
    /// Its account.
    pub account: String,
    /// The member who made it.
    pub member: String,
    /// `None` for compute, and for calls that used no tokens.
    pub model: Option<String>,
    /// How much.
    pub usage: Usage,
}
