//! `caged image` and `caged prune`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use caged_api::{Image, Prune, Pruned, PullImage};
use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use crate::client::{Client, Request, upload};
use crate::progress::ProgressLine;
use crate::text;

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
    let step = format!("sending {}", path.display());
    let send = async |request: Request<'_>| {
        progress.step(&step);
        request.watch(progress).await
    };
    let request = || client.post(&["images", "import"]).query("name", name);
    progress.during(upload(path, request, send)).await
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
