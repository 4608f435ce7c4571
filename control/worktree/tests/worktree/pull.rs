use caged_worktree::{Error, Outcome};

use crate::fixture::{Fixture, STATE};

#[test]
fn commits_and_edits_come_back_and_neither_checkout_changes() {
    let fixture = Fixture::copied("echo mine > mine");
    fixture.in_guest("echo c > c; git add c; git commit -qm agent; git tag v9; rm b; echo d > d");
    let states = || (fixture.at_home(STATE), fixture.in_guest(STATE));
    let before = states();
    assert!(fixture.is_unsaved());
    assert_eq!(fixture.pull().unwrap().outcome, Outcome::Advanced);
    assert_eq!(states(), before);
    let log = "git log --format=%s work; git ls-tree --name-only work; git tag; git fsck";
    let expected = "Keep the sandbox's uncommitted edits\nagent\nfirst\na\nc\nd\nmine";
    assert_eq!(fixture.at_home(log), expected);
    assert!(!fixture.is_unsaved());
    assert_eq!(fixture.pull().unwrap().outcome, Outcome::UpToDate);
}

#[test]
fn the_diff_has_the_sandboxs_changes_alone_and_applies_at_home() {
    let fixture = Fixture::copied("echo mine >> a");
    fixture.in_guest(r"echo theirs >> a; commit agent; printf '\0\1' > binary");
    assert!(fixture.diff(true).ends_with("2 files changed, 1 insertion(+)\n"));
    std::fs::write(fixture.home.join("../patch"), fixture.diff(false)).unwrap();
    assert_eq!(
        fixture.at_home("git apply ../patch; cat a binary"),
        fixture.in_guest("cat a binary")
    );
}

#[test]
fn the_branch_only_moves_forward_whatever_the_sandbox_does() {
    let fixture = Fixture::copied("git branch work");
    let steps =
        ["echo 1 > b", "echo 2 > b", "commit two", "echo 3 > b; git commit -qa --amend -m three"];
    for step in steps.into_iter().chain(["git reset -q --hard HEAD~"]) {
        let old = fixture.at_home("git rev-parse work");
        let expected = fixture.in_guest(&format!("{step}; cat b"));
        assert_eq!(fixture.pull().unwrap().outcome, Outcome::Advanced, "{step}");
        let check = format!("git merge-base --is-ancestor {old} work; git show work:b");
        assert_eq!(fixture.at_home(&check), expected);
    }
}

#[test]
fn the_users_commits_on_the_branch_are_kept() {
    let fixture = Fixture::copied("");
    fixture.in_guest("echo one >> a");
    fixture.pull().unwrap();
    fixture.at_home("git switch -q work; echo mine > b; commit mine");
    fixture.in_guest("echo two >> a");
    assert!(matches!(fixture.pull(), Err(Error::CheckedOut(_))));
    fixture.at_home("git switch -q main");
    assert_eq!(fixture.pull().unwrap().outcome, Outcome::Merged);
    assert_eq!(fixture.at_home("git show work:a work:b | tail -3"), "one\ntwo\nmine");

    let before = fixture.at_home("git rev-parse work");
    fixture.in_guest("echo theirs > b");
    assert!(matches!(fixture.pull(), Err(Error::PullConflict { paths, .. }) if paths == "b"));
    assert_eq!(fixture.at_home("git rev-parse work"), before);
    assert!(fixture.is_unsaved());
}

