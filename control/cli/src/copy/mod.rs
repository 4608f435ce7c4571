//! `caged cp`: files and folders, through the guest's `tar`.

mod unpack;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use caged_api::{ProcessStart, Word};
use clap::Args;

use crate::client::Client;
use crate::sandbox::last_snapshot;
use crate::text;

/// Sends a folder's contents, or one file. A link that is named itself is followed.
const PACK: &str = r#"if [ -d "$1" ]; then exec tar -cf - -C "$1" .; fi
[ -e "$1" ] || { echo "$1 does not exist" >&2; exit 1; }
exec tar -chf - -C "${1%/*}/" "./${1##*/}""#;

/// Keeps modes, and leaves the files to the user who unpacks them.
const UNPACK: &str = r#"mkdir -p "$1" && exec tar -xpof - -C "$1""#;

const IS_FOLDER: &str = r#"[ ! -d "$1" ] || echo yes"#;

#[derive(Args)]
pub struct CopyArgs {
    /// A path here, or ID:PATH in a sandbox. FOLDER/. means the folder's contents
    source: OsString,
    /// The same. If it is a folder or ends in /, the source goes into it
    target: OsString,
    /// Who reads or writes in the sandbox [default: the image's user]
    #[arg(long, short)]
    user: Option<String>,
}

/// One end of a copy.
#[derive(Debug, PartialEq)]
enum Place {
    Here(PathBuf),
    Sandbox { id: String, path: String },
}

impl Place {
    fn new(text: OsString) -> Self {
        let is_id = |id: &str| {
            let is_drive = cfg!(windows) && id.len() == 1;
            !id.is_empty() && !id.contains(path::is_separator) && !is_drive
        };
        match text.to_str().and_then(|text| text.split_once(':')) {
            Some((id, path)) if is_id(id) => {
                // No relative path can then be taken for an option.
                let path = if path.starts_with('/') { path.into() } else { format!("./{path}") };
                Self::Sandbox { id: id.into(), path }
            }
            _ => Self::Here(text.into()),
        }
    }
}

/// A path in a sandbox, and who uses it.
struct Remote {
    client: Client,
    sandbox: String,
    path: String,
    user: Option<String>,
}

pub async fn copy(args: CopyArgs) -> Result<()> {
    let remote = |client: &Client, id: &str, path| Remote {
        client: client.clone(),
        sandbox: id.into(),
        path,
        user: args.user.clone(),
    };
    match (Place::new(args.source), Place::new(args.target)) {
        (Place::Here(source), Place::Sandbox { id, path }) => {
            let client = Client::connect().await?;
            remote(&client, &client.sandbox(&id).await?.id, path).upload(source).await
        }
        (Place::Sandbox { id, path }, Place::Here(target)) => {
            let client = Client::connect().await?;
            let download = async |id: &str| remote(&client, id, path).download(target).await;
            last_snapshot::with_files(&client, &client.sandbox(&id).await?, download).await
        }
        _ => {
            bail!("one path must be in a sandbox and one here, as in `caged cp notes.txt ID:/tmp`")
        }
    }
}

impl Remote {
    async fn upload(&self, source: PathBuf) -> Result<()> {
        let unreadable = format!("cannot read {}", source.display());
        let is_folder = source.metadata().context(unreadable.clone())?.is_dir();
        let (folder, name) = match self.path.rsplit_once('/') {
            Some((folder, name)) if last_name(name).is_some() && !self.is_folder().await? => {
                (format!("{folder}/"), OsString::from(name))
            }
            _ => {
                let has_name = last_name(&source.to_string_lossy()).is_some();
                let name = source.file_name().filter(|_| has_name).unwrap_or_default();
                (self.path.clone(), name.to_owned())
            }
        };
        let pack = move |to: &mut dyn Write| {
            let mut archive = archive(to);
            if is_folder {
                archive.append_dir_all(name, source)?;
            } else {
                archive.append_path_with_name(source.canonicalize()?, name)?;
            }
            archive.finish()
        };
        let feed = move |to: &mut dyn Write| pack(to).context(unreadable);
        self.client.pipe(&self.sandbox, self.script(UNPACK, &folder), feed, |_| Ok(())).await
    }

    async fn download(&self, mut target: PathBuf) -> Result<()> {
        let names_folder = last_name(&target.to_string_lossy()).is_none()
            || target.to_string_lossy().ends_with(path::is_separator);
        // An earlier copy may have planted a link here. One to a file is replaced.
        ensure!(
            names_folder || !(target.is_symlink() && target.is_dir()),
            "{} is a link to a folder; to copy through it, end it with /",
            target.display()
        );
        ensure!(
            target.is_dir() || target.parent() != Some(Path::new("/dev")),
            "a copy would replace {}; use `caged exec ID -- cat PATH`",
            target.display()
        );
        if let Some(name) = last_name(&self.path).filter(|_| target.is_dir() || names_folder) {
            target.push(name);
        } else if names_folder && let Ok(real) = target.canonicalize() {
            target = real;
        }
        ensure!(target != Path::new(""), "the target is empty; for this folder, write .");
        let unpack = move |from: &mut dyn io::Read| unpack::unpack(from, &target);
        let start = self.script(PACK, &self.path);
        let skipped = self.client.pipe(&self.sandbox, start, |_| Ok(()), unpack).await?;
        if skipped > 0 {
            text::say(&format!("left out {skipped} devices, pipes or other special files"));
        }
        Ok(())
    }

    async fn is_folder(&self) -> Result<bool> {
        let answer = |from: &mut dyn io::Read| Ok(from.read(&mut [0])? > 0);
        self.client
            .pipe(&self.sandbox, self.script(IS_FOLDER, &self.path), |_| Ok(()), answer)
            .await
    }

    fn script(&self, script: &str, path: &str) -> ProcessStart {
        let argv = ["sh", "-c", script, "caged-cp", path].map(|word| Word::Text(word.into()));
        ProcessStart {
            argv: argv.into(),
            user: self.user.clone(),
            transfer: true,
            ..ProcessStart::default()
        }
    }
}

/// The name that a path keeps in a folder. One that ends in a dot has none, and its contents go.
fn last_name(path: &str) -> Option<&str> {
    let name = path.trim_end_matches(path::is_separator).rsplit(path::is_separator).next();
    name.filter(|name| !matches!(*name, "" | "." | ".."))
}

/// An archive that keeps links as links, and that every `tar` can read.
pub fn archive<W: Write>(to: W) -> tar::Builder<W> {
    let mut archive = tar::Builder::new(to);
    archive.follow_symlinks(false);
    archive.sparse(false);
    archive
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_colon_after_a_slash_is_part_of_a_path() {
        let sandbox = |path: &str| Place::Sandbox { id: "box".into(), path: path.into() };
        let places = ["box:/a:b", "box:-a", "box:", "./box:a"].map(|text| Place::new(text.into()));
        let here = Place::Here("./box:a".into());
        assert_eq!(places, [sandbox("/a:b"), sandbox("./-a"), sandbox("./"), here]);
    }
}
