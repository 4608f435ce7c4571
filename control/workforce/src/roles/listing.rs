//! Finds the roles that an account may see.

use caged::Error;
use caged_api::{Category, Role, RoleSearch, Visibility};
use caged_common::clock::from_millis;
use caged_common::{Json, Result, Rows, check, given};

use super::CAGED;
use crate::Workforce;

const PAGE: u32 = 100;

/// Each version of the roles that the account in the first value may see.
const SELECT: &str = "SELECT id, account, visibility = 'public', version, latest, document,
        verified_by NOTNULL, origin, origin_version, installs, published,
        (SELECT avg(stars) FROM ratings WHERE role = id), (SELECT count(*) FROM ratings WHERE role = id)
    FROM roles JOIN versions ON role = id WHERE (account = ?1 OR visibility = 'public')";

impl Workforce {
    /// The newest version of each role that matches.
    pub async fn roles(&self, search: RoleSearch) -> Result<Vec<Role>> {
        let query = given(search.q.as_deref().map(str::trim));
        query.map_or(Ok(()), |query| check::line("the search", query))?;
        let words: Vec<_> =
            query.unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
        let filter = format!(
            "version = latest AND NOT EXISTS (SELECT 1 FROM json_each(?2) WHERE instr(words, value) = 0)
            AND (?3 ISNULL OR document ->> 'category' = ?3) AND (verified_by NOTNULL OR NOT ?4)
            ORDER BY verified_by ISNULL, installs DESC, name, id LIMIT {PAGE} OFFSET ?5"
        );
        self.transact(move |this, rows| {
            let category = search.category.map(Category::as_str);
            select(
                rows,
                &filter,
                (this.engine.account(), Json(words), category, search.verified, search.offset),
            )
        })
        .await
    }

    /// Finds a version of a role, by default the newest. A name is the account's own role's, or else
    /// a shipped one's. So no stranger can take a name over, and theirs go by their ids.
    pub async fn role(&self, which: &str, version: Option<u32>) -> Result<Role> {
        self.with_role(which, version, |_, _, role| Ok(role)).await
    }

    pub(super) async fn with_role<T: Send + 'static>(
        &self,
        which: &str,
        version: Option<u32>,
        work: impl FnOnce(&Self, &Rows<'_>, Role) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let which = which.to_owned();
        self.transact(move |this, rows| work(this, rows, this.find_role(rows, &which, version)?))
            .await
    }

    pub(super) fn find_role(
        &self,
        rows: &Rows<'_>,
        which: &str,
        version: Option<u32>,
    ) -> Result<Role> {
        let account = self.engine.account();
        let filter = "(id = ?2 OR name = ?2 AND account IN (?1, ?3)) AND version = latest ORDER BY account = ?1";
        let newest = select(rows, filter, (account, which, CAGED))?.pop().ok_or_else(|| {
            Error::NotFound(format!("there is no role {which:?}; see `caged role search`"))
        })?;
        let Some(version) = version else { return Ok(newest) };
        select(rows, "id = ?2 AND version = ?3", (account, &newest.id, version))?.pop().ok_or_else(
            || {
                Error::NotFound(format!(
                    "{which} has the versions 1 to {}, not {version}",
                    newest.version
                ))
            },
        )
    }
}

fn select(rows: &Rows<'_>, filter: &str, values: impl caged_common::Params) -> Result<Vec<Role>> {
    let role = |row| {
        let (
            id,
            account_id,
            is_public,
            version,
            latest_version,
            Json(definition),
            verified,
            forked_from,
            forked_from_version,
            installs,
            published,
            rating,
            rating_count,
        ) = row;
        Role {
            id,
            account_id,
            visibility: if is_public { Visibility::Public } else { Visibility::Private },
            version,
            latest_version,
            definition,
            verified,
            forked_from,
            forked_from_version,
            installs,
            rating,
            rating_count,
            published_at: from_millis(published),
        }
    };
    Ok(rows.all(&format!("{SELECT} AND {filter}"), values)?.into_iter().map(role).collect())
}
