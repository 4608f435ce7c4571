//! The format of `prices.toml`. The built-in file and an operator's are read alike.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use caged_notation::Money;
use jiff::civil::Date;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Factors, MILLION, Model, Prices, Rates, SIZES};
use crate::Error;
use crate::endpoint::Api;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    dated: Option<Day>,
    compute: BTreeMap<Spanned<String>, Dollars>,
    web_search: BTreeMap<Spanned<String>, Dollars>,
    service_tiers: BTreeMap<String, Factor>,
    speeds: BTreeMap<String, Factor>,
    regions: BTreeMap<String, Factor>,
    fallback: Option<Spanned<Fallback>>,
    model: Vec<Entry>,
}

/// A table with the five rates, after the fields given. `flatten` would let unknown keys through.
macro_rules! with_rates {
    ($name:ident, $expecting:literal, { $($field:tt)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = $expecting)]
        struct $name {
            $($field)*
            input: Dollars,
            output: Dollars,
            cache_read: Option<Dollars>,
            cache_write: Option<Dollars>,
            cache_write_long: Option<Dollars>,
        }

        impl $name {
            fn rates(&self) -> Rates {
                let cache_write = self.cache_write.unwrap_or(self.input);
                Rates {
                    input: self.input.0,
                    output: self.output.0,
                    cache_read: self.cache_read.unwrap_or(self.input).0,
                    cache_write: cache_write.0,
                    cache_write_long: self.cache_write_long.unwrap_or(cache_write).0,
                }
            }
        }
    };
}

with_rates!(Fallback, "a table with input and output", {});
with_rates!(Long, "a table with above, input and output", { above: u64, });
with_rates!(Entry, "a [[model]] table with names, input and output", {
    names: Spanned<Vec<String>>,
    from: Option<Day>,
    long: Option<Long>,
    #[serde(default)]
    service_tiers: BTreeMap<String, Factor>,
});

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Dollars(Money);

impl TryFrom<Value> for Dollars {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let amount = match value {
            Value::Integer(number) => number.to_string().parse().ok(),
            Value::Float(number) => Money::from_dollars(number).ok(),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        amount.map(Self).ok_or("give an amount of dollars, as in 3 or 0.25")
    }
}

/// In millionths.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Factor(u64);

impl TryFrom<Value> for Factor {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let factor = Dollars::try_from(value).map_or(0, |number| number.0.picos() / MILLION);
        (factor > 0).then_some(Self(factor)).ok_or("give a multiplier above zero, as in 2 or 0.5")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Day(Date);

impl TryFrom<Value> for Day {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let date = match value {
            Value::Datetime(date) => date.to_string().parse().ok(),
            Value::String(text) => text.parse().ok(),
            _ => None,
        };
        date.map(Self).ok_or("give a date, as in 2027-01-31")
    }
}

/// Lays the prices in `text` over `prices`.
pub(super) fn apply(text: &str, prices: &mut Prices) -> Result<(), Error> {
    let at = |span: Range<usize>, problem: String| {
        let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Error::Prices { line, problem }
    };
    let mut file: File = toml::from_str(text)
        .map_err(|error| at(error.span().unwrap_or_default(), error.message().into()))?;

    prices.dated = file.dated.map_or(prices.dated, |day| day.0);
    for (name, price) in file.compute {
        let Some(tier) = prices.compute.iter_mut().find(|tier| tier.name == name.get_ref()) else {
            let names = SIZES.map(|size| size.0).join(", ");
            return Err(at(name.span(), format!("no compute tier is called {name}: use {names}")));
        };
        tier.per_minute = price.0;
    }
    for (name, fee) in file.web_search {
        let unknown = || at(name.span(), Error::Api(name.to_string()).to_string());
        let api = Api::named(name.get_ref()).ok_or_else(unknown)?;
        prices.web_search.insert(api.name().into(), fee.0);
    }
    prices.service_tiers.extend(factors(file.service_tiers));
    prices.speeds.extend(factors(file.speeds));
    prices.regions.extend(factors(file.regions));

    let mut fallback = prices.fallback.rates;
    let mut seen = HashSet::new();
    file.model.sort_by_key(|entry| entry.from.map(|day| day.0));
    for entry in file.model {
        let (from, rates) = (entry.from.map(|day| day.0), entry.rates());
        let long = entry.long.map(|long| (long.above, long.rates()));
        fallback = fallback.max(rates).max(long.unwrap_or_default().1);
        let model =
            Arc::new(Model { from, rates, long, service_tiers: factors(entry.service_tiers) });
        let span = entry.names.span();
        if entry.names.get_ref().is_empty() {
            return Err(at(span, "name the model, as in names = [\"my-model\"]".into()));
        }
        for name in entry.names.into_inner() {
            if !seen.insert((name.clone(), from)) {
                let problem =
                    format!("{name} is priced twice: remove one, or give it a `from` date");
                return Err(at(span, problem));
            }
            prices.models.entry(name).or_default().push(Arc::clone(&model));
        }
    }

    if let Some(given) = file.fallback {
        fallback = given.get_ref().rates();
        if fallback.input.min(fallback.output) == Money::ZERO {
            let problem = "the fallback cannot be free: list each free model as a [[model]] at 0";
            return Err(at(given.span(), problem.into()));
        }
    }
    prices.fallback = Arc::new(Model { rates: fallback, ..Model::default() });
    Ok(())
}

fn factors(table: BTreeMap<String, Factor>) -> Factors {
    table.into_iter().map(|(name, factor)| (name.to_ascii_lowercase(), factor.0)).collect()
}
