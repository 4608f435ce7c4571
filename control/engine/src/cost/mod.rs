//! What sandboxes spend, and what holds them to their limits.

mod caps;
mod estimate;
mod limit;
mod purse;
mod usage;

pub(crate) use self::caps::Caps;
pub use self::estimate::{Estimate, Workload};
pub use self::limit::OnBudget;
pub(crate) use self::limit::{Level, Limit, Payer};
pub(crate) use self::purse::{Pools, Purse, Reservation};
pub use self::usage::{Spending, Usage};

/// The day that prices and months go by.
pub(crate) fn today() -> jiff::civil::Date {
    day_of(jiff::Timestamp::now())
}

pub(crate) fn day_of(time: jiff::Timestamp) -> jiff::civil::Date {
    jiff::tz::Offset::UTC.to_datetime(time).date()
}
