//! `caged snapshot`, `caged fork` and mounts.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::user::{CONTAINER, User, fail, split, succeed, with_input};

/// Adds each number that it is sent to a total, which is only in its memory, and answers with that.
const ADDER: &str = r#"perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalPort => 7000, Listen => 5) or die;
    fork and exit;
    while ($client = $server->accept) { $total += <$client>; print $client $total; close $client }
' < /dev/null > /dev/null 2>&1"#;

impl User {
    fn with_adder() -> Self {
        let user = Self::new();
        let small = ["--network", "none", "--cpus", "1", "--memory", "128", "--name", "box"];
        user.stdout(&[&["run", "--isolation", "vm"], &small[..]].concat());
        user.exec(ADDER);
        assert_eq!(user.add("box", 100), "100");
        user
    }

    fn add(&self, sandbox: &str, number: usize) -> String {
        let ask = format!("exec 3<> /dev/tcp/127.0.0.1/7000; echo {number} >&3; cat <&3");
        self.stdout(&["exec", sandbox, "--", "bash", "-c", &ask])
    }

    /// A command in a folder of the user's, which is also their home.
    fn in_folder(&self, args: &[&str]) -> Command {
        let (mut command, folder) = (self.caged(args), self.0.path().join("files"));
        fs::create_dir_all(&folder).unwrap();
        command.current_dir(&folder).env("HOME", folder);
        command
    }
}

#[test]
#[ignore = "needs KVM"]
fn five_forks_answer_from_their_parents_memory_and_then_diverge() {
    let user = User::with_adder();
    let forks = user.stdout(&["fork", "box", "--count", "5"]);
    let totals = |round: usize| -> Vec<_> {
        forks.lines().zip(1..).map(|(fork, number)| user.add(fork, number * round)).collect()
    };
    assert_eq!(totals(1), ["101", "102", "103", "104", "105"]);
    assert_eq!(totals(10), ["111", "122", "133", "144", "155"]);
    assert_eq!(user.add("box", 0), "100");
}

#[test]
#[ignore = "needs KVM"]
fn a_microvms_processes_outlast_its_server_and_are_in_a_snapshot_of_its_memory() {
    let user = User::with_adder();
    user.stdout(&["snapshot", "create", "box", "--memory", "--name", "warm"]);
    assert_eq!(user.add("box", 1), "101");
    user.stdout(&["serve", "--stop"]);
    assert_eq!(user.add("box", 1), "102");
    let copy = user.stdout(&["run", "--from-snapshot", "warm"]);
    assert_eq!(user.add(copy.trim_end(), 7), "107");
}

#[test]
fn a_snapshot_is_listed_restored_started_from_and_removed() {
    let user = User::with_box(&["--env", "A=saved"]);
    user.exec("echo one > file");
    let id = user.stdout(&["snapshot", "create", "--name", "good", "--description", "a\x1b[2J"]);
    let (id, list) = (id.trim_end(), user.stdout(&["snapshot", "list", "box"]));
    assert!([id, "good", "manual", r"a\u{1b}[2J"].iter().all(|it| list.contains(it)), "{list}");
    assert!(user.error(&["snapshot", "create", "--memory"]).contains("files only"));

    user.exec("echo two > file");
    user.stdout(&["snapshot", "restore", "good"]);
    assert_eq!(user.exec("cat file"), "one\n");
    assert!(user.stdout(&["logs", "box"]).contains(&format!("its files are now those of {id}")));

    user.stdout(&["sleep", "box"]);
    assert_eq!(user.json(&["snapshot", "list"])[0]["trigger"], "pause");
    user.stdout(&["destroy", "box"]);
    assert!(user.error(&["snapshot", "restore", "good"]).contains("--from-snapshot"));
    let run = ["run", "--from-snapshot", "good", "--", "sh", "-c", "cat file; echo $A"];
    assert_eq!(user.stdout(&run), "one\nsaved\n");
    assert!(user.stdout(&["replay"]).contains(&format!("from {id}, container")));

    assert!(user.error(&["snapshot", "rm", "nothing", "good", "last"]).contains("nothing"));
    assert_eq!(user.json(&["snapshot", "list"]), json!([]));
}