#[test]
fn a_deleted_branch_can_be_pulled_again() {
    let fixture = Fixture::copied("");
    fixture.in_guest("echo new > b");
    fixture.pull().unwrap();
    fixture.at_home(
        "git branch -qD work; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    fixture.pull().unwrap();
    assert_eq!(fixture.at_home("git show work:b"), "new");
}

#[test]
fn work_in_a_submodule_comes_back_to_a_branch_there() {
    let fixture = Fixture::with_submodule("");
    fixture.in_guest("echo edit >> lib/l");
    assert!(fixture.diff(false).contains("+++ b/lib/l\n"));
    assert_eq!(fixture.pull().unwrap().submodules, ["lib"]);
    let pinned = "git -C lib show $(git rev-parse work:lib):l; git status --porcelain";
    assert_eq!(fixture.at_home(pinned), "l\nedit");
    assert!(!fixture.is_unsaved());
}

#[test]
fn what_cannot_come_back_is_named_and_stays_unsaved() {
    let fixture = Fixture::copied("");
    fixture.in_guest(
        "git switch -qc side; echo s > s; commit side; git switch -q main; echo x > b; git stash -q
         git init -q new; echo n > new/n",
    );
    let left = fixture.pull().unwrap().left_behind.join("\n");
    assert!(
        ["new is a repository", "side", "stash"].iter().all(|name| left.contains(name)),
        "{left}"
    );
    assert!(fixture.is_unsaved());
}

#[test]
fn a_sandbox_that_cloned_by_itself_can_be_pulled() {
    let fixture = Fixture::repository("git clone -q . ../workspace");
    assert!(!fixture.is_unsaved());
    fixture.in_guest("echo new > b; commit agent");
    assert!(fixture.diff(true).contains("1 file changed"));
    fixture.pull().unwrap();
    assert_eq!(fixture.at_home("git log --format=%s work"), "agent\nfirst");
}

#[test]
fn work_in_worktrees_tags_and_the_index_is_named() {
    let cases = [
        ("git worktree add -qb feat ../feat; echo x > ../feat/new", "/feat"),
        ("git worktree add -qb feat ../feat; cd ../feat; echo x > b; commit x", "heads/feat"),
        ("git worktree add -qb a .wt/a; echo x > .wt/a/b", "/.wt/a"),
        ("git worktree add -q --detach .wt/a; cd .wt/a; echo x > b; commit x", "HEAD"),
        ("git switch -q --detach; echo x > b; commit x; git tag v1; git switch -q main", "tags/v1"),
        ("echo x > b; git add b; echo b > b", "the staged version of b"),
        ("echo x > new; git add new; rm new", "the staged version of new"),
    ];
    for (script, expected) in cases {
        let fixture = Fixture::copied("echo .wt > .gitignore; commit ignore");
        fixture.in_guest(script);
        let left = fixture.pull().unwrap().left_behind.concat();
        assert!(left.contains(expected) && fixture.is_unsaved(), "{script}: {left}");
    }
}

#[test]
fn what_came_from_home_and_clean_worktrees_are_not_left_behind() {
    let fixture = Fixture::copied("echo staged > b; git add b; echo edited > b");
    fixture.in_guest("git worktree add -q ../clean; git worktree add -q ../gone; rm -r ../gone");
    assert!(!fixture.is_unsaved());

    let fixture = Fixture::repository(
        "git switch -q --detach; echo x > b; commit x; git tag -am v1 v1; git switch -q main
         git clone -q . ../workspace",
    );
    fixture.workspace().mark_start().unwrap();
    assert!(!fixture.is_unsaved());
}

#[test]
fn pulled_work_counts_as_dropped_once_no_branch_holds_it() {
    let fixture = Fixture::copied("");
    let was_dropped = || fixture.workspace().work().unwrap().was_dropped_from(&fixture.tree());
    fixture.in_guest("echo new > b");
    fixture.pull().unwrap();
    fixture.at_home("echo c > c; commit c; git branch -m work renamed");
    fixture.push().unwrap();
    assert!(!was_dropped().unwrap());
    fixture.at_home("git branch -qD renamed");
    assert!(was_dropped().unwrap());
}

#[test]
fn a_repository_is_related_by_a_commit_or_a_remote() {
    let fixture = Fixture::repository("cd ../workspace; git init -q; echo x > x; commit other");
    let check = |address| fixture.workspace().check_related(&fixture.tree(), Some(address));
    fixture.at_home("git remote add origin git@a.test:me/app.git");
    assert!(matches!(check("https://a.test/me/other"), Err(Error::Unrelated(_))));
    check("https://a.test/me/app").unwrap();
    fixture.at_home("git fetch -q ../workspace HEAD:theirs");
    check("https://a.test/me/other").unwrap();
}
