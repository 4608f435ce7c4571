//! What tokens, searches and minutes cost.

mod file;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use caged_notation::Money;
use jiff::civil::Date;

use crate::endpoint::Api;
use crate::{Basis, Error, Tokens};

const MILLION: u64 = 1_000_000;

/// The names, vCPUs and memory of the compute tiers, from the smallest.
const SIZES: [(&str, u8, u32); 6] = [
    ("micro", 1, 512),
    ("small", 2, 1024),
    ("medium", 2, 2048),
    ("large", 4, 4096),
    ("xlarge", 4, 8192),
    ("max", 8, 8192),
];

/// A size of sandbox, and what it costs to run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tier {
    /// Its name in a file of prices.
    pub name: &'static str,
    /// The most vCPUs that fit.
    pub cpus: u8,
    /// The most memory that fits.
    pub memory_mib: u32,
    /// The price of a minute.
    pub per_minute: Money,
}

/// The built-in prices, and the operator's over them.
#[derive(Clone, Debug)]
pub struct Prices {
    dated: Date,
    compute: [Tier; 6],
    /// By the API's name, for a thousand.
    web_search: HashMap<String, Money>,
    service_tiers: Factors,
    speeds: Factors,
    regions: Factors,
    fallback: Arc<Model>,
    /// Of a name's entries, the last that has begun counts.
    models: HashMap<String, Vec<Arc<Model>>>,
}

#[derive(Debug, Default)]
pub(crate) struct Model {
    from: Option<Date>,
    rates: Rates,
    /// A prompt above this size reprices the whole call.
    long: Option<(u64, Rates)>,
    service_tiers: Factors,
}

/// For a million tokens of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Rates {
    input: Money,
    output: Money,
    cache_read: Money,
    cache_write: Money,
    cache_write_long: Money,
}

/// Multipliers by name, in millionths.
type Factors = HashMap<String, u64>;

/// The terms on which a call was asked for, or served.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) service_tier: Option<String>,
    pub(crate) speed: Option<String>,
    pub(crate) region: Option<String>,
}

impl Prices {
    /// The prices that came with this release.
    pub fn built_in() -> Arc<Self> {
        static PRICES: LazyLock<Arc<Prices>> = LazyLock::new(|| {
            let mut prices = Prices::empty();
            file::apply(include_str!("../../prices.toml"), &mut prices)
                .expect("the built-in prices are valid");
            Arc::new(prices)
        });
        Arc::clone(&PRICES)
    }

    /// The built-in prices, with those in an operator's file over them.
    pub fn with_overrides(text: &str) -> Result<Self, Error> {
        let mut prices = Self::clone(&Self::built_in());
        file::apply(text, &mut prices)?;
        Ok(prices)
    }

    fn empty() -> Self {
        let tier =
            |(name, cpus, memory_mib)| Tier { name, cpus, memory_mib, per_minute: Money::ZERO };
        Self {
            dated: Date::MIN,
            compute: SIZES.map(tier),
            web_search: HashMap::new(),
            service_tiers: Factors::new(),
            speeds: Factors::new(),
            regions: Factors::new(),
            fallback: Arc::default(),
            models: HashMap::new(),
        }
    }

    /// The day on which they were last checked.
    pub fn dated(&self) -> Date {
        self.dated
    }

    /// The smallest tier that holds this size or, if none does, the largest.
    pub fn compute(&self, cpus: u8, memory_mib: u32) -> &Tier {
        let [.., largest] = &self.compute;
        let fits = |tier: &&Tier| cpus <= tier.cpus && memory_mib <= tier.memory_mib;
        self.compute.iter().find(fits).unwrap_or(largest)
    }

    /// What one call that used `tokens` costs on standard terms.
    pub fn cost(&self, model: &str, tokens: &Tokens, on: Date) -> (Money, Basis) {
        let (model, basis) = self.model([model], on);
        (model.cost(tokens), basis)
    }

    /// A listed model's prices for a million tokens in, and a million out.
    pub fn base_rates(&self, model: &str, on: Date) -> Option<(Money, Money)> {
        let (Model { rates, .. }, basis) = self.model([model], on);
        (basis == Basis::Listed).then_some((rates.input, rates.output))
    }

