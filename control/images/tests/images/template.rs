use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::process::Command;

use caged_images::Error;

use crate::fixture::{Fixture, eventually, is_running, read};
use crate::servers::{closed_port, serve};

/// Stands in for mmdebstrap: adds its id to the file `runs`, writes a root, then runs `last`.
fn mmdebstrap(fixture: &Fixture, last: &str) {
    let script = format!(
        r#"#!/bin/sh
        [ "$1" != --unshare-helper ] || exit 0
        for argument; do case $argument in */rootfs.tar) target=$argument ;; esac; done
        mkdir root && echo hello >root/greeting && echo "$@" >root/arguments &&
            tar cf "$target" -C root .
        echo $$ >>'{}'
        {last}"#,
        fixture.path("runs").display()
    );
    fixture.write("bin/mmdebstrap", &script);
}

/// In a spawned process, builds the template and returns true.
fn built_for_parent() -> bool {
    Fixture::of_parent().map(|f| f.cache().image("minimal", &|_| {}).unwrap()).is_some()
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

    let image = fixture.cache().cached_image("minimal").unwrap().unwrap();
    assert_eq!(fixture.cache().image_by_id(image.id()).unwrap().as_ref(), Some(&image));
    let extract = format!("--extract={}", fixture.path("files").display());
    assert!(Command::new("fsck.erofs").arg(extract).arg(image.erofs()).status().unwrap().success());
    assert_eq!(fs::read(fixture.path("files/greeting")).unwrap(), b"hello\n");

    fs::remove_file(image.erofs()).unwrap();
    assert!(matches!(fixture.cache().cached_image("minimal"), Err(Error::DamagedEntry { .. })));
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
    assert_eq!(fixture.cache().cached_image("minimal").unwrap(), None);
    builder.kill().unwrap();
    builder.wait().unwrap();
    eventually("the tool to end", || !is_running(&tool));
    assert_eq!(fixture.cache().cached_image("minimal").unwrap(), None);

    mmdebstrap(&fixture, "");
    assert!(fixture.spawn().wait().unwrap().success());
    assert!(fixture.cache().cached_image("minimal").unwrap().is_some());
    assert_eq!(fixture.shelf("templates").len(), 1);
}

#[test]
fn where_no_registry_answers_an_alias_settles_for_debians_version_and_says_so() {
    let Some(fixture) = Fixture::of_parent() else {
        let fixture = Fixture::new();
        mmdebstrap(&fixture, "");
        return fixture.run_again(&[]);
    };
    let firewall = serve(|_, client| client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n"));
    for (alias, older, mirror, package) in [
        ("node", "node-20", closed_port(), "npm"),
        ("python", "python-311", firewall, "python3-venv"),
    ] {
        let cache = fixture.cache().with_mirror(mirror);
        let image = cache.image(alias, &|_| {}).unwrap();
        assert!(read(&image, "arguments").contains(package));
        assert!(image.notices()[0].starts_with(&format!("{alias} is {older} here")));
        assert_eq!(cache.cached_image(alias).unwrap().as_ref(), Some(&image));

        let exact = cache.cached_image(older).unwrap().unwrap();
        assert_eq!((exact.id(), exact.notices()), (image.id(), &[][..]));
    }
    assert_eq!(fixture.lines("runs").len(), 2);
}

#[test]
fn a_version_that_debian_lacks_needs_a_registry() {
    let fixture = Fixture::new();
    for name in ["node-22", "python-312", "go-122", "debian:13"] {
        for cache in [fixture.cache(), fixture.cache().with_mirror(closed_port())] {
            let error = cache.image(name, &|_| {}).unwrap_err();
            assert!(matches!(error, Error::NoRegistry { .. }) && !error.is_invalid(), "{error}");
        }
    }
    assert!(!fixture.cache().dir().exists());
}

#[test]
fn a_forgotten_template_stays_for_its_sandboxes_until_a_prune() {
    if built_for_parent() {
        return;
    }
    let fixture = Fixture::new();
    mmdebstrap(&fixture, "");
    fixture.run_again(&[]);
    let cache = fixture.cache();
    let listed = cache.images().unwrap().remove(0);
    assert_eq!(listed.name, "minimal");
    assert_eq!(cache.prune(&HashSet::new(), false).unwrap(), []);

    cache.forget("minimal").unwrap();
    assert_eq!(cache.cached_image("minimal").unwrap(), None);
    assert_eq!(read(&cache.image_by_id(&listed.id).unwrap().unwrap(), "greeting"), "hello\n");
    assert_eq!(cache.prune(&HashSet::new(), false).unwrap()[0].id, listed.id);
    assert_eq!(fixture.shelf("templates"), [""; 0]);
}

#[test]
fn other_names_are_refused_with_the_valid_ones() {
    let cache = Fixture::new().cache();
    let refusal = |name| cache.image(name, &|_| {}).unwrap_err();
    let valid = "choose from: minimal, node-20, node-22, python-311, python-312, go-122, desktop, node, python";
    for typo in ["pyhton", "node-18", "ubuntu", "", ".."] {
        assert!(refusal(typo).is_invalid() && refusal(typo).to_string().contains(valid), "{typo}");
    }
    for name in ["../x", "Node:20", "node@sha256:12"] {
        assert!(matches!(refusal(name), Error::BadReference { .. }), "{name}");
    }
    assert!(!cache.dir().exists());
}
