//! Whether a sandbox that cloned by itself holds the same project as a repository of the user's.

use url::Url;

use crate::git::{Git, records, text};
use crate::{Error, transfer};

/// Whether the host has a remote at `address`, or one of the guest's commits, or no commit at all.
/// The guest is told nothing of the host.
pub fn are_related(host: &Git<'_>, guest: &Git<'_>, address: Option<&str>) -> Result<bool, Error> {
    if host.call(&["rev-list", "--max-count=1", "--all"]).text()?.is_empty() {
        return Ok(true);
    }
    let places = remotes(host)?;
    if address.and_then(place).is_some_and(|cloned| places.contains(&cloned)) {
        return Ok(true);
    }
    Ok(!transfer::shared(guest, host, "--all")?.is_empty())
}

/// The [`place`] of each of a repository's remotes.
pub fn remotes(git: &Git<'_>) -> Result<Vec<String>, Error> {
    let entries = git.call(&["config", "-z", "--get-regexp", r"^remote\..*\.url$"]).answer()?;
    let entries = entries.unwrap_or_default();
    Ok(records(entries.as_bytes()).filter_map(|it| place(text(it).split_once('\n')?.1)).collect())
}

/// The host and the path, which are the same over HTTPS and over SSH.
fn place(address: &str) -> Option<String> {
    let url = match address.contains("://") {
        true => Url::parse(address),
        false => Url::parse(&format!("ssh://{}", address.replacen(':', "/", 1))),
    };
    let url = url.ok()?;
    let path = url.path().trim_matches('/').trim_end_matches(".git");
    Some(format!("{}/{path}", url.host_str()?).to_lowercase())
}
