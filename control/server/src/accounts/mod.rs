//! Accounts, their members and their keys, in a database of their own.

mod agent_keys;
mod keys;
mod kinds;
mod logins;
mod passwords;

use std::path::Path;
use std::time::SystemTime;

use caged::Engine;
use caged_common::ids::new_id;
use jiff::Timestamp;
use rusqlite::{ErrorCode, Row};

pub(crate) use self::agent_keys::AgentKey;
pub use self::keys::Key;
pub use self::kinds::{Plan, Role, Scope};
pub(crate) use self::logins::{Credential, Halves, LOGIN_LIFETIME, Login};
use crate::Error;
use crate::database::Database;

const MIGRATIONS: [&str; 3] = [include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql")];

const MAX_NAME_CHARS: usize = 200;

type Result<T> = std::result::Result<T, Error>;

/// Who shares sandboxes and quotas.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Account {
    pub id: String,
    pub name: String,
    pub plan: Plan,
    pub created_at: SystemTime,
}

/// A person, or a program, in an account.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Member {
    pub id: String,
    pub account_id: String,
    pub name: String,
    pub role: Role,
}

/// The accounts of one state folder. A running server sees each change at once.
pub struct Accounts(Database);

impl Accounts {
    /// Opens them. The first time, that makes the operator's own.
    pub fn open(home: &Path) -> Result<Self> {
        let database = Database::open(home, "accounts.db", &MIGRATIONS)?;
        let (account, member) = (Engine::DEFAULT_ACCOUNT, Engine::DEFAULT_MEMBER);
        let sql = "INSERT OR IGNORE INTO accounts VALUES (?1, ?1, 'unlimited', unixepoch())";
        database.execute(sql, [account])?;
        let sql = "INSERT OR IGNORE INTO members VALUES (?1, ?2, ?1, 'owner')";
        database.execute(sql, [member, account])?;
        Ok(Self(database))
    }

    /// Every account, the oldest first.
    pub fn all(&self) -> Result<Vec<Account>> {
        self.0.select("SELECT * FROM accounts ORDER BY rowid", [], read_account)
    }

    /// Finds an account by its id or its name.
    pub fn find(&self, which: &str) -> Result<Account> {
        let sql = "SELECT * FROM accounts WHERE id = ?1 OR name = ?1 ORDER BY id = ?1";
        self.0.select(sql, [which], read_account)?.pop().ok_or_else(|| {
            Error::NotFound(format!("there is no account {which:?}; see `caged accounts list`"))
        })
    }

    /// Makes an account, with its first owner.
    pub fn create(&self, name: &str, plan: Plan, owner: &str) -> Result<Member> {
        let (name, owner, id) = (check_name(name)?, check_name(owner)?, new_id("acct"));
        let sql = "INSERT INTO accounts VALUES (?, ?, ?, unixepoch())";
        self.0.execute(sql, [&id, name, &plan.to_string()]).map_err(|error| taken(error, name))?;
        self.add_member(&id, owner, Role::Owner)
    }

    /// Changes an account's plan. Its sandboxes keep the lifetimes that they were given.
    pub fn set_plan(&self, account: &str, plan: Plan) -> Result<()> {
        let values = [plan.to_string(), self.find(account)?.id];
        Ok(self.0.execute("UPDATE accounts SET plan = ? WHERE id = ?", values).map(drop)?)
    }

    /// An account's members, the oldest first.
    pub fn members(&self, account: &str) -> Result<Vec<Member>> {
        let sql = "SELECT * FROM members WHERE account = ? ORDER BY rowid";
        self.0.select(sql, [self.find(account)?.id], read_member)
    }

    /// Finds a member by their id or their name.
    pub fn member(&self, account: &str, which: &str) -> Result<Member> {
        let sql = "SELECT * FROM members WHERE account = ?1 AND (id = ?2 OR name = ?2)
            ORDER BY id = ?2";
        self.0.select(sql, [&self.find(account)?.id, which], read_member)?.pop().ok_or_else(|| {
            Error::NotFound(format!("{account} has no member {which:?}; see `caged accounts list`"))
        })
    }

    /// Adds a member, who goes by an email address or any other name.
    pub fn add_member(&self, account: &str, name: &str, role: Role) -> Result<Member> {
        let (id, account_id, name) = (new_id("mem"), self.find(account)?.id, check_name(name)?);
        let values = [&id, &account_id, name, &role.to_string()];
        self.0
            .execute("INSERT INTO members VALUES (?, ?, ?, ?)", values)
            .map_err(|error| taken(error, name))?;
        Ok(Member { id, account_id, name: name.into(), role })
    }

    /// Changes a member's role.
    pub fn set_role(&self, member: &Member, role: Role) -> Result<()> {
        let values = [&role.to_string(), changeable(member)?];
        Ok(self.0.execute("UPDATE members SET role = ? WHERE id = ?", values).map(drop)?)
    }

    /// Removes a member, and so their keys. The account's owners still see their sandboxes.
    pub fn remove_member(&self, member: &Member) -> Result<()> {
        Ok(self.0.execute("DELETE FROM members WHERE id = ?", [changeable(member)?]).map(drop)?)
    }
}

fn read_account(row: &Row<'_>) -> rusqlite::Result<Account> {
    let (id, name, plan, created) = row.try_into()?;
    Ok(Account { id, name, plan, created_at: from_unix(created) })
}

fn read_member(row: &Row<'_>) -> rusqlite::Result<Member> {
    let (id, account_id, name, role) = row.try_into()?;
    Ok(Member { id, account_id, name, role })
}

fn from_unix(seconds: i64) -> SystemTime {
    let time = Timestamp::from_second(seconds).ok().and_then(|time| time.try_into().ok());
    time.unwrap_or(SystemTime::UNIX_EPOCH)
}

fn check_name(name: &str) -> Result<&str> {
    let name = name.trim();
    if (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control) {
        return Ok(name);
    }
    Err(Error::Invalid(format!("give a name of one line, with 1 to {MAX_NAME_CHARS} characters")))
}

fn changeable(member: &Member) -> Result<&str> {
    if member.id == Engine::DEFAULT_MEMBER {
        return Err(Error::Invalid("the operator stays an owner; revoke a key instead".into()));
    }
    Ok(&member.id)
}

fn taken(error: rusqlite::Error, name: &str) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::ConstraintViolation) => {
            Error::Invalid(format!("the name {name:?} is taken; choose another"))
        }
        _ => error.into(),
    }
}
