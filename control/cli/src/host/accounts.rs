//! `caged accounts`. It works on the state folder itself, so it needs no key and no server.

use std::io::Write;

use anyhow::Result;
use caged::Engine;
use caged_server::{Account, Accounts, Member, Plan, Role, Scope};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{home, text};

#[derive(Subcommand)]
pub enum AccountsCommand {
    /// List accounts, their members and their keys
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make an account, and print its owner's first key
    Create {
        /// Its name
        name: String,
        /// What its owner goes by, such as an email address
        #[arg(long, default_value = "owner")]
        owner: String,
        /// free, pro, team or unlimited
        #[arg(long, default_value = "unlimited")]
        plan: Plan,
    },
    /// Assign a plan
    Plan {
        /// The account's name or id
        account: String,
        /// free, pro, team or unlimited
        plan: Plan,
    },
    /// Add a member, and print their first key
    Add {
        #[command(flatten)]
        who: Who,
        /// owner, who sees the whole account, or member
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// Change a member's role
    Role {
        #[command(flatten)]
        who: Who,
        /// owner or member
        role: Role,
    },
    /// Remove a member, and so their keys
    Remove(Who),
    /// Print a new key for a member
    Key {
        #[command(flatten)]
        who: Who,
        /// What it is for
        #[arg(long, default_value = "default")]
        name: String,
        /// full, sandbox or read_only
        #[arg(long, default_value = "full")]
        scope: Scope,
    },
    /// Revoke a key
    Revoke {
        /// Its id
        key: String,
    },
}

#[derive(Args)]
pub struct Who {
    /// The account's name or id
    account: String,
    /// What the member goes by, such as an email address
    member: String,
}

pub fn accounts(command: AccountsCommand, out: &mut impl Write) -> Result<()> {
    let accounts = Accounts::open(&home::create()?)?;
    let find = |who: Who| accounts.member(&who.account, &who.member);
    let (member, name, scope) = match command {
        AccountsCommand::List { json } => return list(&accounts, json, out),
        AccountsCommand::Plan { account, plan } => return Ok(accounts.set_plan(&account, plan)?),
        AccountsCommand::Role { who, role } => return Ok(accounts.set_role(&find(who)?, role)?),
        AccountsCommand::Remove(who) => return crate::block_on(remove(&accounts, &find(who)?)),
        AccountsCommand::Revoke { key } => return Ok(accounts.revoke_key(&key)?),
        AccountsCommand::Key { who, name, scope } => (find(who)?, name, scope),
        AccountsCommand::Create { name, owner, plan } => {
            (accounts.create(&name, plan, &owner)?, "default".into(), Scope::Full)
        }
        AccountsCommand::Add { who, role } => {
            let member = accounts.add_member(&who.account, &who.member, role)?;
            text::say(&format!("{} is a new {role}", member.name));
            (member, "default".into(), Scope::Full)
        }
    };
    let (key, secret) = accounts.create_key(&member, &name, scope)?;
    text::say(&format!("this is {}'s key {}; it is not shown again", member.name, key.id));
    Ok(writeln!(out, "{secret}")?)
}

/// Nobody else could delete a member's own secrets.
async fn remove(accounts: &Accounts, member: &Member) -> Result<()> {
    let engine = Engine::open()?.as_member(&member.account_id, &member.id);
    accounts.remove_member(member)?;
    for secret in engine.secrets().await?.iter().filter(|secret| !secret.shared) {
        engine.delete_secret(&secret.name, false).await?;
    }
    Ok(())
}

fn list(accounts: &Accounts, as_json: bool, out: &mut impl Write) -> Result<()> {
    let mut rows = vec![["ACCOUNT", "PLAN", "MEMBER", "ROLE", "KEYS"].map(String::from)];
    let mut listed = Vec::new();
    for Account { id, name: account, plan, .. } in accounts.all()? {
        let (keys, plan, mut members) = (accounts.keys(&id)?, plan.to_string(), Vec::new());
        for Member { id, name, role, .. } in accounts.members(&id)? {
            let (own, role) = (keys.iter().filter(|key| key.member_id == id), role.to_string());
            let words: Vec<_> =
                own.clone().map(|key| format!("{} ({})", key.id, key.scope)).collect();
            let keys: Value = own
                .map(
                    |key| json!({ "id": key.id, "name": key.name, "scope": key.scope.to_string() }),
                )
                .collect();
            members.push(json!({ "id": id, "name": name, "role": role, "keys": keys }));
            rows.push([account.clone(), plan.clone(), name, role, words.join(", ")]);
        }
        listed.push(json!({ "id": id, "name": account, "plan": plan, "members": members }));
    }
    Ok(if as_json { text::write_json(out, &listed) } else { text::write_table(out, &rows) }?)
}
