//! Moves objects from one side to the other, as a pack.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

use crate::git::{Git, Limited, Oid};
use crate::tree::with_objects_in;
use crate::{Error, Side};

/// How far back to look for commits that both sides have. Past that, all history is sent.
const COMMITS_TO_COMPARE: usize = 5000;
const MAX_PACK: &str = "--max-input-size=2147483648";
/// A small pack can claim a huge object. This makes git fail instead of allocating it.
const MAX_ALLOCATION: &str = "512m";

/// Sends what `pack-objects --revs` finds for `revisions`, one to a line.
pub fn send(host: &Git<'_>, guest: &Git<'_>, revisions: String) -> Result<(), Error> {
    pack(host, revisions, guest, &[])
}

/// Sends a commit, without the history that the guest has.
pub fn send_commit(host: &Git<'_>, guest: &Git<'_>, tip: &Oid) -> Result<(), Error> {
    missing(host, guest, tip)?.map_or(Ok(()), |revisions| send(host, guest, revisions))
}

/// Brings in a commit from the guest. No object enters the repository before all are checked, and
/// no ref changes.
pub fn receive(guest: &Git<'_>, host: &Git<'_>, tip: &Oid) -> Result<(), Error> {
    let objects = host.git_path("objects")?;
    // Git's own housekeeping removes a stale folder with this prefix.
    let folder = TempDir::with_prefix_in("tmp_objdir-caged-", &objects);
    let folder = folder.map_err(Error::io(&objects))?;
    let packs = folder.path().join("pack");
    fs::create_dir(&packs).map_err(Error::io(&packs))?;
    let quarantine =
        with_objects_in(host, folder.path())?.with_env("GIT_ALLOC_LIMIT", MAX_ALLOCATION);
    receive_and_check(guest, &quarantine, tip).map_err(|error| match error {
        Error::Failed { side: Side::Host, message, .. } => Error::Refused(message),
        error => error,
    })?;
    admit(&packs, &Path::new(&objects).join("pack")).map_err(Error::io(&objects))
}

fn receive_and_check(guest: &Git<'_>, quarantine: &Git<'_>, tip: &Oid) -> Result<(), Error> {
    if let Some(revisions) = missing(guest, quarantine, tip)? {
        // `--strict` refuses malformed objects, `.git` and `..` in any spelling, and the
        // `.gitmodules` that are known to be attacks.
        pack(guest, revisions, quarantine, &["--strict", MAX_PACK])?;
    }
    if quarantine.resolve(tip)?.as_ref() != Some(tip) {
        return Err(Error::Refused(format!("{tip} is not a commit among them")));
    }
    quarantine.call(&["rev-list", "--objects", "--quiet", tip, "--not", "--all", "--"]).run()?;
    // A few trees that name each other many times can stand for billions of files.
    let listing = quarantine.call(&["ls-tree", "-r", "-t", tip]);
    listing.write_to(&mut Limited::new(io::sink()))
}

fn admit(from: &Path, to: &Path) -> io::Result<()> {
    let mut files = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
    // A pack's index makes it visible, so that comes last.
    files.sort_by_key(|file| file.path().extension().is_some_and(|kind| kind == "idx"));
    fs::create_dir_all(to)?;
    files.iter().try_for_each(|file| fs::rename(file.path(), to.join(file.file_name())))
}

fn pack(from: &Git<'_>, revisions: String, to: &Git<'_>, checks: &[&str]) -> Result<(), Error> {
    let pack = from.call(&["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout"]);
    let pack = pack.input(revisions);
    to.call(&[&["index-pack", "--stdin"], checks].concat()).read_from(|pipe| pack.write_to(pipe))
}

/// The revisions that name what `to` lacks of `tip`, or `None` if it has that.
fn missing(from: &Git<'_>, to: &Git<'_>, tip: &Oid) -> Result<Option<String>, Error> {
    let mut revisions = format!("{tip}\n");
    for shared in shared(from, to, tip)? {
        if shared == *tip {
            return Ok(None);
        }
        let _ = writeln!(revisions, "^{shared}");
    }
    Ok(Some(revisions))
}

/// The recent commits of `from`'s `revision` that `to` has too.
pub fn shared(from: &Git<'_>, to: &Git<'_>, revision: &str) -> Result<Vec<Oid>, Error> {
    let count = format!("--max-count={COMMITS_TO_COMPARE}");
    let recent = from.call(&["rev-list", &count, revision, "--"]).text()?;
    let mut question = String::new();
    for line in recent.lines().take(COMMITS_TO_COMPARE) {
        let _ = writeln!(question, "{}", from.oid(line)?);
    }
    // A partial clone would otherwise ask its remote for each one.
    let to = to.with_env("GIT_NO_LAZY_FETCH", "1");
    let ask = to.call(&["cat-file", "--batch-check=%(objectname) %(objecttype)"]);
    let answer = ask.input(question).text()?;
    // Anyone can name an object that all repositories have, such as the empty tree.
    let commit = |line: &str| Oid::parse(line.strip_suffix(" commit")?);
    Ok(answer.lines().take(COMMITS_TO_COMPARE).filter_map(commit).collect())
}
