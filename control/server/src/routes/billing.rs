//! What was spent, and what would be.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use axum::Json;
use caged::{Engine, Workload};
use caged_api::{Estimate, MonthlyCap, Spending, SpendingGroup, Usage};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::caller::Caller;
use crate::extract::Query;
use crate::problem::{Refusal, Result};
use crate::wire;

/// Older sandboxes go by their ids alone.
const MAX_NAMED: u32 = 1000;

#[derive(Deserialize, IntoParams)]
pub struct Report {
    /// The first day, as in `2026-12-01`. The default is the first of the month of `to`.
    #[param(value_type = Option<String>)]
    from: Option<Date>,
    /// The last. The default is today.
    #[param(value_type = Option<String>)]
    to: Option<Date>,
    /// The default is `day`.
    #[param(inline)]
    by: Option<Grouping>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Grouping {
    Day,
    Model,
    Sandbox,
    Member,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Sessions {
    /// How many there are. The default is 1.
    sessions: Option<u64>,
    /// How long each runs.
    seconds: Option<u64>,
    /// The default is 2.
    cpus: Option<u32>,
    /// The default is 512.
    memory_mb: Option<u32>,
    /// The prompt tokens of each, priced as if none were cached.
    tokens_in: Option<u64>,
    /// The reply tokens of each.
    tokens_out: Option<u64>,
    /// The model whose listed prices apply, where none are given.
    model: Option<String>,
    /// Dollars for a million prompt tokens.
    price_in: Option<f64>,
    /// Dollars for a million reply tokens.
    price_out: Option<f64>,
}

/// Adds up this month for the sandboxes that the caller can see.
#[utoipa::path(get, path = "/v1/billing/usage", tag = "billing", responses((status = 200, body = Usage)))]
pub async fn usage(caller: Caller) -> Result<Json<Usage>> {
    let used = this_month(&caller.engine).await?;
    Ok(Json(Usage {
        compute_minutes: used.compute_seconds / 60,
        reported_minutes: 0,
        pending_seconds: used.compute_seconds % 60,
        totals: wire::totals(used),
    }))
}

/// Splits what those sandboxes spent by day, model, sandbox or member. It outlasts their history.
#[utoipa::path(get, path = "/v1/billing/spending", tag = "billing", params(Report),
    responses((status = 200, body = Spending)))]
pub async fn spending(caller: Caller, Query(report): Query<Report>) -> Result<Json<Spending>> {
    let (to, by) = (report.to.unwrap_or_else(today), report.by.unwrap_or(Grouping::Day));
    let from = report.from.unwrap_or(to.first_of_month());
    if from > to {
        return Err(Refusal::invalid(format!("{from} is after {to}; give the first day as from")));
    }
    let mut groups = BTreeMap::<_, caged::Usage>::new();
    for part in caller.engine.spending(midnight(from)?..=midnight(to)?).await? {
        let key = match by {
            Grouping::Day => Some(part.day),
            Grouping::Model => part.model,
            Grouping::Sandbox => Some(part.sandbox_id),
            Grouping::Member => Some(part.member),
        };
        *groups.entry(key).or_default() += part.usage;
    }
    let total = wire::totals(groups.values().copied().sum());
    let mut groups = Vec::from_iter(groups);
    if by != Grouping::Day {
        groups.sort_by_key(|(_, used)| Reverse(used.total_cost()));
    }
    let mut names = names(&caller, by).await?;
    let group = |(key, used): (Option<String>, _)| {
        let name = key.as_ref().and_then(|id| names.remove(id));
        SpendingGroup { key, name, totals: wire::totals(used) }
    };
    let groups = groups.into_iter().map(group).collect();
    let (from, to, monthly_cap) = (from.to_string(), to.to_string(), monthly_cap(&caller).await?);
    Ok(Json(Spending { from, to, groups, total, monthly_cap }))
}

/// Prices sessions that are all alike, at this server's prices.
#[utoipa::path(get, path = "/v1/billing/estimate", tag = "billing", params(Sessions),
    responses((status = 200, body = Estimate)))]
pub async fn estimate(caller: Caller, Query(asked): Query<Sessions>) -> Result<Json<Estimate>> {
    let mut work = Workload::default();
    work.sessions = asked.sessions.unwrap_or(work.sessions);
    work.duration = Duration::from_secs(asked.seconds.unwrap_or(0));
    work.cpus = asked.cpus.map_or(Ok(work.cpus), wire::cpus)?;
    work.memory_mib = asked.memory_mb.unwrap_or(work.memory_mib);
    work.tokens_in = asked.tokens_in.unwrap_or(0);
    work.tokens_out = asked.tokens_out.unwrap_or(0);
    work.model = asked.model;
    work.price_in = asked.price_in.map(|it| wire::money("price_in", it)).transpose()?;
    work.price_out = asked.price_out.map(|it| wire::money("price_out", it)).transpose()?;
    let estimate = caller.engine.estimate(&work).await?;
    Ok(Json(Estimate {
        totals: wire::totals(estimate.usage),
        tier: estimate.tier,
        per_minute: estimate.per_minute.as_dollars(),
        price_in: estimate.price_in.as_dollars(),
        price_out: estimate.price_out.as_dollars(),
    }))
}

/// By id.
async fn names(caller: &Caller, by: Grouping) -> Result<HashMap<String, String>> {
    Ok(match by {
        Grouping::Day | Grouping::Model => HashMap::new(),
        Grouping::Sandbox => {
            let sandboxes = caller.engine.all_sandboxes(0, MAX_NAMED).await?;
            sandboxes.into_iter().filter_map(|it| Some((it.id, it.name?))).collect()
        }
        Grouping::Member => {
            let members = caller.app.accounts.members(&caller.account.id)?;
            members.into_iter().map(|it| (it.id, it.name)).collect()
        }
    })
}

/// The cap stops every member, so each may see how near it is.
async fn monthly_cap(caller: &Caller) -> Result<Option<MonthlyCap>> {
    let Some(limit) = caller.engine.monthly_cap().await? else { return Ok(None) };
    let account = caller.app.engine.as_owner(&caller.account.id, &caller.member.id);
    let spent = this_month(&account).await?.total_cost();
    Ok(Some(MonthlyCap { limit: limit.as_dollars(), spent: spent.as_dollars() }))
}

async fn this_month(engine: &Engine) -> Result<caged::Usage> {
    let month = midnight(today().first_of_month())?..=SystemTime::now();
    Ok(engine.spending(month).await?.into_iter().map(|part| part.usage).sum())
}

fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn midnight(day: Date) -> Result<SystemTime> {
    let time = day.to_zoned_datetime(TimeZone::UTC).and_then(|time| time.timestamp().try_into());
    time.map_err(|_| Refusal::invalid(format!("{day} is out of range; give a nearer day")))
}
