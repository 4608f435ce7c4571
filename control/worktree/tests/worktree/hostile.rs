//! Guests whose git lies.

use std::io;

use caged_worktree::{Error, Exit, Local, Process, Runner, Workspace};

use crate::fixture::Fixture;

/// A guest that runs a script in place of one git command.
struct Replacing(&'static str, String);

impl Runner for Replacing {
    fn run(&self, process: Process<'_>) -> io::Result<Exit> {
        let Some([_, _, folder, command]) = process.argv.first_chunk() else {
            return Local.run(process);
        };
        let script = ["sh", "-c", &format!("cd \"$0\"; {}", self.1), folder].map(String::from);
        let Process { argv, env, stdin, stdout } = process;
        Local.run(Process {
            argv: if command == self.0 { &script } else { argv },
            env,
            stdin,
            stdout,
        })
    }
}

/// Why the pull fails. It must leave every file at home as it was.
#[track_caller]
fn refusal(command: &'static str, script: &str) -> Error {
    let fixture = Fixture::copied("");
    fixture.in_guest("echo edit > b");
    let (before, guest) = (fixture.home_files(), Replacing(command, script.into()));
    let workspace = Workspace::new(&guest, fixture.guest.to_str().unwrap());
    let error = workspace.work().and_then(|work| work.pull(&fixture.tree(), "work")).unwrap_err();
    assert_eq!(fixture.home_files(), before);
    error
}

#[test]
fn paths_into_git_or_out_of_the_repository_are_refused() {
    for name in [".git", ".GIT", "git~1", "..", ".git\u{200c}"] {
        let tree =
            format!(r"printf '040000 tree %s\t{name}\n' $(git rev-parse HEAD:) | git mktree");
        let error = refusal("write-tree", &tree);
        assert!(matches!(&error, Error::Refused(why) if why.contains("hasDot")), "{name}: {error}");
    }
}

#[test]
fn a_pack_that_is_garbage_endless_or_incomplete_is_refused() {
    let commit_alone = "head -1 | git pack-objects -q --stdout";
    for script in ["echo garbage", "yes", "git pack-objects -q --stdout < /dev/null", commit_alone]
    {
        let error = refusal("pack-objects", script);
        assert!(matches!(error, Error::Refused(_)), "{script}: {error}");
    }
}

#[test]
fn only_an_id_is_taken_for_an_id() {
    for answer in ["--output=/tmp/x", "main", ""] {
        let error = refusal("commit-tree", &format!("echo '{answer}'"));
        assert!(matches!(error, Error::Nonsense(_)), "{error}");
    }
}

#[test]
fn a_tree_of_billions_of_files_is_refused() {
    let bomb = r#"tree=$(git rev-parse HEAD:)
        for level in $(seq 30); do
            tree=$(printf "040000 tree $tree\t%0200d\n" 1 2 | git mktree)
        done; echo $tree"#;
    let Error::Run { source, .. } = refusal("write-tree", bomb) else { panic!("another error") };
    assert!(source.to_string().contains("longer than"), "{source}");
}

#[test]
fn a_repository_outside_the_project_is_never_written_to() {
    let fixture = Fixture::copied("git clone -q . ../neighbour");
    fixture.at_home("echo edit > ../neighbour/b; ln -s ../neighbour link");
    fixture.in_guest("git clone -q . link; echo edit > link/b");
    assert!(fixture.pull().unwrap().left_behind[0].starts_with("link is a repository"));
    assert_eq!(fixture.at_home("git -C ../neighbour branch"), "* main");
}

#[test]
fn a_guest_without_git_is_named_with_the_mend() {
    assert!(refusal("rev-parse", "exit 127").to_string().contains("`packages: [git]`"));
}

#[test]
fn endless_names_of_branches_are_cut_short() {
    let fixture = Fixture::copied("");
    let guest = Replacing("log", "seq -f %01000g 20000 | rev".into());
    let work = Workspace::new(&guest, fixture.guest.to_str().unwrap()).work().unwrap();
    let left = work.pull(&fixture.tree(), "work").unwrap().left_behind.concat();
    assert!(left.len() < 2000 && left.ends_with("and 95 more"), "{left:.3000}");
}
