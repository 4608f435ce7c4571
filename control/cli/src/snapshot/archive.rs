//! `caged snapshot download` and `import`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use caged_api::Snapshot;
use clap::Args;
use tempfile::NamedTempFile;

use super::{find, print_new};
use crate::client::Client;
use crate::console::Signals;
use crate::text;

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
    // The id is the server's text, and must not choose a folder.
    let usual = format!("{}.tar.gz", id.replace(|char: char| !char.is_alphanumeric(), "_"));
    let content = client.get(&["snapshots", &id, "download", "content"]);
    let path = match args.file.or(args.output) {
        Some(path) if path.is_dir() => path.join(usual),
        path => path.unwrap_or(usual.into()),
    };
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "an archive is not for a terminal; redirect it");
        content.save(out).await?;
    } else if path.metadata().is_ok_and(|found| !found.is_file()) {
        // A pipe or a device is written to, and never replaced.
        let stream = File::options().write(true).open(&path);
        content.save(&mut stream.with_context(|| unwritable(&path))?).await?;
    } else {
        write_whole(&path, args.force, async |file| content.save(file).await).await?;
        text::write_line(out, &path.to_string_lossy())?;
    }
    if has_memory {
        text::say("the archive has the snapshot's files; its memory stays on the server");
    }
    Ok(())
}

/// The file appears whole or not at all, and only its owner can read it.
pub async fn write_whole(
    path: &Path,
    may_replace: bool,
    fill: impl AsyncFnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let exists = || format!("{} exists; name another file, or add --force", path.display());
    ensure!(may_replace || path.symlink_metadata().is_err(), exists());
    let mut signals = Signals::new().context("cannot handle signals")?;
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut aside =
        NamedTempFile::with_prefix_in(".caged-", folder).with_context(|| unwritable(path))?;
    let interruption = tokio::select! {
        signal = signals.fatal() => Some(signal?),
        filled = fill(aside.as_file_mut()) => filled.with_context(|| unwritable(path)).map(|()| None)?,
    };
    if let Some(signal) = interruption {
        drop(aside);
        signal.die();
        bail!("the download was interrupted");
    }
    aside.as_file().sync_all().with_context(|| unwritable(path))?;
    match if may_replace { aside.persist(path) } else { aside.persist_noclobber(path) } {
        Err(refused) if refused.error.kind() == io::ErrorKind::AlreadyExists => bail!(exists()),
        placed => placed.map(drop).map_err(io::Error::from).with_context(|| unwritable(path)),
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub async fn import(client: &Client, args: ImportArgs, out: &mut impl Write) -> Result<()> {
    let ImportArgs { file, name, json } = args;
    ensure!(!file.is_dir(), "{} is a folder; give a tar archive", file.display());
    let request = || client.post(&["snapshots"]).query("name", &name);
    let made = crate::client::upload(file, request, async |request| request.fetch().await).await?;
    print_new(&made, json, out)
}
