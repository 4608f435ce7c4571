//! `caged export`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

use super::sessions_named;
use crate::client::Client;
use crate::{download, text};

const FORMATS: [&str; 3] = ["html", "cast", "jsonl"];

#[derive(Args)]
pub struct ExportArgs {
    /// A session, or a sandbox for its newest one
    #[arg(default_value = "last")]
    id: String,
    /// A page that replays it offline, an asciinema cast, or lines that `caged verify` checks
    /// [default: FILE's extension, else html]
    #[arg(long, value_parser = FORMATS)]
    format: Option<String>,
    /// A file, a folder or - [default: standard output if it is redirected, else SESSION.FORMAT]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long, short)]
    force: bool,
}

pub async fn export(client: &Client, args: ExportArgs, out: &mut impl Write) -> Result<()> {
    let extension = args.output.as_ref().and_then(|path| path.extension());
    let implied =
        FORMATS.into_iter().find(|&name| extension.is_some_and(|it| it.eq_ignore_ascii_case(name)));
    let is_folder = args.output.as_ref().is_some_and(|path| path.is_dir());
    let format = args.format.as_deref().or(implied);
    let format = format.or((extension.is_none() || is_folder).then_some("html"));
    let format =
        format.context("the file's extension is not html, cast or jsonl; give --format")?;
    let sessions = sessions_named(client, &args.id).await?;
    let session = sessions.last().context("the sandbox has no session")?;

    let content = client.get(&["sessions", &session.id, "export"]).query("format", format);
    let path = args.output.or_else(|| (!io::stdout().is_terminal()).then(|| "-".into()));
    download::save(content, (path, download::name_after(&session.id, format)), args.force, out)
        .await?;
    if sessions.len() > 1 {
        let (count, sandbox) = (sessions.len(), &session.sandbox_id);
        text::say(&format!(
            "that is the newest of {count} sessions; see `caged sessions {sandbox}`"
        ));
    }
    Ok(())
}
