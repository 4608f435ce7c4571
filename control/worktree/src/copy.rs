//! Rebuilds the user's repository in the sandbox, without writing to it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use url::Url;

use crate::error::some_of;
use crate::git::{Git, Oid, records, text};
use crate::index::Nested;
use crate::snapshot::SENT;
use crate::tree::{scratch, utf8, with_objects_in};
use crate::{Error, transfer};

/// What to copy in place of the working files. The default is those.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revision<'a> {
    /// A branch, local or of `origin`.
    pub branch: Option<&'a str>,
    /// A commit. It wins over the branch.
    pub commit: Option<&'a str>,
}

/// What the sandbox gets checked out.
struct Checkout {
    /// The branch's short name, unless `HEAD` is detached.
    branch: Option<String>,
    head: Option<Oid>,
    staged: Oid,
    files: Oid,
}

/// Copies a repository and those inside it. `notices` gets what the copy lacks.
pub fn copy(
    host: &Git<'_>,
    guest: &Git<'_>,
    revision: Revision<'_>,
    notices: &mut Vec<String>,
) -> Result<(), Error> {
    let nested = host.nested()?;
    let scratch = scratch()?;
    let staging = staging(host, scratch.path())?;
    let is_committed = revision.branch.or(revision.commit).is_some();
    let checkout = match is_committed {
        true => committed(host, revision)?,
        false => working(&staging, &nested, notices)?,
    };

    init(host, guest)?;
    send_history(&staging, guest, &checkout, notices)?;
    configure(host, guest, checkout.branch.as_deref())?;
    if let Some(head) = &checkout.head {
        guest.set_ref(SENT, head)?;
    }
    if let Ok(rules) = fs::read(host.git_path("info/exclude")?) {
        guest.ignore(&rules)?;
    }
    guest.call(&["read-tree", "--reset", "-u", &checkout.files]).run()?;
    guest.call(&["read-tree", "--reset", &checkout.staged]).run()?;
    let lfs = host.call(&["ls-files", "-z", ":(attr:filter=lfs)"]).attempt()?;
    if lfs.is_some_and(|files| !files.is_empty()) {
        notices
            .push("files in Git LFS arrive as pointers; `git lfs pull` there fetches them".into());
    }

    for Nested { path, git, .. } in &nested {
        let pinned = format!("{}:{path}", checkout.files);
        let commit = match is_committed {
            true => host.call(&["rev-parse", "--quiet", "--verify", &pinned]).answer()?,
            false => None,
        };
        if commit.is_some() || !is_committed {
            let revision = Revision { branch: None, commit: commit.as_deref() };
            copy(git, &guest.below(path), revision, notices)?;
        }
    }
    if nested.iter().any(|nested| nested.is_submodule) {
        // It fails for one that `.gitmodules` does not name, which works all the same.
        guest.call(&["submodule", "--quiet", "init"]).attempt()?;
    }
    Ok(())
}

/// Git with a copy of the index, and with new objects kept apart.
fn staging<'a>(host: &Git<'a>, scratch: &Path) -> Result<Git<'a>, Error> {
    let (index, copy) = (host.git_path("index")?, scratch.join("index"));
    match copy_with_time(Path::new(&index), &copy) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        copied => copied.map_err(Error::io(index))?,
    }
    Ok(with_objects_in(host, scratch)?.with_env("GIT_INDEX_FILE", utf8(&copy)?))
}

/// Git judges by the index's own time which files it must read again.
fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    let (modified, mut copy) = (fs::metadata(from)?.modified()?, File::create(to)?);
    io::copy(&mut File::open(from)?, &mut copy)?;
    copy.set_modified(modified)
}

fn working(
    staging: &Git<'_>,
    nested: &[Nested<'_>],
    notices: &mut Vec<String>,
) -> Result<Checkout, Error> {
    let branch = staging.call(&["symbolic-ref", "--quiet", "HEAD"]).answer()?;
    let branch = branch.and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned()));
    let staged = staging.call(&["write-tree"]).attempt()?.and_then(|tree| Oid::parse(&tree));
    let files = staging.stage_all(nested)?;
    let staged = staged.unwrap_or_else(|| {
        notices.push("files with conflicts were copied as they are, without the merge".into());
        files.clone()
    });
    let hidden = hidden_edits(staging)?;
    if !hidden.is_empty() {
        notices.push(format!(
            "edits to assume-unchanged or skip-worktree files were not copied; `caged cp` copies \
             them: {}",
            some_of(&hidden)
        ));
    }
    Ok(Checkout { branch, head: staging.resolve("HEAD")?, staged, files })
}

