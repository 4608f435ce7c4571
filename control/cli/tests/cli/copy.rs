//! `caged cp`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::user::{User, fail, succeed};

fn cp(user: &User, source: &str, target: &str) {
    succeed(user.caged(&["cp", source, target]).current_dir(user.0.path()));
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn a_script_keeps_its_mode_and_a_user_who_is_not_root_can_write() {
    let user = User::with_box(&[]);
    let here = |name| user.0.path().join(name);
    fs::write(here("run.sh"), "#!/bin/sh\nid -un > by\n").unwrap();
    fs::set_permissions(here("run.sh"), Permissions::from_mode(0o755)).unwrap();

    cp(&user, "run.sh", "box:");
    user.stdout(&["exec", "--user", "nobody", "box", "./run.sh"]);
    cp(&user, "box:run.sh", "back.sh");
    cp(&user, "box:/workspace/by", ".");
    assert_eq!(mode(&here("back.sh")), 0o755);
    assert_eq!(fs::read(here("back.sh")).unwrap(), fs::read(here("run.sh")).unwrap());
    assert_eq!(fs::read_to_string(here("by")).unwrap(), "nobody\n");
}

#[test]
fn a_folder_goes_where_cp_would_put_it() {
    let user = User::with_box(&[]);
    let here = |name: &str| user.0.path().join(name);
    let odd = format!("-a 'b' $c\n{}", "é".repeat(100));
    fs::create_dir_all(here("src/empty")).unwrap();
    fs::write(here("src").join(&odd), vec![7; 3 << 20]).unwrap();
    symlink("/etc/hosts", here("src/link")).unwrap();

    cp(&user, "src", "box:renamed");
    cp(&user, "src", "box:renamed");
    cp(&user, "src/.", "box:/tmp/contents/");
    user.exec("test -d renamed/empty -a -L renamed/src/link -a -d /tmp/contents/empty");

    cp(&user, "box:renamed/src", "back");
    cp(&user, "box:renamed/src/", "back");
    cp(&user, "box:/tmp/contents/.", "new/");
    for folder in ["back", "back/src", "new"].map(here) {
        assert!(fs::read(folder.join(&odd)).unwrap() == vec![7; 3 << 20]);
        assert_eq!(folder.join("link").read_link().unwrap(), Path::new("/etc/hosts"));
        assert!(folder.join("empty").is_dir());
    }
}

#[test]
fn a_guest_cannot_reach_past_the_target_or_hand_over_set_uid() {
    let user = User::with_box(&[]);
    let here = |name| user.0.path().join(name);
    user.exec("mkdir out; ln -s .. out/up; touch out/su; chmod 6755 out/su");
    cp(&user, "box:out", ".");
    assert_eq!(mode(&here("out/su")), 0o755);

    user.exec("rm out/up; mkdir out/up; touch out/up/planted");
    let error = fail(user.caged(&["cp", "box:out", "."]).current_dir(user.0.path()));
    assert!(error.contains("a link is in the folder's place"), "{error}");
    assert!(!here("planted").exists());
}

#[test]
fn a_failure_names_its_side() {
    let user = User::with_box(&[]);
    for (source, target, expected) in [
        ("box:/missing", "/nowhere/a", "in the sandbox: /missing does not exist"),
        ("/missing", "box:", "cannot read /missing"),
        ("/etc/hosts", "box:/proc/a", "in the sandbox: tar:"),
        ("a", "b", "one path must be in a sandbox"),
    ] {
        let error = user.error(&["cp", source, target]);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_link_that_an_earlier_copy_planted_is_not_written_through() {
    let user = User::with_box(&[]);
    let here = |name: &str| user.0.path().join(name).to_str().unwrap().to_owned();
    std::fs::write(here("ours"), "ours").unwrap();
    user.exec("mkdir out; ln -s ../ours out/report; ln -s .. out/up; echo theirs > ours");
    user.stdout(&["cp", "box:out", &here("out")]);
    user.stdout(&["cp", "box:ours", &here("out/report")]);
    assert!(user.error(&["cp", "box:ours", &here("out/up")]).contains("link to a folder"));
    let read = |name| std::fs::read_to_string(here(name)).unwrap();
    assert_eq!([read("ours"), read("out/report")], ["ours", "theirs\n"]);
}
