//! Publishes role templates, and hires personas from them.

mod listing;
mod reputation;

use caged::Error;
use caged_api::{Persona, PersonaSettings, Role, RoleDefinition, Visibility};
use caged_common::clock::now_millis;
use caged_common::ids::new_uuid;
use caged_common::{Json, Result, Rows, check};

use crate::Workforce;
use crate::persona::Profile;

/// The account, and the member, of the roles that come with Caged. No real one has this id.
const CAGED: &str = "caged";

const SHIPPED: [&str; 5] = [
    include_str!("../../roles/software-engineer.toml"),
    include_str!("../../roles/code-reviewer.toml"),
    include_str!("../../roles/security-auditor.toml"),
    include_str!("../../roles/data-analyst.toml"),
    include_str!("../../roles/finance-analyst.toml"),
];

const MAX_ROLES: i64 = 200;
const MAX_VERSIONS: u32 = 1000;
const MAX_KIB: usize = 64;

impl Workforce {
    /// Publishes the next version of the account's role of that name, or the first of a private one.
    /// The engine checks its harness, its tools and its guardrails.
    pub async fn publish(&self, definition: RoleDefinition) -> Result<Role> {
        self.transact(move |this, rows| {
            let id = this.add_version(rows, &definition, None)?;
            this.find_role(rows, &id, None)
        })
        .await
    }

    /// Copies a version of a role into the account, and notes where it came from.
    pub async fn fork(&self, which: &str, version: Option<u32>, name: &str) -> Result<Role> {
        let name = name.to_owned();
        self.with_role(which, version, |this, rows, role| {
            let definition = RoleDefinition { name, ..role.definition };
            let id = this.add_version(rows, &definition, Some((&role.id, role.version)))?;
            this.find_role(rows, &id, None)
        })
        .await
    }

    /// Shows all of a role's versions to every account, or to its own alone.
    pub async fn set_visibility(&self, which: &str, visibility: Visibility) -> Result<Role> {
        self.with_role(which, None, move |this, rows, role| {
            if role.account_id != this.engine.account() {
                return Err(Error::Forbidden("that role is another account's; fork it".into()));
            }
            check::may_change(&this.engine, &maker(rows, &role.id)?, "a role")?;
            rows.execute(
                "UPDATE roles SET visibility = ? WHERE id = ?",
                [visibility.as_str(), &role.id],
            )?;
            Ok(Role { visibility, ..role })
        })
        .await
    }

    /// Hires a persona from one version of a role, by default the newest, with `settings` on top.
    /// Later versions leave it as it is.
    pub async fn install(
        &self,
        which: &str,
        version: Option<u32>,
        settings: PersonaSettings,
    ) -> Result<Persona> {
        self.with_role(which, version, |this, rows, role| {
            rows.execute("UPDATE roles SET installs = installs + 1 WHERE id = ?", [&role.id])?;
            let profile =
                Profile { role: Some((role.id, role.version)), ..this.recruit(role.definition)? };
            this.enrol(rows, profile, settings)
        })
        .await
    }

    fn recruit(&self, role: RoleDefinition) -> Result<Profile> {
        Profile::blank(&self.engine).with(PersonaSettings {
            name: Some(role.name),
            job_title: Some(role.job_title),
            harness: Some(role.harness),
            autonomy: role.autonomy,
            budget: role.budget,
            tools: role.tools,
            guardrails: Some(role.guardrails),
            kpis: Some(role.kpis),
            manager: None,
        })
    }

    /// Returns the role's id.
    fn add_version(
        &self,
        rows: &Rows<'_>,
        definition: &RoleDefinition,
        origin: Option<(&str, u32)>,
    ) -> Result<String> {
        check::size("the role", definition, MAX_KIB)?;
        self.recruit(definition.clone())?.check(&self.engine)?;
        let (account, member, name) =
            (self.engine.account(), self.engine.member(), &definition.name);
        let id = match id_of(rows, account, name)? {
            Some(_) if origin.is_some() => {
                return Err(Error::State(format!(
                    "a role is already named {name}; choose another name"
                )));
            }
            Some(id) => {
                check::may_change(&self.engine, &maker(rows, &id)?, "a role").map(|()| id)?
            }
            None if rows.number("SELECT count(*) FROM roles WHERE account = ?", [account])?
                >= MAX_ROLES =>
            {
                return Err(Error::Invalid(format!(
                    "there are {MAX_ROLES} roles; give one a new version"
                )));
            }
            None => insert_role(rows, (account, member), name, Visibility::Private, origin)?,
        };
        insert_version(rows, &id, member, definition).map(|()| id)
    }
}

/// Publishes each shipped role that this release has added or changed.
pub fn ship(rows: &Rows<'_>) -> Result<()> {
    for text in SHIPPED {
        let definition: RoleDefinition =
            toml::from_str(text).map_err(|error| Error::Record(error.into()))?;
        let id = match id_of(rows, CAGED, &definition.name)? {
            Some(id) => id,
            None => insert_role(rows, (CAGED, CAGED), &definition.name, Visibility::Public, None)?,
        };
        let published = rows
            .documents::<RoleDefinition>("SELECT document FROM versions WHERE role = ?", [&id])?;
        if !published.contains(&definition) {
            insert_version(rows, &id, CAGED, &definition)?;
        }
    }
    Ok(())
}

fn id_of(rows: &Rows<'_>, account: &str, name: &str) -> Result<Option<String>> {
    Ok(rows.column("SELECT id FROM roles WHERE account = ? AND name = ?", [account, name])?.pop())
}

fn maker(rows: &Rows<'_>, id: &str) -> Result<String> {
    Ok(rows.column("SELECT member FROM roles WHERE id = ?", [id])?.pop().unwrap_or_default())
}

fn insert_role(
    rows: &Rows<'_>,
    (account, member): (&str, &str),
    name: &str,
    visibility: Visibility,
    origin: Option<(&str, u32)>,
) -> Result<String> {
    let (id, (origin, version)) = (new_uuid(), origin.unzip());
    let values = (&id, account, member, name, visibility.as_str(), origin, version);
    rows.execute("INSERT INTO roles VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0)", values).map(|_| id)
}

fn insert_version(
    rows: &Rows<'_>,
    id: &str,
    member: &str,
    definition: &RoleDefinition,
) -> Result<()> {
    let version =
        rows.number("UPDATE roles SET latest = latest + 1 WHERE id = ? RETURNING latest", [id])?;
    if version > MAX_VERSIONS.into() {
        return Err(Error::Invalid(format!("the role has {MAX_VERSIONS} versions; fork it")));
    }
    let RoleDefinition { name, job_title, description, category, .. } = definition;
    let words = format!("{name} {job_title} {description} {category}").to_lowercase();
    let values = (id, version, member, now_millis(), words, Json(definition));
    rows.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, NULL)", values).map(drop)
}
