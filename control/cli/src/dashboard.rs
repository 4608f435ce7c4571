//! `caged dashboard`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use caged_api::narration::duration;
use caged_api::{BrowserLink, Session};
use clap::Args;
use url::Url;

use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct DashboardArgs {
    /// Go to the replay of this session, or of a sandbox's newest
    session: Option<String>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

pub async fn dashboard(client: &Client, args: &DashboardArgs, out: &mut impl Write) -> Result<()> {
    let mut page = String::new();
    if let Some(which) = &args.session {
        let session: Session = client.get(&["sessions", which]).fetch().await?;
        page = format!("/sessions/{}", session.id);
    }
    let link: BrowserLink = client.post(&["auth", "browser", "link"]).fetch().await?;
    // In the fragment, the ticket reaches no log.
    let mut url = client.server().url_of(&[])?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    url.set_fragment(Some(&format!("/sign-in/{}{page}", link.ticket)));
    writeln!(out, "{url}")?;
    out.flush()?;

    let within = duration(Duration::from_secs(link.expires_in));
    text::say(&format!(
        "the link signs one browser in, within {}",
        within.trim_end_matches(" 0 s")
    ));
    if let (true, Some(host), Some(port)) =
        (client.server().is_loopback(), url.host(), url.port_or_known_default())
    {
        text::say(&format!(
            "for a browser on another machine, first run there: ssh -L {port}:{host}:{port} THIS_HOST"
        ));
    }
    // A program that reads our output gets the link in place of the browser.
    if !args.no_open && io::stdout().is_terminal() && open_privately(&url).is_err() {
        text::say("no browser could be started; open the link yourself");
    }
    Ok(())
}

/// Every user can read a browser's arguments, so it gets a private file that leads to the link.
fn open_privately(url: &Url) -> io::Result<()> {
    let mut page = tempfile::Builder::new().prefix("caged-").suffix(".html").tempfile()?;
    page.write_all(redirect(url).as_bytes())?;
    // The browser reads it after we have gone. It is worthless once the link is used.
    open::that_detached(page.into_temp_path().keep()?)
}

fn redirect(url: &Url) -> String {
    let url = url.as_str().replace('&', "&amp;").replace('"', "&quot;");
    format!(r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)
}
