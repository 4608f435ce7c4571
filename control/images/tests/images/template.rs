use std::fs;
use std::process::Command;

use caged_images::Error;

use crate::fixture::{Fixture, eventually, is_running};

/// Stands in for mmdebstrap: adds its id to the file `runs`, writes a root, then runs `last`.
fn mmdebstrap(fixture: &Fixture, last: &str) {
    let script = format!(
        r#"#!/bin/sh
        [ "$1" != --unshare-helper ] || exit 0
        for argument; do case $argument in */rootfs.tar) target=$argument ;; esac; done
        mkdir root && echo hello >root/greeting && tar cf "$target" -C root .
        echo $$ >>'{}'
        {last}"#,
        fixture.path("runs").display()
    );
    fixture.write("bin/mmdebstrap", &script);
}

/// In a spawned process, builds the template and returns true.
fn built_for_parent() -> bool {
    Fixture::of_parent().map(|f| f.cache().template("minimal", &|_| {}).unwrap()).is_some()
}

#[test]
fn builds_at_once_make_one_image() {
    if built_for_parent() {
        return;
    }
    let fixture = Fixture::new();
    mmdebstrap(&fixture, "sleep 0.5");
    for mut builder in [fixture.spawn(), fixture.spawn(), fixture.spawn()] {
        assert!(builder.wait().unwrap().success());
    }
    assert_eq!(fixture.lines("runs").len(), 1);
    assert_eq!(fixture.shelf("templates").len(), 1);

    let image = fixture.cache().cached_template("minimal").unwrap().unwrap();
    let digest = Command::new("sha256sum").stdin(fs::File::open(image.tar()).unwrap()).output();
    assert_eq!(image.id().as_bytes(), &digest.unwrap().stdout[..32]);
    let extract = format!("--extract={}", fixture.path("files").display());
    assert!(Command::new("fsck.erofs").arg(extract).arg(image.erofs()).status().unwrap().success());
    assert_eq!(fs::read(fixture.path("files/greeting")).unwrap(), b"hello\n");

    fs::remove_file(image.erofs()).unwrap();
    assert!(matches!(fixture.cache().cached_template("minimal"), Err(Error::DamagedEntry { .. })));
}

#[test]
fn a_killed_build_is_never_seen_and_the_next_one_succeeds() {
    if built_for_parent() {
        return;
    }
    let fixture = Fixture::new();
    mmdebstrap(&fixture, "exec sleep 120");
    let mut builder = fixture.spawn();
    let tool = fixture.lines("runs").remove(0);
    assert_eq!(fixture.cache().cached_template("minimal").unwrap(), None);
    builder.kill().unwrap();
    builder.wait().unwrap();
    eventually("the tool to end", || !is_running(&tool));
    assert_eq!(fixture.cache().cached_template("minimal").unwrap(), None);

    mmdebstrap(&fixture, "");
    assert!(fixture.spawn().wait().unwrap().success());
    assert!(fixture.cache().cached_template("minimal").unwrap().is_some());
    assert_eq!(fixture.shelf("templates").len(), 1);
}

#[test]
fn other_names_are_refused_with_the_valid_ones() {
    let cache = Fixture::new().cache();
    let refusal = |name| cache.template(name, &|_| {}).unwrap_err().to_string();
    assert_eq!(refusal("../x"), r#"there is no template named "../x"; choose from: minimal"#);
    assert_eq!(
        refusal("node-20"),
        r#"the template "node-20" is not supported yet; choose from: minimal"#
    );
    assert!(!cache.dir().exists());
}
