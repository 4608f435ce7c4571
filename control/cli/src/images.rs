//! `caged image` and `caged prune`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use caged_api::{Image, Prune, Pruned, PullImage};
use clap::{Args, Subcommand};
use futures_util::{StreamExt, stream};
use indicatif::HumanBytes;
use reqwest::Body;
use tokio::sync::oneshot;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::client::{Client, Unreachable, problem_code};
use crate::progress::ProgressLine;
use crate::text;

const CHUNK: usize = 256 << 10;
const DAY: u64 = 24 * 60 * 60;

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Fetch or build an image unless it is cached, and print its digest
    Pull {
        /// A template or an OCI reference
        name: String,
    },
    /// List the cached images
    #[command(visible_alias = "ls")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make an image from files, and print its digest
    Import {
        /// An OCI layout, a `docker save` archive or a root file system: a tar file, a folder or -
        path: PathBuf,
        /// What --template will call it
        #[arg(long)]
        name: String,
    },
    /// Remove images' names; `caged prune` frees their space
    Rm {
        /// As `caged image list` shows them
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(Args)]
pub struct PruneArgs {
    /// Remove every image that no sandbox uses, and not only those without a name
    #[arg(long, short)]
    all: bool,
    /// Also delete the sessions that ended this long ago or more, as in 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = age)]
    history: Option<Duration>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let days = text.strip_suffix('d').and_then(|days| days.parse::<u32>().ok());
    let days = days.map(|days| Duration::from_secs(u64::from(days) * DAY));
    // A bare number would be seconds, and delete nearly all that was meant to be kept.
    let has_unit = text.ends_with(char::is_alphabetic);
    let age = days.or_else(|| caged_notation::duration(text).ok().filter(|_| has_unit));
    age.ok_or("give an age with its unit, as in 30d or 12h")
}

pub async fn image(client: &Client, command: ImageCommand, out: &mut impl Write) -> Result<()> {
    let progress = ProgressLine::default();
    let image: Image = match command {
        ImageCommand::List { json } => return list(client, json, out).await,
        ImageCommand::Rm { names } => {
            for name in names {
                client.delete(&["images"]).query("name", name).send().await?;
            }
            return Ok(());
        }
        ImageCommand::Pull { name } => {
            client.post(&["images", "pull"]).json(&PullImage { name }).watch(&progress).await?
        }
        ImageCommand::Import { path, name } => import(client, path, &name, &progress).await?,
    };
    text::notify(&image.notices);
    Ok(text::write_line(out, &image.id)?)
}

async fn list(client: &Client, json: bool, out: &mut impl Write) -> Result<()> {
    let images: Vec<Image> = client.get(&["images"]).fetch().await?;
    if json {
        return Ok(text::write_json(out, &images)?);
    }
    let rows = images.into_iter().map(|image| {
        let digest = image.id.trim_start_matches("sha256:").chars().take(12).collect();
        let name = Some(image.name).filter(|name| !name.is_empty());
        let size = HumanBytes(image.size_bytes).to_string();
        [text::or_dash(name), digest, size, text::local_time(&image.created_at)]
    });
    let when_empty = "there are no images; `caged image pull minimal` makes the default one";
    Ok(text::write_list(out, ["IMAGE", "DIGEST", "SIZE", "CREATED"], rows, when_empty)?)
}

async fn import(
    client: &Client,
    path: PathBuf,
    name: &str,
    progress: &ProgressLine,
) -> Result<Image> {
    let unreadable = format!("cannot read {}", path.display());
    if path != Path::new("-") {
        path.metadata().context(unreadable.clone())?;
    }
    progress.step(&format!("sending {}", path.display()));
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
    let request = || client.post(&["images", "import"]).query("name", name);
    let imported = async {
        tokio::select! {
            biased;
            Ok(error) = failed => Err(error).context(unreadable),
            image = request().body(body).watch(progress) => image,
        }
    };
    match progress.during(imported).await {
        // A server that refuses us hangs up while we still send, and its reason is lost.
        Err(error) if error.is::<Unreachable>() => match request().send().await {
            Err(why) if matches!(problem_code(&why), Some("forbidden" | "unauthorized")) => {
                Err(why)
            }
            _ => Err(error),
        },
        imported => imported,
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

pub async fn prune(client: &Client, args: &PruneArgs, out: &mut impl Write) -> Result<()> {
    let what =
        Prune { all_images: args.all, history_before: args.history.map(|age| age.as_secs()) };
    let pruned: Pruned = client.post(&["prune"]).json(&what).fetch().await?;
    if args.json {
        return Ok(text::write_json(out, &pruned)?);
    }
    let Pruned { images, bytes, sessions } = pruned;
    Ok(writeln!(out, "images removed: {images} ({}); sessions: {sessions}", HumanBytes(bytes))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_needs_its_unit() {
        let seconds = ["30d", "12h", "30", "d"].map(|text| age(text).ok().map(|age| age.as_secs()));
        assert_eq!(seconds, [Some(30 * DAY), Some(DAY / 2), None, None]);
    }
}
