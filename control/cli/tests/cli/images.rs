//! `caged image` and `caged prune`.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::user::{User, fail, succeed, with_input};

/// The cache is the user's own, as these tests empty it.
fn caged(user: &User, args: &[&str]) -> Command {
    let mut command = user.caged(args);
    command.current_dir(user.0.path()).env("CAGED_CACHE", "cache");
    command
}

fn with_root() -> User {
    let user = User::new();
    fs::create_dir_all(user.0.path().join("root/etc")).unwrap();
    fs::write(user.0.path().join("root/etc/note"), vec![1; 1 << 20]).unwrap();
    user
}

#[test]
fn a_folder_and_a_piped_archive_are_imported_listed_and_pruned() {
    let user = with_root();
    let stdout = |args: &[&str]| succeed(&mut caged(&user, args));
    let digest = stdout(&["image", "import", "root", "--name", "folder"]);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all("other", user.0.path().join("root")).unwrap();
    let mut import = caged(&user, &["image", "import", "-", "--name", "piped"]);
    succeed(with_input(&mut import, archive.into_inner().unwrap()));
    assert!(stdout(&["image", "list", "--json"]).contains(digest.trim()));

    stdout(&["image", "rm", "folder"]);
    assert!(stdout(&["prune"]).starts_with("images removed: 1 "));
    let left = stdout(&["image", "list"]);
    assert!(left.contains("piped") && !left.contains("folder"), "{left}");
    assert!(user.0.path().join("cache").is_dir());
}

#[test]
fn a_folder_that_cannot_be_read_whole_makes_no_image() {
    let user = with_root();
    UnixListener::bind(user.0.path().join("root/etc/socket")).unwrap();
    let error = fail(&mut caged(&user, &["image", "import", "root", "--name", "half"]));
    assert!(error.contains("cannot read root") && error.contains("socket"), "{error}");
    assert_eq!(succeed(&mut caged(&user, &["image", "list", "--json"])), "[]\n");
}
