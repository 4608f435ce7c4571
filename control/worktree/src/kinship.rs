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
    let remotes = host.call(&["config", "-z", "--get-regexp", r"^remote\..*\.url$"]).answer()?;
    let remotes = remotes.unwrap_or_default();
    let mut places =
        records(remotes.as_bytes()).map(|entry| place(text(entry).split_once('\n')?.1));
    if address.and_then(place).is_some_and(|cloned| places.any(|at| at.as_ref() == Some(&cloned))) {
        return Ok(true);
    }
    Ok(!transfer::shared(guest, host, "--all")?.is_empty())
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