    /// The first of `names` that is listed, as it is or without its date, else the fallback.
    pub(crate) fn model<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        on: Date,
    ) -> (&Model, Basis) {
        let listed = |name: &str| {
            self.models.get(name)?.iter().rfind(|model| model.from.is_none_or(|from| from <= on))
        };
        match names.into_iter().find_map(|name| listed(name).or_else(|| listed(undated(name)?))) {
            Some(model) => (model, Basis::Listed),
            None => (&self.fallback, Basis::Fallback),
        }
    }

    /// `cost` on the terms that were `served`. Where those are silent, the terms that were `asked`
    /// for can raise it, but not lower it.
    pub(crate) fn on_terms(
        &self,
        cost: Money,
        model: &Model,
        served: &Terms,
        asked: &Terms,
    ) -> Money {
        let tiers = [&model.service_tiers, &self.service_tiers];
        let tier = |name: &str| factor(&tiers, if name == "fast" { "priority" } else { name });
        let pick =
            |served: &Option<String>, asked: &Option<String>, factor: &dyn Fn(&str) -> u64| {
                let asked = || asked.as_deref().map_or(MILLION, factor).max(MILLION);
                served.as_deref().map_or_else(asked, factor)
            };
        let factors = [
            pick(&served.service_tier, &asked.service_tier, &tier),
            pick(&served.speed, &asked.speed, &|name| factor(&[&self.speeds], name)),
            pick(&served.region, &asked.region, &|name| factor(&[&self.regions], name)),
        ];
        factors.into_iter().fold(cost, |cost, factor| cost.scaled(factor, MILLION))
    }

    pub(crate) fn searches(&self, api: Api, count: u64) -> Money {
        let fee = self.web_search.get(api.name()).or_else(|| self.web_search.values().max());
        fee.map_or(Money::ZERO, |fee| fee.scaled(count, 1000))
    }
}

impl Model {
    pub(crate) fn cost(&self, tokens: &Tokens) -> Money {
        let rates = self.long_rates(tokens.prompt()).unwrap_or(self.rates);
        let parts = [
            (rates.input, tokens.input),
            (rates.output, tokens.output),
            (rates.cache_read, tokens.cache_read),
            (rates.cache_write, tokens.cache_write),
            (rates.cache_write_long, tokens.cache_write_long),
        ];
        parts.into_iter().map(|(rate, count)| rate.scaled(count, MILLION)).sum()
    }

    /// The most that a call within these counts can cost, however its prompt is cached.
    pub(crate) fn worst_cost(&self, prompt: u64, output: u64) -> Money {
        let rates = self.long_rates(prompt).map_or(self.rates, |long| long.max(self.rates));
        let dearest =
            rates.input.max(rates.cache_read).max(rates.cache_write).max(rates.cache_write_long);
        dearest.scaled(prompt, MILLION) + rates.output.scaled(output, MILLION)
    }

    fn long_rates(&self, prompt: u64) -> Option<Rates> {
        self.long.and_then(|(above, rates)| (prompt > above).then_some(rates))
    }
}

impl Rates {
    fn max(self, other: Self) -> Self {
        Self {
            input: self.input.max(other.input),
            output: self.output.max(other.output),
            cache_read: self.cache_read.max(other.cache_read),
            cache_write: self.cache_write.max(other.cache_write),
            cache_write_long: self.cache_write_long.max(other.cache_write_long),
        }
    }
}

/// From the first table that has `name`. One that none has counts as the dearest.
fn factor(tables: &[&Factors], name: &str) -> u64 {
    const STANDARD: [&str; 8] = [
        "",
        "auto",
        "default",
        "global",
        "not_available",
        "on_demand",
        "standard_only",
        "unspecified",
    ];
    let name = name.to_ascii_lowercase();
    let name = name.trim_start_matches("service_tier_").trim_start_matches("on_demand_");
    let name = if STANDARD.contains(&name) { "standard" } else { name };
    let dearest =
        || tables.iter().flat_map(|table| table.values().copied()).fold(MILLION, u64::max);
    tables.iter().find_map(|table| table.get(name).copied()).unwrap_or_else(dearest)
}

/// `name` without a final `-YYYYMMDD` or `-YYYY-MM-DD`, if it has one.
fn undated(name: &str) -> Option<&str> {
    ["-00000000", "-0000-00-00"].into_iter().find_map(|pattern| {
        let (stem, date) = name.split_at_checked(name.len().checked_sub(pattern.len())?)?;
        let zeroed = date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        zeroed.eq(pattern.bytes()).then_some(stem)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_listed_rate_is_above_the_fallback() {
        let prices = Prices::built_in();
        let models = prices.models.values().flatten();
        let rates = models.flat_map(|model| [Some(model.rates), model.long.map(|long| long.1)]);
        assert_eq!(rates.flatten().reduce(Rates::max), Some(prices.fallback.rates));
    }
}
