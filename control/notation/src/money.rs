//! US dollars, exactly.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

const DECIMALS: usize = 12;
const PICOS_PER_DOLLAR: u64 = 1_000_000_000_000;

/// An amount of US dollars, as a whole number of 10⁻¹² of one. That holds any price of a token.
///
/// Sums stop at [`Self::MAX`], so no count of tokens can wrap one around. It serialises as its
/// [`Self::picos`], and parses from text such as `5`, `$2.50` or `0.1 USD`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Money(u64);

/// What is not an amount of [`Money`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("give an amount of dollars up to 9 million, as in 5 or $2.50")]
#[non_exhaustive]
pub struct MoneyError;

impl Money {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// About 9.2 million dollars: what a signed 64-bit column holds.
    pub const MAX: Self = Self(i64::MAX.unsigned_abs());

    /// This many 10⁻¹² dollars.
    pub const fn from_picos(picos: u64) -> Self {
        if picos > Self::MAX.0 { Self::MAX } else { Self(picos) }
    }

    /// The amount that this number prints as, to twelve places. So 0.1 is ten cents exactly.
    pub fn from_dollars(dollars: f64) -> Result<Self, MoneyError> {
        dollars.to_string().parse()
    }

    /// The amount in 10⁻¹² dollars.
    pub const fn picos(self) -> u64 {
        self.0
    }

    /// The nearest number of dollars, for printing.
    pub fn as_dollars(self) -> f64 {
        self.0 as f64 / PICOS_PER_DOLLAR as f64
    }

    /// This amount times `numerator / denominator`, rounded up.
    #[must_use]
    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let product = u128::from(self.0) * u128::from(numerator);
        let quotient = (denominator > 0).then(|| product.div_ceil(denominator.into()));
        quotient.and_then(|picos| picos.try_into().ok()).map_or(Self::MAX, Self::from_picos)
    }

    /// What is left after `other`, if anything.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        u64::deserialize(from).map(Self::from_picos)
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_picos(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Money {
    type Err = MoneyError;

    /// A thirteenth decimal rounds.
    fn from_str(text: &str) -> Result<Self, MoneyError> {
        let text = text.to_ascii_lowercase();
        let amount = text.trim().trim_start_matches("usd").trim_end_matches("usd").trim();
        let amount = amount.trim_matches('$').trim();
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
            return Err(MoneyError);
        }
        let round_up = fraction.as_bytes().get(DECIMALS).is_some_and(|&digit| digit >= b'5');
        let picos = format!("{whole}{fraction:0<DECIMALS$.DECIMALS$}").parse::<u64>().ok();
        let picos = picos.and_then(|picos| picos.checked_add(round_up.into()));
        picos.filter(|&picos| picos <= Self::MAX.0).map(Self).ok_or(MoneyError)
    }
}

/// As in `$5.00` or `$0.1184415`: exact, unless a precision gives the most decimals to show.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hidden = DECIMALS.saturating_sub(f.precision().unwrap_or(DECIMALS));
        let unit = (0..hidden).fold(1, |unit, _| unit * 10);
        let picos = (self.0 + unit / 2) / unit * unit;
        let fraction = format!("{:0DECIMALS$}", picos % PICOS_PER_DOLLAR);
        write!(f, "${}.{:0<2}", picos / PICOS_PER_DOLLAR, fraction.trim_end_matches('0'))
    }
}

impl fmt::Debug for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_exactly_with_or_without_a_sign() {
        let read = ["2.5", "$2.50", "2.5 USD", "2.5$", "2.4999999999995"].map(str::parse);
        assert_eq!(read, [Ok(Money(2_500_000_000_000)); 5]);
        let wrong = ["-1", "1,000", "€5", "inf", "", ".", "1e3", "9300000", "1.2.3"];
        assert_eq!(wrong.map(str::parse::<Money>), [Err(MoneyError); 9]);
    }

    #[test]
    fn a_float_means_what_it_prints_as() {
        assert_eq!(Money::from_dollars(0.1 + 0.2), Ok(Money(300_000_000_000)));
        assert_eq!(Money::from_dollars(1e-7), Ok(Money(100_000)));
        assert_eq!([f64::NAN, -0.5].map(Money::from_dollars), [Err(MoneyError); 2]);
        assert_eq!(Money(118_441_500_000).as_dollars(), 0.1184415);
    }

    #[test]
    fn it_prints_cents_and_then_what_is_needed() {
        let amount = Money(118_441_500_000);
        assert_eq!(format!("{} {amount} {amount:.4}", Money::ZERO), "$0.00 $0.1184415 $0.1184");
        assert_eq!(format!("{:.2}", Money(999_999_999_999)), "$1.00");
    }

    #[test]
    fn arithmetic_stops_at_the_top() {
        assert_eq!([Money::MAX + Money::MAX, Money(2).scaled(u64::MAX, 1)], [Money::MAX; 2]);
        assert_eq!(Money(10).scaled(1, 3), Money(4));
    }
}
