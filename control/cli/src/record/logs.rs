//! `caged logs`: a sandbox's latest events, and those that follow.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use caged_api::narration::{Narrator, is_minor};
use caged_api::{Event, Problem, Session};
use clap::Args;
use serde::Serialize;

use super::{PAGE, Pages, sessions_of};
use crate::args::Target;
use crate::client::Client;
use crate::text;

const RETRY_EVERY: Duration = Duration::from_millis(500);
const RETRY_FOR: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct LogsArgs {
    #[command(flatten)]
    sandbox: Target,
    /// Go on until the sandbox is destroyed
    #[arg(long, short)]
    follow: bool,
    /// How many past events to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    tail: usize,
    /// Print each event as a line of JSON, with its words in `message`
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    #[serde(flatten)]
    event: Event,
    message: String,
}

/// Puts a sandbox's events in words, and knows how far it has come.
#[derive(Default)]
struct Log {
    session: Option<String>,
    sequence: u64,
    narrator: Narrator,
}

pub async fn logs(client: &Client, args: &LogsArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = client.sandbox(&args.sandbox.name(client).await?).await?.id;
    let (mut log, entries) = tail(client, &sessions_of(client, &sandbox).await?, args.tail).await?;
    entries.iter().try_for_each(|entry| entry.write(out, args.json))?;
    if !args.follow {
        return Ok(());
    }
    out.flush()?;
    let mut show = |entry: Entry| entry.write(out, args.json).and_then(|()| out.flush());
    let (mut client, mut lost_at) = (client.clone(), None);
    loop {
        let Err(error) = log.follow(&client, &sandbox, &mut lost_at, &mut show).await else {
            return Ok(());
        };
        let is_refusal = error.downcast_ref::<Problem>().is_some_and(|error| error.status < 500);
        let has_lasted = lost_at.is_some_and(|time| time.elapsed() > RETRY_FOR);
        if is_refusal || has_lasted || error.is::<io::Error>() {
            return Err(error);
        }
        lost_at.get_or_insert_with(|| {
            text::say(&format!("{error:#}; trying again"));
            Instant::now()
        });
        tokio::time::sleep(RETRY_EVERY).await;
        // A local server comes back on another port. One that was stopped is not ours to start.
        if client.server().is_local() {
            client = crate::client::server::running_locally().await?.unwrap_or(client);
        }
    }
}

/// The last `count` entries. It reads further back, so that their commands can be named.
async fn tail(
    client: &Client,
    sessions: &[Session],
    count: usize,
) -> Result<(Log, VecDeque<Entry>)> {
    let total: u64 = sessions.iter().map(|session| session.event_count).sum();
    let mut reach = (count as u64).saturating_add(PAGE.into());
    loop {
        let (mut log, mut entries) = (Log::default(), VecDeque::new());
        let mut skip = total.saturating_sub(reach);
        for session in sessions {
            let skipped = skip.min(session.event_count);
            skip -= skipped;
            if skip > 0 {
                continue;
            }
            let mut pages = Pages::new(client, &session.id).after(skipped);
            while let Some(events) = pages.next().await? {
                entries.extend(events.into_iter().filter_map(|event| log.read(event)));
                entries.drain(..entries.len().saturating_sub(count));
            }
        }
        if entries.len() == count || reach >= total {
            return Ok((log, entries));
        }
        // Most of them were minor.
        reach = reach.saturating_mul(8);
    }
}

impl Log {
    fn read(&mut self, event: Event) -> Option<Entry> {
        if self.session.as_ref() != Some(&event.session_id) {
            *self = Self { session: Some(event.session_id.clone()), ..Self::default() };
        }
        self.sequence = event.sequence;
        if is_minor(&event) {
            return None;
        }
        let (label, detail) = self.narrator.describe(&event);
        Some(Entry { message: format!("{label:<8} {detail}"), event })
    }

    /// Shows what follows the last event that was read, until the sandbox is destroyed.
    async fn follow(
        &mut self,
        client: &Client,
        sandbox: &str,
        lost_at: &mut Option<Instant>,
        show: &mut impl FnMut(Entry) -> io::Result<()>,
    ) -> Result<()> {
        let request = client.get(&["sandboxes", sandbox, "events"]).query("session", &self.session);
        let mut events = request.query("after_seq", self.sequence).events().await?;
        *lost_at = None;
        while let Some(event) = events.next().await? {
            self.read(event).map(&mut *show).transpose()?;
        }
        Ok(())
    }
}

impl Entry {
    fn write(&self, out: &mut impl Write, as_json: bool) -> io::Result<()> {
        if as_json {
            return text::write_json(out, self);
        }
        let time = text::local_time(&self.event.timestamp);
        text::write_line(out, &format!("{time}  {}", self.message))
    }
}
