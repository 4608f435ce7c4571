use caged_worktree::{Error, Outcome, Revision, Tree};

use crate::fixture::{Fixture, STATE};

#[test]
fn every_kind_of_edit_arrives_and_home_is_untouched() {
    let fixture = Fixture::repository(
        r#"echo c > c; echo 'secret*' > .gitignore; echo kept > secret-tracked; git add -f .
           git commit -qm second; git tag -am v1 v1; git switch -qc topic
           echo staged >> a; git add a; echo unstaged >> a; rm b; chmod +x c
           mkdir new; echo new > "new/$(printf 'odd\n\377 name')"; ln -s /etc/passwd link
           echo no > secret"#,
    );
    let (state, files) = (fixture.at_home(STATE), fixture.home_files());
    assert_eq!(fixture.up(), [""; 0]);
    assert_eq!(fixture.home_files(), files);
    assert_eq!(fixture.in_guest(STATE), state);
    let seen = fixture.in_guest("git fsck --no-dangling; git describe; readlink link; ls secret*");
    assert_eq!(seen, "v1\n/etc/passwd\nsecret-tracked");
    assert_eq!(fixture.diff(false), "");
    assert_eq!(fixture.pull().unwrap().outcome, Outcome::Nothing);
}

#[test]
fn identity_and_remotes_arrive_but_no_secret_hook_or_other_branch() {
    let fixture = Fixture::copied(
        "git config user.name 'A User'; git config user.email user@example.com
         git remote add origin https://me:SECRET@example.com/app.git
         git update-ref refs/remotes/origin/main HEAD; git branch -qu origin/main
         git config http.extraHeader 'Authorization: SECRET'; echo SECRET > .git/hooks/pre-push
         git switch -qc private; echo SECRET > p; commit private; git tag p; git switch -q main",
    );
    let seen = "git config --local user.name; git remote get-url origin; git status -sb";
    assert_eq!(
        fixture.in_guest(seen),
        "A User\nhttps://example.com/app.git\n## main...origin/main"
    );
    let leaks =
        "(git cat-file --batch-all-objects --batch; grep -r SECRET .) | grep -c SECRET || :";
    assert_eq!(fixture.in_guest(leaks), "0");
}

#[test]
fn unusual_checkouts_go_in_and_come_back() {
    let origin = "git init -qb main ../o; (cd ../o; seq 9 > a; commit 1; mkdir d; seq 3 > d/d
        commit 2; git config uploadpack.allowFilter true)";
    let checkouts = [
        "git -C ../o worktree add -qb linked \"$PWD\"",
        "git clone -q --depth 1 \"file://$PWD/../o\" .",
        "git clone -q --filter=blob:none \"file://$PWD/../o\" .",
        "git clone -q ../o .; git switch -q --detach HEAD~",
        "git clone -q ../o .; git update-index --split-index",
        "git clone -q --sparse ../o .",
        "git init -qb trunk; seq 9 > a; git add a",
        "git init -q --object-format=sha256; seq 9 > a; commit 1",
    ];
    let state = "git status --porcelain=v2 --branch | grep -v 'branch.[ua]'";
    for checkout in checkouts {
        let fixture = Fixture::with(&format!("{origin}; {checkout}; echo edit >> a"));
        fixture.up();
        assert_eq!(fixture.in_guest(state), fixture.at_home(state), "{checkout}");
        fixture.in_guest("git fsck --no-dangling; echo guest >> a; commit guest");
        assert_eq!(fixture.pull().unwrap().outcome, Outcome::Advanced, "{checkout}");
        assert_eq!(fixture.at_home("git show work:a | tail -2"), "edit\nguest", "{checkout}");
    }
}

#[test]
fn a_subfolder_brings_its_whole_repository_unless_that_ignores_it() {
    let fixture = Fixture::repository("mkdir -p app/src build; echo build > .gitignore");
    let tree = Tree::open(&fixture.home.join("app/src")).unwrap();
    assert_eq!(tree.root(), fixture.home);
    assert_eq!(tree.path_to(&fixture.home.join("app/src")).as_deref(), Some("app/src"));
    assert!(!Tree::open(&fixture.home.join("build")).unwrap().is_repository());
}

