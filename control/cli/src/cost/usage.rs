//! `caged usage`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use caged_api::narration::{count, dollars, duration};
use caged_api::{MonthlyCap, Spending, SpendingGroup, Totals};
use clap::Args;
use jiff::civil::Date;

use super::{DECIMALS, spent_of};
use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct UsageArgs {
    /// What to split it by
    #[arg(long, default_value = "model", value_parser = ["day", "model", "sandbox", "member"])]
    by: String,
    /// The first day, in UTC [default: the first of the month]
    #[arg(long, value_name = "DATE", value_parser = day)]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE", value_parser = day)]
    to: Option<Date>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

fn day(text: &str) -> Result<Date, &'static str> {
    text.trim().parse().map_err(|_| "give a date as in 2026-12-31")
}

pub async fn usage(client: &Client, args: &UsageArgs, out: &mut impl Write) -> Result<()> {
    let request = client.get(&["billing", "spending"]).query("by", &args.by);
    let spending: Spending = request.query("from", args.from).query("to", args.to).fetch().await?;
    if args.json {
        return Ok(text::write_json(out, &spending)?);
    }
    let Spending { from, to, groups, total, monthly_cap } = spending;
    let total = (!groups.is_empty()).then(|| row(format!("{from} to {to}"), &total));
    let rows = groups.into_iter().map(|SpendingGroup { key, name, totals }| {
        let label = match (key, name) {
            (Some(id), Some(name)) => format!("{name} ({id})"),
            (key, _) => key.unwrap_or_else(|| "(compute)".into()),
        };
        row(label, &totals)
    });
    let by = args.by.to_uppercase();
    let header = [&by, "CALLS", "TOKENS IN", "TOKENS OUT", "MODELS", "RAN", "COMPUTE", "TOTAL"];
    text::write_list(out, header, rows.chain(total), &format!("nothing ran from {from} to {to}"))?;
    if let Some(MonthlyCap { limit, spent }) = monthly_cap {
        let spent = spent_of(spent, Some(limit), DECIMALS);
        text::write_line(out, &format!("this month the account has spent {spent}, its cap"))?;
    }
    Ok(())
}

fn row(label: String, totals: &Totals) -> [String; 8] {
    let ran = (totals.compute_seconds > 0).then(|| Duration::from_secs(totals.compute_seconds));
    [
        label,
        count(totals.llm_calls),
        count(totals.tokens_in),
        count(totals.tokens_out),
        dollars(totals.llm_cost, DECIMALS),
        text::or_dash(ran.map(duration)),
        dollars(totals.compute_cost, DECIMALS),
        dollars(totals.total_cost, DECIMALS),
    ]
}
