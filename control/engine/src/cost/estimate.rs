//! Prices work before it is done.

use std::time::Duration;

use caged_meter::Prices;
use caged_notation::Money;

use super::{Usage, today};
use crate::error::{Error, Result};

const MILLION: u64 = 1_000_000;

/// Sessions that are all alike, for [`Engine::estimate`](crate::Engine::estimate).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// How many there are. The default is 1.
    pub sessions: u64,
    /// How long each runs.
    pub duration: Duration,
    /// Its processors. The default is 2.
    pub cpus: u8,
    /// Its memory. The default is 512.
    pub memory_mib: u32,
    /// The prompt tokens of each, priced as if none were cached.
    pub tokens_in: u64,
    /// The reply tokens of each.
    pub tokens_out: u64,
    /// The model whose listed prices apply, where none are given.
    pub model: Option<String>,
    /// The price of a million prompt tokens.
    pub price_in: Option<Money>,
    /// The price of a million reply tokens.
    pub price_out: Option<Money>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            sessions: 1,
            duration: Duration::ZERO,
            cpus: 2,
            memory_mib: 512,
            tokens_in: 0,
            tokens_out: 0,
            model: None,
            price_in: None,
            price_out: None,
        }
    }
}

/// What a [`Workload`] would cost, and at which prices.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// For all of its sessions. The number of calls is not known, and is 0.
    pub usage: Usage,
    /// The name of its compute tier.
    pub tier: String,
    /// That tier's price.
    pub per_minute: Money,
    /// The price of a million prompt tokens.
    pub price_in: Money,
    /// The price of a million reply tokens.
    pub price_out: Money,
}

impl Workload {
    pub(crate) fn price(&self, prices: &Prices) -> Result<Estimate> {
        let listed = self.model.as_ref().map(|model| {
            prices.base_rates(model, today()).ok_or_else(|| {
                Error::Invalid(format!(
                    "the model {model:?} has no listed price; give its prices, or add it to prices.toml"
                ))
            })
        });
        let (listed_in, listed_out) = listed.transpose()?.unzip();
        let unpriced = || Error::Invalid("tokens need a price; name a model, or give one".into());
        let price = |price: Option<Money>, tokens| {
            price.or((tokens == 0).then_some(Money::ZERO)).ok_or_else(unpriced)
        };
        let price_in = price(self.price_in.or(listed_in), self.tokens_in)?;
        let price_out = price(self.price_out.or(listed_out), self.tokens_out)?;

        let seconds =
            self.duration.as_secs().saturating_add((self.duration.subsec_nanos() > 0).into());
        let [tokens_in, tokens_out, compute_seconds] = [self.tokens_in, self.tokens_out, seconds]
            .map(|each| each.saturating_mul(self.sessions));
        let tier = prices.compute(self.cpus, self.memory_mib);
        let usage = Usage {
            llm_calls: 0,
            tokens_in,
            tokens_out,
            llm_cost: price_in.scaled(tokens_in, MILLION) + price_out.scaled(tokens_out, MILLION),
            compute_seconds,
            compute_cost: tier.per_minute.scaled(compute_seconds, 60),
        };
        if usage.total_cost() == Money::MAX {
            return Err(Error::Invalid(format!("that is over {:.0}; estimate less", Money::MAX)));
        }
        let (tier, per_minute) = (tier.name.to_string(), tier.per_minute);
        Ok(Estimate { usage, tier, per_minute, price_in, price_out })
    }
}
