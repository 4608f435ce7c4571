//! `caged budget`, and the wait for a budget to take effect.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use caged_api::narration::dollars;
use caged_api::{Sandbox, SetBudget};
use clap::Args;

use super::{DECIMALS, spent_of};
use crate::client::Client;
use crate::sandbox::label;
use crate::text;

const POLL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct BudgetArgs {
    /// A sandbox's id or name
    id: String,
    /// Its new budget in dollars, which counts what it has spent already
    #[arg(value_parser = parse, allow_negative_numbers = true)]
    amount: Option<f64>,
}

/// On the wire zero means no budget, which is not what someone who types it wants.
pub fn parse(text: &str) -> Result<f64, &'static str> {
    // `+5` is refused too. So is the nothing that a shell makes of `$5`.
    let amount = super::amount(text).ok().filter(|&amount| amount > 0.0);
    amount.ok_or("give dollars above zero, as in 5 or 2.50")
}

pub async fn budget(client: &Client, args: &BudgetArgs, out: &mut impl Write) -> Result<()> {
    let mut sandbox = client.sandbox(&args.id).await?;
    if let Some(budget) = args.amount {
        let was_paused = sandbox.over_budget;
        let request = client.put(&["sandboxes", &sandbox.id, "budget"]);
        sandbox = request.json(&SetBudget { budget }).fetch().await?;
        if was_paused && sandbox.status == "running" {
            text::say(&format!("{} is running again", label(&sandbox)));
        }
    }
    Ok(text::write_line(out, &describe(&sandbox))?)
}

/// What it has spent, and what is to come.
pub fn describe(sandbox: &Sandbox) -> String {
    let Sandbox { totals, budget, on_budget, .. } = sandbox;
    let spent = spent_of(totals.total_cost, *budget, DECIMALS);
    match budget.map(|budget| budget - totals.total_cost) {
        None => format!("{spent} spent, with no budget"),
        Some(left) if left <= 0.0 || sandbox.status == "destroyed" => format!("{spent} spent"),
        // What the others have spent of it is not in its own totals.
        Some(_) if sandbox.shares_budget_of.is_some() => {
            format!("{spent} spent; that budget is shared")
        }
        Some(left) => {
            let end = if on_budget == "pause" { "paused" } else { "destroyed" };
            format!("{spent} spent; after {} more it is {end}", dollars(left, DECIMALS))
        }
    }
}

/// The sandbox, once a budget that is spent has destroyed or paused it. A command can end of a
/// refused call a moment before that.
pub async fn settled(client: &Client, id: &str) -> Result<Sandbox> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let sandbox = client.sandbox(id).await?;
        let is_spent = sandbox.budget.is_some_and(|budget| sandbox.totals.total_cost >= budget);
        if !is_spent || sandbox.status != "running" || Instant::now() > deadline {
            return Ok(sandbox);
        }
        tokio::time::sleep(POLL).await;
    }
}
