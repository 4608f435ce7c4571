//! What was spent, by sandbox, day and model. It outlasts the sessions that it sums up.

use caged_notation::Money;
use jiff::civil::Date;
use rusqlite::{Connection, Row, params};

use super::{IN_SCOPE, Scope, Store, clamp};
use crate::error::{Error, Result};
use crate::{Spending, Usage};

const USAGE: &str = "llm_calls, tokens_in, tokens_out, llm_cost, compute_seconds, compute_cost";

#[derive(Clone)]
pub struct Charge {
    pub day: Date,
    pub model: Option<String>,
    pub usage: Usage,
}

impl Store {
    pub fn usage_of(&self, sandbox_id: &str) -> Result<Usage> {
        let sql = format!("SELECT {USAGE} FROM spending WHERE sandbox_id = ?");
        Ok(self.select(&sql, [sandbox_id], read_usage)?.into_iter().sum())
    }

    pub fn spent_since(&self, account: &str, day: Date) -> Result<Money> {
        // SQLite's own sum fails where ours stops at the top.
        let sql = "SELECT llm_cost, compute_cost FROM spending WHERE account = ? AND day >= ?";
        Ok(self.select(sql, (account, day.to_string()), read_cost)?.into_iter().sum())
    }

    /// Has a fork spend from the budget of `root`.
    pub fn share_budget(&self, root: &str, sandbox_id: &str) -> Result<()> {
        let sql = "INSERT INTO budget_shares (root, sandbox_id) VALUES (?, ?)";
        self.execute(sql, [root, sandbox_id]).map(drop).map_err(Error::record)
    }

    /// What `root` and all who share its budget have spent, but for one of them.
    pub fn spent_beside(&self, root: &str, sandbox_id: &str) -> Result<Money> {
        let sql = "SELECT llm_cost, compute_cost FROM spending WHERE sandbox_id IN
            (SELECT ?1 UNION SELECT sandbox_id FROM budget_shares WHERE root = ?1 EXCEPT SELECT ?2)";
        Ok(self.select(sql, [root, sandbox_id], read_cost)?.into_iter().sum())
    }

    /// From the `first` day to the `last`, the oldest first.
    pub fn spending(&self, scope: &Scope, first: Date, last: Date) -> Result<Vec<Spending>> {
        let sql = format!(
            "SELECT {USAGE}, day, sandbox_id, account, member, nullif(model, '') FROM spending
            WHERE {IN_SCOPE} AND day BETWEEN ?3 AND ?4 ORDER BY day, sandbox_id, model"
        );
        let values = params![scope.account, scope.member, first.to_string(), last.to_string()];
        self.select(&sql, values, |row| {
            Ok(Spending {
                usage: read_usage(row)?,
                day: row.get(6)?,
                sandbox_id: row.get(7)?,
                account: row.get(8)?,
                member: row.get(9)?,
                model: row.get(10)?,
            })
        })
    }
}

pub(super) fn insert_charges(
    to: &Connection,
    sandbox_id: &str,
    charges: &[Charge],
) -> rusqlite::Result<()> {
    for Charge { day, model, usage } in charges {
        let (day, model) = (day.to_string(), model.as_deref().unwrap_or_default());
        // The sum is made here, where it cannot overflow.
        let sql =
            format!("SELECT {USAGE} FROM spending WHERE (sandbox_id, day, model) = (?, ?, ?)");
        let mut select = to.prepare_cached(&sql)?;
        let before = select.query_map((sandbox_id, &day, model), read_usage)?.next().transpose()?;
        let sum = before.unwrap_or_default() + *usage;
        let sql = format!(
            "INSERT OR REPLACE INTO spending (sandbox_id, account, member, day, model, {USAGE})
            SELECT id, account, member, ?, ?, ?, ?, ?, ?, ?, ? FROM sandboxes WHERE id = ?"
        );
        to.prepare_cached(&sql)?.execute(params![
            day,
            model,
            clamp(sum.llm_calls),
            clamp(sum.tokens_in),
            clamp(sum.tokens_out),
            clamp(sum.llm_cost.picos()),
            clamp(sum.compute_seconds),
            clamp(sum.compute_cost.picos()),
            sandbox_id,
        ])?;
    }
    Ok(())
}

fn read_usage(row: &Row<'_>) -> rusqlite::Result<Usage> {
    let count = |column: usize| row.get(column).map(i64::unsigned_abs);
    Ok(Usage {
        llm_calls: count(0)?,
        tokens_in: count(1)?,
        tokens_out: count(2)?,
        llm_cost: money(row.get(3)?),
        compute_seconds: count(4)?,
        compute_cost: money(row.get(5)?),
    })
}

fn read_cost(row: &Row<'_>) -> rusqlite::Result<Money> {
    Ok(money(row.get(0)?) + money(row.get(1)?))
}

fn money(picos: i64) -> Money {
    Money::from_picos(picos.unsigned_abs())
}
