//! One member's view of an account's secrets. Every call blocks.

use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Secret, SecretInfo, check_name};
use crate::error::{Error, Result};
use crate::record::{Record, SecretRow};

/// How many secrets a member, or an account, can have.
const MAX_SECRETS: usize = 256;

/// A secret that a sandbox was given. This is a stored format: only add to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub placeholder: String,
    /// One that lives and dies with the sandbox. Any other is looked up by its name.
    pub own: Option<SecretRow>,
}

pub struct Vault<'a> {
    pub record: &'a Record,
    pub account: &'a str,
    pub member: &'a str,
}

impl Vault<'_> {
    pub fn set(&self, secret: &Secret) -> Result<SecretInfo> {
        let row = self.seal(secret)?;
        let others = self.rows()?.into_iter().filter(|it| it.member == row.member);
        if others.filter(|it| it.name != row.name).count() >= MAX_SECRETS {
            return Err(Error::Invalid(format!(
                "there are {MAX_SECRETS} secrets; delete one first"
            )));
        }
        self.record.store.save_secret(self.account, &row)?;
        Ok(describe(row))
    }

    pub fn seal(&self, secret: &Secret) -> Result<SecretRow> {
        let row = SecretRow {
            name: secret.name.clone(),
            member: (!secret.shared).then(|| self.member.to_owned()),
            hosts: secret.check()?,
            sealed: Vec::new(),
            updated: Timestamp::now().as_microsecond(),
        };
        let sealed = self.record.cipher.seal(&self.purpose(&row), secret.value.as_bytes())?;
        Ok(SecretRow { sealed, ..row })
    }

    /// By name, and the member's own before the account's.
    pub fn list(&self) -> Result<Vec<SecretInfo>> {
        Ok(self.rows()?.into_iter().map(describe).collect())
    }

    pub fn delete(&self, name: &str, shared: bool) -> Result<()> {
        check_name(name)?;
        if self.record.store.delete_secret(self.account, (!shared).then_some(self.member), name)? {
            return Ok(());
        }
        let whose = if shared { "the account shares" } else { "you have" };
        Err(Error::NotFound(format!("{whose} no secret {name}; `caged secrets list` shows all")))
    }

    /// Decrypts a sandbox's secrets. One that was deleted since is left out.
    pub fn open(&self, grants: &[Grant]) -> Result<Vec<caged_egress::Secret>> {
        let stored = if grants.is_empty() { Vec::new() } else { self.rows()? };
        let open = |grant: &Grant| {
            let row = grant.own.as_ref().or(stored.iter().find(|row| row.name == grant.name))?;
            let value = self.record.cipher.unseal(&self.purpose(row), &row.sealed);
            let secret = value.and_then(|value| {
                Some(caged_egress::Secret {
                    placeholder: grant.placeholder.clone(),
                    value: String::from_utf8(value).ok()?,
                    bindings: row
                        .hosts
                        .iter()
                        .map(|host| host.parse().ok())
                        .collect::<Option<_>>()?,
                })
            });
            Some(secret.ok_or_else(|| {
                Error::Tampered(format!(
                    "the secret {0} was altered, or secrets.key was replaced; restore that from a \
                     backup, or run `caged secrets set {0}`",
                    row.name
                ))
            }))
        };
        grants.iter().filter_map(open).collect()
    }

    fn rows(&self) -> Result<Vec<SecretRow>> {
        self.record.store.secrets(self.account, self.member)
    }

    /// With these in the seal, who can write the database cannot send a value elsewhere.
    fn purpose(&self, row: &SecretRow) -> String {
        serde_json::json!(["secret", self.account, row.member, row.name, row.hosts]).to_string()
    }
}

fn describe(SecretRow { name, member, hosts, updated, .. }: SecretRow) -> SecretInfo {
    let updated_at = Timestamp::from_microsecond(updated).ok().and_then(|at| at.try_into().ok());
    let updated_at = updated_at.unwrap_or(SystemTime::UNIX_EPOCH);
    SecretInfo { name, hosts, shared: member.is_none(), updated_at }
}
