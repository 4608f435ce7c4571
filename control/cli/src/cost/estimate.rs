//! `caged estimate`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use caged_api::Estimate;
use caged_api::narration::{count, counted, dollars, duration};
use clap::{ArgGroup, Args};

use super::{DECIMALS, amount};
use crate::client::Client;
use crate::text;

#[derive(Args)]
#[command(group = ArgGroup::new("work").required(true).multiple(true))]
pub struct EstimateArgs {
    /// How many sessions there are
    #[arg(long, value_name = "N", default_value = "1", value_parser = caged_notation::count)]
    sessions: u64,
    /// How long each runs, as in 25 or 1h30m
    #[arg(long, value_name = "N", value_parser = minutes, group = "work")]
    minutes: Option<Duration>,
    /// The prompt tokens of each, as in 120k or 1.5M
    #[arg(long, value_name = "N", value_parser = caged_notation::count, group = "work")]
    tokens_in: Option<u64>,
    /// The reply tokens of each
    #[arg(long, value_name = "N", value_parser = caged_notation::count, group = "work")]
    tokens_out: Option<u64>,
    /// Use this model's listed prices
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Dollars for a million prompt tokens
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    price_in: Option<f64>,
    /// Dollars for a million reply tokens
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    price_out: Option<f64>,
    /// The sandbox's processors [default: 2]
    #[arg(long, value_name = "N")]
    cpus: Option<u32>,
    /// Its memory in MiB, or as in 2GB [default: 512]
    #[arg(long, value_name = "SIZE", value_parser = caged_notation::memory_mib)]
    memory: Option<u32>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let time = match text.trim().parse::<f64>() {
        Ok(minutes) => Duration::try_from_secs_f64(minutes * 60.0).ok(),
        Err(_) => caged_notation::duration(text).ok(),
    };
    time.ok_or("give minutes, as in 25, or a time as in 1h30m")
}

pub async fn estimate(client: &Client, args: &EstimateArgs, out: &mut impl Write) -> Result<()> {
    let request = client.get(&["billing", "estimate"]).query("sessions", args.sessions);
    let request = request.query("seconds", args.minutes.map(|time| time.as_secs()));
    let request = request.query("cpus", args.cpus).query("memory_mb", args.memory);
    let request = request.query("tokens_in", args.tokens_in).query("tokens_out", args.tokens_out);
    let request = request.query("price_in", args.price_in).query("price_out", args.price_out);
    let estimate: Estimate = request.query("model", &args.model).fetch().await?;
    if args.json {
        return Ok(text::write_json(out, &estimate)?);
    }
    let Estimate { totals, tier, per_minute, price_in, price_out } = estimate;
    let money = |amount| dollars(amount, DECIMALS);
    let (tokens_in, tokens_out) = (count(totals.tokens_in), count(totals.tokens_out));
    let (price_in, price_out) = (money(price_in), money(price_out));
    let time = duration(Duration::from_secs(totals.compute_seconds));
    let rows = [
        (
            "models",
            totals.llm_cost,
            format!(
                "{tokens_in} tokens in at {price_in} a million, {tokens_out} out at {price_out}"
            ),
        ),
        (
            "compute",
            totals.compute_cost,
            format!("{time} at {} a minute ({tier})", money(per_minute)),
        ),
        ("total", totals.total_cost, format!("for {}", counted(args.sessions, "session"))),
    ];
    Ok(text::write_table(out, &rows.map(|(label, cost, how)| [label.into(), money(cost), how]))?)
}
