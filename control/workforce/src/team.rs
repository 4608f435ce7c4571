//! Who reports to whom. Each change is checked in the transaction that writes it, so two that are
//! each sound cannot make a cycle together.

use caged::Error;
use caged_api::Persona;
use caged_common::{Result, Rows};

use crate::Workforce;
use crate::persona::Profile;

/// The most personas in a chain, from the lowest to the highest.
const MAX_DEPTH: usize = 8;

/// A persona's managers, the nearest first.
const ABOVE: &str = "WITH RECURSIVE above (id, depth) AS (
        SELECT manager, 1 FROM personas WHERE id = ?1
        UNION ALL SELECT manager, depth + 1 FROM personas JOIN above USING (id)
    ) SELECT document FROM above JOIN personas USING (id) ORDER BY depth";

/// All who are under a persona, each with how far.
const BELOW: &str = "WITH RECURSIVE below (id, depth) AS (
        SELECT id, 1 FROM personas WHERE manager = ?1
        UNION ALL SELECT personas.id, depth + 1 FROM personas JOIN below ON manager = below.id
    )";

impl Workforce {
    /// Those who report to a persona and, with `indirect`, to them. The nearest come first.
    pub async fn reports(&self, which: &str, indirect: bool) -> Result<Vec<Persona>> {
        let sql = format!(
            "{BELOW} SELECT document FROM below JOIN personas USING (id)
            WHERE {indirect} OR depth = 1 ORDER BY depth, name"
        );
        self.relatives(which, sql).await
    }

    /// A persona's manager, and theirs, up to the top.
    pub async fn chain(&self, which: &str) -> Result<Vec<Persona>> {
        self.relatives(which, ABOVE.into()).await
    }

    async fn relatives(&self, which: &str, sql: String) -> Result<Vec<Persona>> {
        let which = which.to_owned();
        self.transact(move |this, rows| {
            let found = rows.documents(&sql, [this.profile(rows, &which)?.id])?;
            found.into_iter().map(|profile| this.view(rows, profile)).collect()
        })
        .await
    }
}

pub fn manager_of(rows: &Rows<'_>, id: &str) -> Result<Option<String>> {
    Ok(rows.column("SELECT manager FROM personas WHERE id = ?", [id])?.pop().flatten())
}

pub fn set_manager(rows: &Rows<'_>, persona: &Profile, manager: Option<&Profile>) -> Result<()> {
    if let Some(manager) = manager {
        let chain = [vec![persona.clone(), manager.clone()], rows.documents(ABOVE, [&manager.id])?]
            .concat();
        if let Some(end) = chain.iter().skip(1).position(|above| above.id == persona.id) {
            let names: Vec<_> = chain[..end + 2].iter().map(|it| &*it.name).collect();
            return Err(Error::Invalid(format!(
                "that makes the cycle {}; give one of them another manager first",
                names.join(" -> ")
            )));
        }
        let below = rows.number(&format!("{BELOW} SELECT max(depth) FROM below"), [&persona.id])?;
        let depth = chain.len().saturating_add(below.try_into().unwrap_or(usize::MAX));
        if depth > MAX_DEPTH {
            return Err(Error::Invalid(format!(
                "that makes a chain of {depth} personas, and {MAX_DEPTH} is the most; choose a higher manager"
            )));
        }
    }
    let values = (manager.map(|manager| &manager.id), &persona.id);
    rows.execute("UPDATE personas SET manager = ? WHERE id = ?", values).map(drop)
}

/// Takes a persona out of its team, whose chains only get shorter by that.
pub fn leave(rows: &Rows<'_>, id: &str) -> Result<()> {
    rows.execute("UPDATE personas SET manager = ? WHERE manager = ?", (manager_of(rows, id)?, id))?;
    rows.execute("UPDATE personas SET manager = NULL WHERE id = ?", [id]).map(drop)
}
