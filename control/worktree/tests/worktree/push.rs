use caged_worktree::Error;

use crate::fixture::{Fixture, STATE};

#[test]
fn commits_go_in_around_the_sandboxs_commits_and_edits() {
    let fixture = Fixture::copied("");
    fixture.in_guest("echo c > c; commit agent; echo guest >> a; echo s > s; git add s");
    fixture.at_home("(echo host; seq 9) > a; rm b; commit host; echo > uncommitted");
    assert_eq!(fixture.push().unwrap(), 1);
    let seen = fixture.in_guest("git status --porcelain; ls; head -1 a; tail -1 a");
    assert_eq!(seen, " M a\nA  s\na\nc\ns\nhost\nguest");
    assert!(!fixture.diff(false).contains("+host"));
    assert_eq!(fixture.push().unwrap(), 0);
    fixture.pull().unwrap();
    fixture.at_home("git merge-base --is-ancestor main work");
}

#[test]
fn a_commit_replaces_the_edits_that_were_copied_in() {
    let fixture = Fixture::copied("echo draft > b; echo note > notes");
    fixture.at_home("echo final > b; git commit -qam final");
    fixture.push().unwrap();
    assert_eq!(fixture.in_guest(STATE), fixture.at_home(STATE));
    assert_eq!(fixture.in_guest("cat b"), "final");
    assert!(!fixture.is_unsaved());
}

#[test]
fn pulled_edits_can_be_changed_and_pushed_back() {
    let fixture = Fixture::copied("");
    fixture.in_guest("echo agent > b");
    fixture.pull().unwrap();
    fixture.at_home("git merge -q work; echo reviewed > b; commit review");
    assert_eq!(fixture.push().unwrap(), 2);
    assert_eq!(fixture.in_guest("git status --porcelain; cat b"), "reviewed");
    assert!(!fixture.is_unsaved());
}

#[test]
fn a_conflict_changes_nothing_but_leaves_the_commits_to_merge() {
    let fixture = Fixture::copied("");
    let before = fixture.in_guest(&format!("echo guest > b; {STATE}"));
    fixture.at_home("echo host > b; echo more >> a; commit host");
    assert!(matches!(fixture.push(), Err(Error::PushConflict(paths)) if paths == "b"));
    assert_eq!(fixture.in_guest(STATE), before);
    assert_eq!(fixture.in_guest("git show host/pushed:b"), "host");
}

#[test]
fn a_first_commit_goes_into_a_copy_that_had_none() {
    let fixture = Fixture::with("git init -qb main; echo a > a");
    fixture.up();
    assert!(matches!(fixture.push(), Err(Error::NoCommit)));
    fixture.in_guest("echo g > g");
    fixture.at_home("echo more >> a; commit first");
    assert_eq!(fixture.push().unwrap(), 1);
    assert_eq!(fixture.in_guest("git status --porcelain; cat a"), "?? g\na\nmore");
}

#[test]
fn moved_and_new_submodules_go_in() {
    let fixture = Fixture::with_submodule("");
    fixture.in_guest("echo g > lib/g");
    fixture
        .at_home("(cd lib; echo new > l; commit new); git submodule -q add ../lib two; commit 2");
    assert_eq!(fixture.push().unwrap(), 2);
    assert_eq!(
        fixture.in_guest("cat lib/l lib/g two/l; git status --porcelain"),
        "new\ng\nl\n M lib"
    );
}

#[test]
fn an_ignored_file_in_the_way_is_a_conflict() {
    let cases = [("x", "x"), ("x/in", "x"), ("x", "x/in")];
    for (ignored, pushed) in cases {
        let write = |path| format!("mkdir -p $(dirname {path}); pwd > {path}");
        let fixture = Fixture::copied("echo x > .gitignore; commit ignore");
        let before = fixture.in_guest(&format!("{}; pwd", write(ignored)));
        fixture.at_home(&format!("{}; git add -f x; commit x", write(pushed)));
        assert!(matches!(fixture.push(), Err(Error::PushOverIgnored(path)) if path == ignored));
        assert_eq!(fixture.in_guest(&format!("cat {ignored}")), before);
    }
}

#[test]
fn an_amended_commit_replaces_the_one_that_was_sent() {
    let fixture = Fixture::copied("echo draft > b; echo > slip; commit draft; git tag draft");
    fixture.in_guest("echo guest >> a");
    for text in ["better", "final"] {
        fixture.at_home(&format!("echo {text} > b; rm -f slip; git commit -qa --amend -m {text}"));
        assert_eq!(fixture.push().unwrap(), 1);
        let seen = fixture.in_guest("git log --format=%s; git status --porcelain; cat b");
        assert_eq!(seen, format!("{text}\nfirst\n M a\n{text}"));
    }
    assert_eq!(fixture.pull().unwrap().left_behind, [""; 0]);
}