#[test]
fn a_plain_folder_is_copied_and_can_be_pulled_once_it_is_a_repository() {
    let fixture = Fixture::with("echo a > a; echo junk > .gitignore; echo > junk");
    fixture.up();
    assert_eq!(fixture.at_home("ls -A"), ".gitignore\na\njunk");
    assert_eq!(fixture.in_guest("ls; echo more >> a"), "a");
    assert!(fixture.diff(false).ends_with(" a\n+more\n"));
    assert!(matches!(fixture.pull(), Err(Error::NotARepository(_))));
    fixture.at_home("git init -q");
    fixture.pull().unwrap();
    assert_eq!(fixture.at_home("git show work:a"), "a\nmore");
}

#[test]
fn a_merge_under_way_is_copied_with_a_notice() {
    let fixture = Fixture::repository(
        "git switch -qc other; echo 1 > b; commit 1; git switch -q main; echo 2 > b; commit 2
         git merge -q other > /dev/null || :",
    );
    assert!(fixture.up()[0].contains("conflicts"));
    assert_eq!(fixture.in_guest("cat b"), fixture.at_home("cat b"));
}

#[test]
fn submodules_and_other_repositories_arrive_with_their_edits() {
    let fixture = Fixture::with_submodule("echo edit >> lib/l; git init -q own; echo o > own/o");
    let state = "git status --porcelain; git submodule status | cut -c-45; cat lib/l own/o";
    assert_eq!(fixture.in_guest(state), fixture.at_home(state));
    assert!(!fixture.is_unsaved());
}

#[test]
fn a_named_branch_is_copied_without_the_edits() {
    let fixture = Fixture::repository("git branch old; echo new > b; commit new; echo > edit");
    let copy = |branch| {
        fixture
            .workspace()
            .copy_in(&fixture.tree(), Revision { branch: Some(branch), commit: None })
    };
    assert!(matches!(copy("none"), Err(Error::UnknownRevision(_))));
    copy("old").unwrap();
    assert_eq!(fixture.in_guest("git status -sb; cat b"), "## old\nb");
}

#[test]
fn included_files_arrive_but_never_come_back_and_links_are_not_followed() {
    let fixture = Fixture::copied(
        "mkdir -p ../outside app/keys app/deep/er; echo SECRET > ../outside/key; cd app
         printf '.env\nkeys\n*.local\nlink\nout\n' > ../.git/info/exclude
         for file in .env ../.env keys/one keys/two 'deep/er/[a].local'; do echo x > $file; done
         ln -s ../../outside/key link; ln -s ../../outside out",
    );
    let tree = Tree::open(&fixture.home.join("app")).unwrap();
    let globs = [".env", "keys/one", "**/*.local", "link", "out/key", "out/*"].map(String::from);
    let notices = fixture.workspace().include(&tree, &globs, "app", &[]).unwrap();
    let expected = [
        "`include` found no file for out/key",
        "`include` found no file for out/*",
        "links are copied, but not the files outside the project: link",
    ];
    assert_eq!(notices, expected);
    let files = fixture.in_guest("find . -name .git -prune -o -type f -print | LC_ALL=C sort");
    assert_eq!(files, "./a\n./app/.env\n./app/deep/er/[a].local\n./app/keys/one\n./b");
    assert!(!fixture.is_unsaved());
}

#[test]
fn an_included_file_stays_ignored_without_the_gitignore() {
    let fixture = Fixture::copied("echo .env > .gitignore; commit ignore; echo SECRET > .env");
    fixture.workspace().include(&fixture.tree(), &[".env".into()], "", &[]).unwrap();
    fixture.in_guest("echo other > .gitignore");
    fixture.pull().unwrap();
    assert_eq!(fixture.at_home("git ls-tree --name-only work"), ".gitignore\na\nb");
}

#[test]
fn the_repositorys_own_ignore_rules_arrive() {
    let fixture = Fixture::copied("printf node_modules > .git/info/exclude");
    fixture.in_guest("mkdir node_modules; echo > node_modules/x");
    assert!(!fixture.is_unsaved());
}

#[test]
fn edits_that_git_overlooks_are_named() {
    let fixture = Fixture::repository(
        "echo c > c; commit c; git update-index --assume-unchanged a c
         git update-index --skip-worktree b; echo edit | tee -a a b",
    );
    let files = fixture.home_files();
    let notices = fixture.up().concat();
    assert!(notices.contains("not copied") && notices.ends_with(": a, b"), "{notices}");
    assert_eq!(fixture.home_files(), files);
}
