//! Puts what the server sends into a file.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::client::Request;
use crate::console::Signals;
use crate::text;

/// A file's name, after an id. That is the server's text, and must not choose a folder.
pub fn name_after(id: &str, extension: &str) -> PathBuf {
    format!("{}.{extension}", id.replace(|char: char| !char.is_alphanumeric(), "_")).into()
}

/// `path` is a file, whose name is then printed, or a folder for one of the `usual` name, or `-`.
pub async fn save(
    content: Request<'_>,
    (path, usual): (Option<PathBuf>, PathBuf),
    may_replace: bool,
    out: &mut impl Write,
) -> Result<()> {
    let path = match path {
        Some(path) if path.is_dir() => path.join(usual),
        path => path.unwrap_or(usual),
    };
    if path == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "this is not for a terminal; redirect it");
        content.save(out).await
    } else if path.metadata().is_ok_and(|found| !found.is_file()) {
        // A pipe or a device is written to, and never replaced.
        let mut stream =
            File::options().write(true).open(&path).with_context(|| unwritable(&path))?;
        ensure!(!stream.is_terminal(), "this is not for a terminal; name a file");
        content.save(&mut stream).await
    } else {
        write_whole(&path, may_replace, async |file| content.save(file).await).await?;
        Ok(text::write_line(out, &path.to_string_lossy())?)
    }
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
