//! `caged sessions`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use caged_api::narration::{dollars, duration, trust};
use caged_api::{Session, SessionPage};
use clap::Args;

use super::{PAGE, sessions_of};
use crate::client::Client;
use crate::text;

#[derive(Args)]
pub struct SessionsArgs {
    /// Only this sandbox's
    id: Option<String>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn sessions(client: &Client, args: &SessionsArgs, out: &mut impl Write) -> Result<()> {
    let mut sessions = match &args.id {
        Some(sandbox) => sessions_of(client, sandbox).await?.into_iter().rev().collect(),
        None => newest(client, args.limit).await?,
    };
    sessions.truncate(args.limit as usize);
    if args.json {
        return Ok(text::write_json(out, &sessions)?);
    }
    let header = [
        "SESSION",
        "SANDBOX",
        "NAME",
        "ISOLATION",
        "STATUS",
        "STARTED",
        "TOOK",
        "EVENTS",
        "COST",
        "TRUST",
    ];
    let when_empty = "there are no sessions; start one with `caged run -- bash`";
    Ok(text::write_list(out, header, sessions.into_iter().map(row), when_empty)?)
}

async fn newest(client: &Client, count: u32) -> Result<Vec<Session>> {
    let mut sessions = Vec::new();
    for number in 1..=count.div_ceil(PAGE) {
        let request = client.get(&["sessions"]).query("per_page", count.min(PAGE));
        let page: SessionPage = request.query("page", number).fetch().await?;
        sessions.extend(page.data);
        if u64::from(number) >= page.pagination.total_pages {
            break;
        }
    }
    Ok(sessions)
}

fn row(session: Session) -> [String; 10] {
    [
        session.id,
        session.sandbox_id,
        text::or_dash(session.name),
        session.isolation,
        session.status,
        text::local_time(&session.started_at),
        text::or_dash(session.duration_ms.map(Duration::from_millis).map(duration)),
        session.event_count.to_string(),
        dollars(session.totals.total_cost, 4)
            + if session.unmetered_hosts.is_empty() { "" } else { " + unmetered" },
        trust(session.trust_score, session.trust_lowest),
    ]
}