/// The edited files that git was told to overlook, which is often to keep a secret at home.
/// All other edits must have been staged.
fn hidden_edits(staging: &Git<'_>) -> Result<Vec<String>, Error> {
    let listing = staging.call(&["ls-files", "-z", "-v"]).bytes()?;
    let is_there = |path: &&[u8]| Path::new(&staging.folder).join(text(path)).is_file();
    let marked = records(&listing).filter(|entry| !entry.starts_with(b"H"));
    let marked: Vec<_> = marked.filter_map(|entry| entry.get(2..)).filter(is_there).collect();
    if marked.is_empty() {
        return Ok(Vec::new());
    }
    for unmark in ["--no-assume-unchanged", "--no-skip-worktree"] {
        staging.call(&["update-index", unmark, "-z", "--stdin"]).input(marked.join(&0)).run()?;
    }
    let diff = ["diff", "-z", "--name-only", "--no-renames", "--ignore-submodules"];
    Ok(records(&staging.call(&diff).bytes()?).map(text).collect())
}

fn committed(host: &Git<'_>, revision: Revision<'_>) -> Result<Checkout, Error> {
    let name = revision.commit.or(revision.branch).unwrap_or_default();
    let head = match revision.commit {
        Some(commit) if commit.starts_with('-') => None,
        Some(commit) => host.resolve(commit)?,
        None => host
            .resolve(&format!("refs/heads/{name}"))?
            .or(host.resolve(&format!("refs/remotes/origin/{name}"))?),
    };
    let head = head.ok_or_else(|| Error::UnknownRevision(name.into()))?;
    let files = host.tree_of(&head)?;
    let branch = revision.commit.is_none().then(|| name.to_owned());
    Ok(Checkout { branch, head: Some(head), staged: files.clone(), files })
}

fn init(host: &Git<'_>, guest: &Git<'_>) -> Result<(), Error> {
    let mut args = vec!["init", "--quiet"];
    if host.call(&["rev-parse", "--show-object-format"]).text()? == "sha256" {
        args.push("--object-format=sha256");
    }
    guest.program(&["mkdir", "-p", &guest.folder]).run()?;
    guest.call(&args).run()
}

/// Sends the checked-out history with its tags, and what the remotes had when last fetched. The
/// user's other branches and stashes stay at home.
fn send_history(
    host: &Git<'_>,
    guest: &Git<'_>,
    checkout: &Checkout,
    notices: &mut Vec<String>,
) -> Result<(), Error> {
    let list = |filter: &[&str]| {
        let format = "--format=%(if)%(symref)%(then)%(else)%(objectname) %(refname)%(end)";
        host.call(&[&["for-each-ref", format], filter].concat()).text()
    };
    let promisors =
        ["config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"];
    let (refs, shallow) = match &checkout.head {
        // Each old file would be downloaded on its own.
        Some(head) if host.call(&promisors).answer()?.is_some() => {
            notices.push("this is a partial clone, so only its latest commit was copied".into());
            (String::new(), format!("{head}\n"))
        }
        Some(head) => {
            let refs = [list(&["refs/remotes"])?, list(&["--merged", head, "refs/tags"])?];
            (refs.join("\n"), fs::read_to_string(host.git_path("shallow")?).unwrap_or_default())
        }
        None => (String::new(), String::new()),
    };
    let refs: Vec<_> = refs.lines().filter_map(|line| line.split_once(' ')).collect();

    let cuts = shallow.lines().map(|commit| format!("--shallow {commit}\n"));
    let tips = checkout.head.iter().chain([&checkout.staged, &checkout.files]).map(|oid| &**oid);
    let tips = tips.chain(refs.iter().map(|(oid, _)| *oid)).map(|oid| format!("{oid}\n"));
    transfer::send(host, guest, cuts.chain(tips).collect())?;
    if !shallow.is_empty() {
        guest.program(&["tee", &guest.git_path("shallow")?]).input(shallow).run()?;
    }

    let updates = refs.iter().map(|(oid, name)| format!("update {name}\0{oid}\0\0"));
    guest.call(&["update-ref", "-z", "--stdin"]).input(updates.collect::<String>()).run()?;
    if let Some(branch) = &checkout.branch {
        guest.call(&["symbolic-ref", "HEAD", &format!("refs/heads/{branch}")]).run()?;
    }
    match (&checkout.head, &checkout.branch) {
        (Some(head), Some(_)) => guest.set_ref("HEAD", head),
        (Some(head), None) => guest.call(&["update-ref", "--no-deref", "HEAD", head]).run(),
        (None, _) => Ok(()),
    }
}

