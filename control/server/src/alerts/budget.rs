//! `budget_exceeded`: a sandbox nears its budget, or an account its monthly cap.

use std::time::SystemTime;

use caged::{Engine, Event, Money, Source};
use caged_common::clock::rfc3339;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::rules::{Kind, PERCENT, Rules};
use super::session::Watch;
use super::{Finding, Result};
use crate::app::App;
use crate::notifier::Severity;

struct Reached<'a> {
    /// The sandbox's name. Without one, it is the account's cap.
    sandbox: Option<&'a str>,
    /// What the limit holds for: a sandbox's id, or a month.
    span: &'a str,
    level: &'a str,
    limit: Money,
    spent: Money,
}

/// The account's threshold for a warning, unless the engine records that level itself.
pub fn own_threshold(rules: &Rules) -> Option<f64> {
    rules.number(&PERCENT).filter(|&percent| percent != PERCENT.default)
}

/// A level that the engine has recorded.
pub fn of_event(event: &Event, sandbox: (&str, &str), rules: &Rules) -> Option<Finding> {
    rules.number(&PERCENT).filter(|_| event.source == Source::Host)?;
    let budget = &event.data["budget"];
    let level = budget["level"].as_str().filter(|&level| match level {
        "warning" => own_threshold(rules).is_none(),
        _ => level != "set",
    })?;
    let amount = |name: &str| Money::from_dollars(budget[name].as_f64()?).ok();
    let (month, (id, name)) = (month_of(event.timestamp), sandbox);
    let (sandbox, span) =
        if budget["scope"] == "account" { (None, &*month) } else { (Some(name), id) };
    Some(Reached { sandbox, span, level, limit: amount("limit")?, spent: amount("spent")? }.into())
}

pub async fn of_sandbox(
    app: &App,
    watch: &Watch,
    id: &str,
    percent: f64,
) -> Result<Option<Finding>> {
    let info = app.engine.sandbox_info(id).await?;
    let Some(limit) = info.budget else { return Ok(None) };
    let (sandbox, spent) = (Some(&*watch.name), info.usage.total_cost());
    Ok(Reached { sandbox, span: id, level: "warning", limit, spent }.beyond(percent))
}

pub async fn of_month(engine: &Engine, account: &str, percent: f64) -> Result<Option<Finding>> {
    let (engine, now) = (engine.as_owner(account, ""), SystemTime::now());
    let Some(limit) = engine.monthly_cap().await? else { return Ok(None) };
    let first = TimeZone::UTC.to_datetime(Timestamp::now()).date().first_of_month();
    let first = first.to_zoned_datetime(TimeZone::UTC).and_then(|it| it.timestamp().try_into());
    let days = engine.spending(first.unwrap_or(now)..=now).await?;
    let (spent, span) = (days.iter().map(|day| day.usage.total_cost()).sum(), &month_of(now));
    Ok(Reached { sandbox: None, span, level: "warning", limit, spent }.beyond(percent))
}

/// As in `2026-12`.
fn month_of(time: SystemTime) -> String {
    rfc3339(time).chars().take(7).collect()
}

impl Reached<'_> {
    fn percent(&self) -> f64 {
        self.spent.picos() as f64 * 100.0 / self.limit.picos().max(1) as f64
    }

    fn beyond(self, percent: f64) -> Option<Finding> {
        (self.percent() >= percent).then(|| self.into())
    }
}

impl From<Reached<'_>> for Finding {
    fn from(reached: Reached<'_>) -> Self {
        let Reached { sandbox, span, level, limit, spent } = reached;
        let who = sandbox.unwrap_or("The account");
        let what = if sandbox.is_some() { "budget" } else { "monthly cap" };
        let (title, next) = match (level, sandbox) {
            ("exhausted", Some(_)) => {
                (format!("{who} is stopped at its {what}"), format!("See `caged status {span}`."))
            }
            ("exhausted", None) => (
                format!("{who} is stopped at its {what}"),
                "Its sandboxes sleep until the month ends, or the operator raises the cap.".into(),
            ),
            _ => (
                format!(
                    "{who} {} its {what}",
                    if level == "warning" { "nears" } else { "is close to" }
                ),
                match sandbox {
                    Some(_) => format!("`caged budget {span} AMOUNT` raises it."),
                    None => "The operator can raise it.".into(),
                },
            ),
        };
        let percent = reached.percent().floor();
        let [limit_dollars, spent_dollars] = [limit, spent].map(|it| it.as_dollars().to_string());
        Self {
            kind: Kind::Budget,
            // A limit that is raised has its levels anew.
            cause: format!("{span} {limit_dollars} {level}"),
            severity: if level == "warning" { Severity::Warning } else { Severity::Critical },
            title,
            message: format!("It has spent {spent:.4} of {limit}, which is {percent}%. {next}"),
            meta: vec![("level", level.into()), ("limit", limit_dollars), ("spent", spent_dollars)],
            is_about_account: sandbox.is_none(),
        }
    }
}
