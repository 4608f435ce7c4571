//! What others say of a role. Whoever has a hand in it has no say.

use caged::{Engine, Error};
use caged_api::Role;
use caged_common::{Result, Rows};

use crate::Workforce;

impl Workforce {
    /// Gives a role 1 to 5 stars, in the place of this member's earlier ones.
    pub async fn rate(&self, which: &str, stars: u8) -> Result<Role> {
        self.with_role(which, None, move |this, rows, role| {
            if !(1..=5).contains(&stars) {
                return Err(Error::Invalid(format!("give 1 to 5 stars, not {stars}")));
            }
            this.check_impartial(rows, &role, "rate")?;
            let values = (&role.id, this.engine.account(), this.engine.member(), stars);
            rows.execute("INSERT OR REPLACE INTO ratings VALUES (?, ?, ?, ?)", values)?;
            this.find_role(rows, &role.id, None)
        })
        .await
    }

    /// Gives one version of a role the verified badge, or takes it away. Only a curator may.
    pub async fn set_verified(&self, which: &str, version: u32, verified: bool) -> Result<Role> {
        self.with_role(which, Some(version), move |this, rows, role| {
            let (account, member) = (this.engine.account(), this.engine.member());
            let sql = "SELECT count(*) FROM curators WHERE account = ? AND member = ?";
            if rows.number(sql, [account, member])? == 0 {
                let why =
                    "only a curator may verify; the operator names them with `caged role curator`";
                return Err(Error::Forbidden(why.into()));
            }
            this.check_impartial(rows, &role, "verify")?;
            let sql = "UPDATE versions SET verified_by = ? WHERE role = ? AND version = ?";
            rows.execute(sql, (verified.then_some(member), &role.id, version))?;
            Ok(Role { verified, ..role })
        })
        .await
    }

    /// Makes a member of any account a curator, or no longer. Only the host's owners may.
    pub async fn set_curator(&self, account: &str, member: &str, is_curator: bool) -> Result<()> {
        if self.engine.account() != Engine::DEFAULT_ACCOUNT || !self.engine.is_owner() {
            return Err(Error::Forbidden("only the operator may name curators".into()));
        }
        let sql = match is_curator {
            true => "INSERT OR IGNORE INTO curators VALUES (?, ?)",
            false => "DELETE FROM curators WHERE account = ? AND member = ?",
        };
        let values = [account.to_owned(), member.to_owned()];
        self.transact(move |_, rows| rows.execute(sql, values).map(drop)).await
    }

    fn check_impartial(&self, rows: &Rows<'_>, role: &Role, verb: &str) -> Result<()> {
        let sql = "SELECT count(*) FROM versions WHERE role = ? AND member = ?";
        if role.account_id == self.engine.account()
            && rows.number(sql, [&role.id, self.engine.member()])? > 0
        {
            return Err(Error::Forbidden(format!(
                "that role is your own; ask someone else to {verb} it"
            )));
        }
        Ok(())
    }
}
