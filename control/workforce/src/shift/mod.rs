//! Finds shifts, and ends them.

mod roster;
mod start;
mod work;

use std::sync::Arc;
use std::time::Duration;

use caged::{Error, Session};
use caged_api::{Shift, ShiftStatus};
use caged_common::clock::{from_millis, now_millis, to_millis};
use caged_common::{Json, Result, VISIBLE, viewer};

use self::roster::Ending;
pub use self::roster::Roster;
pub use self::start::{PendingShift, ShiftBuilder, StartedShift};
use crate::Workforce;
use crate::tally::Tally;

const PAGE: u32 = 100;
const STORE_ATTEMPTS: usize = 5;

/// What a shift's credential stands for. Its times are Unix's, in milliseconds.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub struct ShiftKey {
    pub shift_id: String,
    pub account: String,
    pub member: String,
    /// The only sandbox that it may reach.
    pub sandbox_id: String,
    pub created: i64,
    pub expires: i64,
}

impl Workforce {
    /// Whose credential has this SHA-256, for as long as it holds. Ask again while a call lasts.
    pub fn key_holder(&self, key_hash: &[u8; 32]) -> Option<ShiftKey> {
        self.shared.roster.holder(key_hash)
    }

    /// Whether a shift is under way in the sandbox with this id.
    pub fn is_on_shift(&self, sandbox_id: &str) -> bool {
        !self.shared.roster.select(|post| post.key.sandbox_id == sandbox_id).is_empty()
    }

    /// Up to 100 shifts, the newest first, after skipping `offset`.
    pub async fn shifts(&self, persona: Option<&str>, offset: u32) -> Result<Vec<Shift>> {
        let which = persona.map(str::to_owned);
        self.transact(move |this, rows| {
            let persona = which.map(|it| this.profile(rows, &it)).transpose()?.map(|it| it.id);
            let sql = format!(
                "SELECT document FROM shifts WHERE {VISIBLE} AND (?3 ISNULL OR persona = ?3)
                ORDER BY rowid DESC LIMIT {PAGE} OFFSET ?4"
            );
            let (account, member) = viewer(&this.engine);
            let found = rows.documents(&sql, (account, member, persona, offset))?.into_iter();
            Ok(found.map(|shift| Shift { output: None, ..this.up_to_date(shift) }).collect())
        })
        .await
    }

    /// Finds a shift by its id, its sandbox's, or `last`.
    pub async fn shift(&self, which: &str) -> Result<Shift> {
        let which = which.to_owned();
        self.transact(move |this, rows| {
            let filter = if which == "last" { "?3 NOTNULL" } else { "(id = ?3 OR sandbox = ?3)" };
            let sql = format!("SELECT document, output FROM shifts WHERE {VISIBLE} AND {filter} ORDER BY rowid DESC LIMIT 1");
            let (account, member) = viewer(&this.engine);
            let missing = || Error::NotFound(format!("there is no shift {which:?}; see `caged shift list`"));
            let (Json(shift), output) = rows.all(&sql, (account, member, &which))?.pop().ok_or_else(missing)?;
            Ok(this.up_to_date(Shift { output, ..shift }))
        })
        .await
    }

    /// Returns once a shift has ended.
    pub async fn wait(&self, which: &str) -> Result<Shift> {
        let id = self.shift(which).await?.id;
        if let Some(post) = self.shared.roster.get(&id) {
            post.over().await;
        }
        self.shift(&id).await
    }

    /// Revokes a shift's credential, and stops its sandbox. Doing so twice is no error.
    pub async fn end_shift(&self, which: &str, who: &str) -> Result<Shift> {
        let id = self.shift(which).await?.id;
        if let Some(post) = self.shared.roster.get(&id) {
            post.end(ShiftStatus::Ended, Some(format!("{who} ended it")));
        }
        self.wait(&id).await
    }

    /// For each session, the persona whose shift it was opened in.
    pub async fn personas_of(&self, sessions: &[Session]) -> Result<Vec<Option<String>>> {
        let keys: Vec<_> =
            sessions.iter().map(|it| (it.sandbox_id.clone(), to_millis(it.started_at))).collect();
        let sql = "SELECT persona FROM shifts WHERE sandbox = ? AND (ended ISNULL OR ended >= ?)";
        self.transact(|_, rows| {
            keys.into_iter().map(|key| Ok(rows.column(sql, key)?.pop())).collect()
        })
        .await
    }

    pub(crate) async fn end_orphans(&self) -> Result<()> {
        let sql = "SELECT document, account FROM shifts WHERE ended ISNULL";
        for (Json::<Shift>(shift), account) in
            self.transact(|_, rows| rows.all::<(_, String)>(sql, [])).await?
        {
            let member = self.acting_as(&self.engine.as_member(&account, &shift.member_id));
            let ending = (ShiftStatus::Interrupted, Some("the server died under it".into()));
            member.store_end(shift, ending, None).await;
        }
        Ok(())
    }

    async fn update(&self, shift: Shift) -> Result<()> {
        let sql = "UPDATE shifts SET document = ? WHERE id = ?";
        self.transact(move |_, rows| rows.execute(sql, (Json(&shift), &shift.id)).map(drop)).await
    }

    /// If this fails, the shift goes on holding its money until the next start ends it.
    async fn store_end(&self, shift: Shift, (status, reason): Ending, output: Option<String>) {
        let (now, output) = (now_millis(), output.filter(|output| !output.is_empty()));
        let shift = Shift { status, reason, ended_at: Some(from_millis(now)), ..shift };
        let store = async || {
            let mut tally = Tally::read(&self.engine, &shift.sandbox_id).await?;
            tally.completed = shift.exit_code.map(|code| code == 0);
            let (shift, output) = (with_figures(shift.clone(), &tally), output.clone());
            let shared = Arc::clone(&self.shared);
            self.transact(move |_, rows| {
                let sql =
                    "UPDATE shifts SET document = ?, ended = ?, tally = ?, output = ? WHERE id = ?";
                rows.execute(sql, (Json(&shift), now, Json(tally), output, &shift.id))?;
                // At once, so that nobody counts its cost twice.
                rows.afterwards(move || shared.roster.remove(&shift.id));
                Ok(())
            })
            .await
        };
        for _ in 0..STORE_ATTEMPTS {
            let Err(error) = store().await else { return };
            tracing::error!(shift = shift.id, %error, "cannot store a shift's end");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn up_to_date(&self, shift: Shift) -> Shift {
        let Some(post) = self.shared.roster.get(&shift.id) else { return shift };
        let shift = Shift { output: Some(post.output.text()).filter(|it| !it.is_empty()), ..shift };
        match post.sandbox.get() {
            Some(sandbox) => with_figures(shift, &Tally::so_far(&sandbox.info())),
            None => shift,
        }
    }
}

fn with_figures(shift: Shift, tally: &Tally) -> Shift {
    Shift { cost: Some(tally.cost.as_dollars()), trust_score: tally.trust_score, ..shift }
}
