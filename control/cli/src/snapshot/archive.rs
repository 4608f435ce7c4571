//! `caged snapshot download` and `import`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use caged_api::Snapshot;
use clap::Args;

use super::{find, print_new};
use crate::client::Client;
use crate::{download, text};

#[derive(Args)]
pub struct DownloadArgs {
    /// A snapshot's id or name
    snapshot: String,
    /// A file, a folder, or - for standard output [default: SNAPSHOT_ID.tar.gz]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long, short)]
    force: bool,
}

#[derive(Args)]
pub struct ImportArgs {
    /// A download, or any tar whose paths lead from the root, with or without gzip; or -
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// What to call it [default: the name that it had]
    #[arg(long)]
    name: Option<String>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn download(client: &Client, args: DownloadArgs, out: &mut impl Write) -> Result<()> {
    let Snapshot { id, has_memory, .. } = find(client, &args.snapshot).await?;
    let content = client.get(&["snapshots", &id, "download", "content"]);
    let place = (args.file.or(args.output), download::name_after(&id, "tar.gz"));
    download::save(content, place, args.force, out).await?;
    if has_memory {
        text::say("the archive has the snapshot's files; its memory stays on the server");
    }
    Ok(())
}

pub async fn import(client: &Client, args: ImportArgs, out: &mut impl Write) -> Result<()> {
    let ImportArgs { file, name, json } = args;
    ensure!(!file.is_dir(), "{} is a folder; give a tar archive", file.display());
    let request = || client.post(&["snapshots"]).query("name", &name);
    let made = crate::client::upload(file, request, async |request| request.fetch().await).await?;
    print_new(&made, json, out)
}