/// Passes on the user's name and email, the remotes and the branch's upstream. Other settings may
/// hold credentials, or name programs that the sandbox lacks.
fn configure(host: &Git<'_>, guest: &Git<'_>, branch: Option<&str>) -> Result<(), Error> {
    copy_identity(host, guest)?;
    let set = |key: &str, value: &str| guest.call(&["config", "--", key, value]).run();
    let get = |key: &str| host.call(&["config", "--get", key]).answer();
    let urls = host.call(&["config", "-z", "--get-regexp", r"^remote\..*\.url$"]).answer()?;
    let mut remotes = Vec::new();
    for entry in records(urls.unwrap_or_default().as_bytes()).map(text) {
        if let Some((key, url)) = entry.split_once('\n')
            && let Some(name) = key.strip_prefix("remote.").and_then(|key| key.strip_suffix(".url"))
            && let Some(url) = without_credentials(url)
            && !remotes.contains(&name.to_owned())
        {
            set(key, &url)?;
            set(&format!("remote.{name}.fetch"), &format!("+refs/heads/*:refs/remotes/{name}/*"))?;
            remotes.push(name.to_owned());
        }
    }
    if let Some(branch) = branch
        && let keys = ["remote", "merge"].map(|key| format!("branch.{branch}.{key}"))
        && let (Some(remote), Some(merge)) = (get(&keys[0])?, get(&keys[1])?)
        && remotes.contains(&remote)
    {
        set(&keys[0], &remote)?;
        set(&keys[1], &merge)?;
    }
    Ok(())
}

pub fn copy_identity(host: &Git<'_>, guest: &Git<'_>) -> Result<(), Error> {
    for key in ["user.name", "user.email"] {
        if let Some(value) = host.call(&["config", "--get", key]).answer()? {
            guest.call(&["config", "--", key, &value]).run()?;
        }
    }
    Ok(())
}

/// A remote's address without any secret, or `None` if it would mean nothing in a sandbox.
fn without_credentials(address: &str) -> Option<String> {
    if !address.contains("://") {
        // As in `git@host:path`, a form that has no place for a password.
        let (host, path) = address.split_once(':')?;
        let is_ssh = host.len() > 1 && !host.contains('/') && !path.contains(['@', ':']);
        return is_ssh.then(|| address.to_owned());
    }
    let mut url = Url::parse(address).ok()?;
    match url.scheme() {
        "ssh" => {}
        // A token often stands in the user's place.
        "http" | "https" | "git" => url.set_username("").ok()?,
        _ => return None,
    }
    url.set_password(None).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    Some(url.into())
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn no_form_of_address_keeps_a_secret() {
        let cases = [
            ("https://me:secret@a.test/x.git", Some("https://a.test/x.git")),
            ("https://secret@a.test/x?token=secret", Some("https://a.test/x")),
            ("ssh://git:secret@a.test:22/x", Some("ssh://git@a.test:22/x")),
            ("git@a.test:me/x.git", Some("git@a.test:me/x.git")),
            ("me:secret@a.test:x", None),
            ("ext::ssh -i secret a.test", None),
            ("helper::https://secret@a.test/x", None),
            ("/home/me/x", None),
            (r"C:\x", None),
        ];
        for (address, expected) in cases {
            assert_eq!(without_credentials(address).as_deref(), expected, "{address}");
        }
    }
}
