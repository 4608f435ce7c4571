//! Sends an archive of any size as a request's body.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use reqwest::Body;
use tokio::sync::oneshot;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::request::{Request, Unreachable, problem_code};

const CHUNK: usize = 256 << 10;

/// `path` is a file, a folder to archive, or `-`. `send` gets the `request` with that as its body.
pub async fn upload<'a, T>(
    path: PathBuf,
    request: impl Fn() -> Request<'a>,
    send: impl AsyncFnOnce(Request<'a>) -> Result<T>,
) -> Result<T> {
    let unreadable = format!("cannot read {}", path.display());
    if path != Path::new("-") {
        path.metadata().context(unreadable.clone())?;
    }
    let (ours, theirs) = tokio::io::duplex(CHUNK);
    let (fail, failed) = oneshot::channel();
    let mut archive = BufWriter::with_capacity(CHUNK, SyncIoBridge::new(ours));
    let writer = tokio::task::spawn_blocking(move || {
        match write_archive(&path, &mut archive).and_then(|()| archive.flush()) {
            // The server has stopped reading, and says why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
            written => written.map_err(|error| fail.send(error)).is_err(),
        }
    });
    // Half of an archive can look whole, so its request must not end as a whole one does.
    let ending = stream::once(writer).filter_map(async |has_failed| {
        has_failed.unwrap_or(true).then(|| Err(io::ErrorKind::UnexpectedEof.into()))
    });
    let body = Body::wrap_stream(ReaderStream::with_capacity(theirs, CHUNK).chain(ending));
    let sent = tokio::select! {
        biased;
        Ok(error) = failed => Err(error).context(unreadable),
        answer = send(request().body(body)) => answer,
    };
    match sent {
        // A server that refuses us hangs up while we still send, and its reason is lost.
        Err(error) if error.is::<Unreachable>() => match request().send().await {
            Err(why) if matches!(problem_code(&why), Some("forbidden" | "unauthorized")) => {
                Err(why)
            }
            _ => Err(error),
        },
        sent => sent,
    }
}

fn write_archive(path: &Path, to: &mut impl Write) -> io::Result<()> {
    if path == Path::new("-") {
        return io::copy(&mut io::stdin(), to).map(drop);
    }
    if !path.is_dir() {
        return io::copy(&mut File::open(path)?, to).map(drop);
    }
    let mut archive = crate::copy::archive(to);
    archive.append_dir_all(".", path)?;
    archive.finish()
}
