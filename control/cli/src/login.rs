//! `caged login` and `caged logout`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use caged_api::{
    Account, ClientFile, DeviceApproval, DeviceCode, DeviceError, DevicePoll, DeviceToken,
};
use clap::{Args, Subcommand};
use tempfile::NamedTempFile;

use crate::client::Client;
use crate::client::server::{self, LOGIN_FILE, Origin, Server};
use crate::keys::SCOPES;
use crate::{console, home, text};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct LoginArgs {
    /// The server [default: CAGED_API_URL, or the last one]
    url: Option<String>,
    /// Give a key that you have, at a prompt or on standard input
    #[arg(long)]
    manual: bool,
    #[command(subcommand)]
    command: Option<LoginCommand>,
}

#[derive(Subcommand)]
enum LoginCommand {
    /// Let a login that waits elsewhere act as you
    Approve {
        /// The code that it shows
        code: String,
        /// What its key may do [default: full]
        #[arg(long, value_parser = SCOPES)]
        scope: Option<String>,
    },
}

pub async fn login(args: LoginArgs) -> Result<()> {
    if let Some(LoginCommand::Approve { code, scope }) = args.command {
        let (client, approval) =
            (Client::connect().await?, DeviceApproval { user_code: code, scope });
        client.post(&["auth", "device", "approve"]).json(&approval).send().await?;
        text::say("approved; that login now has a key of yours, which `caged keys list` shows");
        return Ok(());
    }
    let server = Server::new(&address(&args)?, Origin::Argument)?;
    if !server.has_tls() && !server.is_loopback() {
        text::say("this address is not https, so the network can read your key and your work");
    }
    let key = if args.manual {
        console::read_secret("Key: ")?
    } else {
        await_approval(&Client::new(server.clone())?).await?
    };
    let client = Client::new(server.clone().with_key(&key)?)?;
    let account: Account = client.get(&["account"]).fetch().await?;
    save(&ClientFile { api_url: server.to_string(), api_key: key.trim().to_owned() })?;
    text::say(&format!("logged in to {server} as {}; `caged logout` undoes this", account.email));
    if server::from_environment()?.is_some_and(|other| other.to_string() != server.to_string()) {
        text::say("CAGED_API_URL names another server, and wins until you unset it");
    }
    Ok(())
}

fn address(args: &LoginArgs) -> Result<String> {
    if let Some(url) = &args.url {
        return Ok(url.clone());
    }
    if let Some(known) =
        server::from_environment()?.map_or_else(server::saved, |it| Ok(Some(it)))?
    {
        return Ok(known.to_string());
    }
    ensure!(
        args.manual && io::stdin().is_terminal(),
        "name a server, as in `caged login https://host:8443`; this machine's own needs no login"
    );
    write!(io::stderr(), "Server: ")?;
    Ok(io::stdin().lines().next().transpose()?.unwrap_or_default())
}

/// The device flow of RFC 8628. Returns the new key.
async fn await_approval(client: &Client) -> Result<String> {
    let request = client.post(&["auth", "device", "code"]).json(&serde_json::Map::new());
    let code: DeviceCode = request.fetch().await?;
    text::say(&format!(
        "on the server, or where you are logged in to it, run: caged login approve {}",
        code.user_code
    ));
    let (poll, began) = (DevicePoll { device_code: code.device_code }, Instant::now());
    while began.elapsed().as_secs() < code.expires_in {
        tokio::time::sleep(Duration::from_secs(code.interval.max(1))).await;
        let answer = client.post(&["auth", "device", "token"]).json(&poll).any_response().await?;
        if answer.status().is_success() {
            return Ok(answer.json::<DeviceToken>().await?.access_token);
        }
        let status = answer.status();
        let refusal = answer.json::<DeviceError>().await.ok();
        match refusal.with_context(|| format!("the server answered {status}; try again"))? {
            refusal if matches!(&*refusal.error, "authorization_pending" | "slow_down") => {}
            refusal => bail!("the login failed: {}", refusal.error_description),
        }
    }
    bail!("nobody approved the login in time; run `caged login` again")
}

fn save(login: &ClientFile) -> Result<()> {
    let home = home::create()?;
    let write = || {
        // Only its owner can read a temporary file.
        let mut file = NamedTempFile::new_in(&home)?;
        text::write_json(&mut file, login)?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(home.join(LOGIN_FILE)).map(drop)?)
    };
    write().with_context(|| format!("cannot save the login in {}", home.display()))
}

pub fn logout() -> Result<()> {
    let path = home::path()?.join(LOGIN_FILE);
    match fs::remove_file(&path) {
        Ok(()) => text::say("logged out; the key itself works until `caged keys revoke`"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => text::say("you are not logged in"),
        Err(error) => bail!("cannot remove {}: {error}", path.display()),
    }
    Ok(())
}
