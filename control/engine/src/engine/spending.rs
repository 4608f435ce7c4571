//! What was spent, and what may be.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use caged_notation::Money;
use jiff::Timestamp;

use super::Engine;
use crate::cost::day_of;
use crate::error::{Error, Result};
use crate::sandbox::check;
use crate::{Estimate, Spending, Workload};

impl Engine {
    /// What its sandboxes used on the days of UTC that `period` touches, the oldest first.
    pub async fn spending(&self, period: RangeInclusive<SystemTime>) -> Result<Vec<Spending>> {
        let day = |time: &SystemTime| {
            Timestamp::try_from(*time)
                .map(day_of)
                .map_err(|error| Error::Invalid(error.to_string()))
        };
        let (first, last) = (day(period.start())?, day(period.end())?);
        self.with_state(move |state, scope| {
            state.store_running_time(scope, None)?;
            state.record.store.spending(scope, first, last)
        })
        .await
    }

    /// The most that the operator lets its account spend in a calendar month of UTC.
    pub async fn monthly_cap(&self) -> Result<Option<Money>> {
        let account = self.account.clone();
        self.with_state(move |state, _| Ok(state.caps(&account)?.monthly)).await
    }

    /// What a workload would cost at this host's prices.
    pub async fn estimate(&self, workload: &Workload) -> Result<Estimate> {
        check::size(workload.cpus, workload.memory_mib)?;
        let workload = workload.clone();
        self.with_state(move |state, _| workload.price(&state.operator()?.prices)).await
    }
}