#[test]
fn an_archive_moves_to_another_host_and_replaces_no_file_unasked() {
    let (user, other) = (User::with_box(&[]), User::new());
    user.exec("echo one > file; rm /etc/issue");
    let id = user.stdout(&["snapshot", "create", "--name", "good"]);
    let download =
        |more: &[&str]| user.in_folder(&[&["snapshot", "download", "good"], more].concat());
    let name = succeed(&mut download(&[]));
    assert_eq!(name, id.replace('\n', ".tar.gz\n"));
    let file = user.0.path().join("files").join(name.trim_end());
    let archive = fs::read(&file).unwrap();
    assert!(download(&["-"]).output().unwrap().stdout == archive);

    fs::write(&file, "mine").unwrap();
    assert!(fail(&mut download(&[])).contains("--force"));
    assert_eq!(fs::read(&file).unwrap(), b"mine");
    succeed(&mut download(&["--force"]));
    assert!(fs::read(&file).unwrap() == archive);

    let import = || other.caged(&["snapshot", "import", "-"]);
    assert!(
        fail(with_input(&mut import(), &archive[..archive.len() - 9])).contains("cannot import")
    );
    succeed(with_input(&mut import(), &archive));
    let look = "cat file; test ! -e /etc/issue";
    assert_eq!(
        succeed(&mut other.sh(&["--network", "none", "--from-snapshot", "good"], look)),
        "one\n"
    );

    fs::remove_dir_all(user.home().join("snapshots").join(id.trim_end())).unwrap();
    fail(&mut download(&["--force"]));
    assert!(fs::read(&file).unwrap() == archive);
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn a_containers_forks_say_that_they_have_only_its_files_and_come_back_with_the_server() {
    let user = User::with_box(&["--budget", "5"]);
    user.exec("echo one > file");
    let (code, ids, said) = split(user.caged(&["fork", "box", "--count", "2"]).output().unwrap());
    assert_eq!((code, said.matches("files but not its processes").count()), (Some(0), 1), "{said}");
    user.stdout(&["serve", "--stop"]);
    let changed: Vec<_> =
        ids.lines().map(|id| user.stdout(&["exec", id, "echo more >> file; cat file"])).collect();
    assert_eq!(changed, ["one\nmore\n"; 2]);

    let parent = user.json(&["status", "box"])["id"].take();
    assert_eq!(user.stdout(&["status", "last"]).matches(parent.as_str().unwrap()).count(), 2);
    let session = user.json(&["sessions"])[0]["id"].take();
    assert!(user.error(&["fork", session.as_str().unwrap()]).contains("--at"));
}

#[test]
fn a_mount_is_live_and_may_be_read_only() {
    let user = User::new();
    let mounts = ["--name", "box", "--mount", "out:/out", "--mount", "~/in:/in:ro"];
    let mut run = user.in_folder(&[&CONTAINER[..], &mounts].concat());
    assert!(fail(&mut run).contains("cannot mount out"));
    let [input, output] = ["in", "out"].map(|name| user.0.path().join("files").join(name));
    fs::create_dir(&input).and_then(|()| fs::create_dir(&output)).unwrap();
    // The server must not start with this home.
    user.stdout(&["list"]);
    succeed(&mut run);
    fs::write(input.join("a"), "live\n").unwrap();
    user.exec("cp /in/a /out/b && ! touch /in/c");
    assert_eq!(fs::read_to_string(output.join("b")).unwrap(), "live\n");
    for command in ["status", "replay"] {
        assert!(user.stdout(&[command]).contains("/files/in:/in:ro"));
    }
}

#[test]
fn a_cached_set_up_does_not_run_again() {
    let user = User::new();
    let flags = ["--network", "none", "--cache-setup", "--init-script", "date +%N > stamp"];
    let [first, second] = [(); 2].map(|()| succeed(&mut user.sh(&flags, "cat stamp")));
    assert!(!first.is_empty() && first == second, "{first} {second}");
}
