//! `caged replay`: a session's events, one to a line.

use std::io::{self, Write};

use anyhow::Result;
use caged_api::narration::{Narrator, is_minor, quoted, verdict};
use caged_api::{Conversation, Event, Session};
use clap::Args;

use super::{Pages, conversation, sessions_named};
use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct ReplayArgs {
    /// A session, or a sandbox for all of its own
    #[arg(default_value = "last")]
    id: String,
    /// Also list IPv6 lookups, terminal output, kept contents, and git's changes to its own files
    #[arg(long)]
    all: bool,
    /// Show the prompt and the reply of the call with this number, in a sandbox's newest session
    #[arg(long, value_name = "N", conflicts_with = "all")]
    call: Option<u64>,
    /// Print every event as a line of JSON
    #[arg(long)]
    json: bool,
}

pub async fn replay(client: &Client, args: &ReplayArgs, out: &mut impl Write) -> Result<()> {
    if let Some(sequence) = args.call {
        let path = ["sessions", &args.id, "calls", &sequence.to_string()];
        let call: Conversation = client.get(&path).fetch().await?;
        return Ok(if args.json {
            text::write_json(out, &call)
        } else {
            conversation::write(out, &call)
        }?);
    }
    let sessions = sessions_named(client, &args.id).await?;
    for session in &sessions {
        if sessions.len() > 1 && !args.json {
            let began = text::local_time(&session.started_at);
            text::write_line(out, &format!("session {}, from {began}", session.id))?;
        }
        let mut listing =
            Listing { session, narrator: Narrator::default(), fold: !args.all, folded: None };
        let mut pages = Pages::new(client, &session.id);
        while let Some(events) = pages.next().await? {
            for event in events {
                if args.json { text::write_json(out, &event) } else { listing.write(out, event) }?;
            }
        }
        listing.unfold(out)?;
    }
    Ok(())
}

/// Lists only the events of a session that `is_wanted`.
#[cfg(feature = "host")]
pub async fn write_some(
    client: &Client,
    session: &Session,
    is_wanted: impl Fn(&Event) -> bool,
    out: &mut impl Write,
) -> Result<()> {
    let mut listing = Listing { session, narrator: Narrator::default(), fold: true, folded: None };
    let mut pages = Pages::new(client, &session.id);
    while let Some(events) = pages.next().await? {
        for event in events {
            if is_wanted(&event) {
                listing.write(out, event)?;
            } else {
                // So that later events can name its program.
                listing.narrator.describe(&event);
            }
        }
    }
    Ok(listing.unfold(out)?)
}

struct Listing<'a> {
    session: &'a Session,
    narrator: Narrator,
    fold: bool,
    /// A run of one command's changes in a `.git` folder: the first of them, the folder, the count.
    folded: Option<(Event, String, u64)>,
}

impl Listing<'_> {
    fn write(&mut self, out: &mut impl Write, event: Event) -> io::Result<()> {
        if self.fold && is_minor(&event) {
            return Ok(());
        }
        let git_folder = self.git_folder(&event).filter(|_| self.fold).map(str::to_owned);
        if let Some((first, folder, count)) = &mut self.folded
            && git_folder.as_ref() == Some(folder)
            && first.data["command"] == event.data["command"]
        {
            *count += 1;
            return Ok(());
        }
        self.unfold(out)?;
        if let Some(folder) = git_folder {
            self.folded = Some((event, folder, 1));
            return Ok(());
        }

        let (label, detail) = self.narrator.describe(&event);
        self.line(out, &event, label, &detail)?;
        let console = event.data["console"].as_str().filter(|_| event.source != "client");
        let mut console = console.unwrap_or_default().lines();
        console.try_for_each(|line| text::write_line(out, &format!("{:26}| {line}", "")))
    }

    fn unfold(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Some((first, folder, count)) = self.folded.take() else { return Ok(()) };
        let (folder, by) = (quoted(&folder), self.narrator.actor(&first.data));
        self.line(out, &first, "change", &format!("{folder}: {count} of git's own changes{by}"))
    }

    /// The `.git` folder that `git` changed a file in. A working hook is always worth its own line.
    fn git_folder<'a>(&self, event: &'a Event) -> Option<&'a str> {
        let data = &event.data;
        let is_change = data["operation"] != "read" && event.source != "client";
        let path = data["path"].as_str().filter(|_| is_change && verdict(event).is_none())?;
        let folder = &path[..path.find("/.git/")? + "/.git".len()];
        let is_ordinary = |path: &str| {
            let is_hook = path.contains("/hooks/") && !path.ends_with(".sample");
            path.starts_with(folder) && !is_hook
        };
        let by_git = self.narrator.program(&data["command"])? == "git";
        (by_git && is_ordinary(path) && data["to"].as_str().is_none_or(is_ordinary))
            .then_some(folder)
    }

    fn line(
        &self,
        out: &mut impl Write,
        event: &Event,
        label: &str,
        detail: &str,
    ) -> io::Result<()> {
        let offset = text::between(&self.session.started_at, &event.timestamp);
        let (sequence, offset) = (event.sequence, offset.unwrap_or_default().as_secs_f64());
        text::write_line(out, &format!("{sequence:>5} {offset:>8.3}s  {label:<8} {detail}"))
    }
}
