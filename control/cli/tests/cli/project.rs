//! `caged up`, `init`, `diff`, `pull` and `push`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::pty::{self, OpenptFlags};
use serde_json::json;

use crate::user::{Background, User, fail, read_until, split, succeed};

const UP: [&str; 7] = ["up", "--isolation", "container", "--network", "none", "--name", "box"];

/// A user, in a repository that has committed `app.txt` and a `.caged.yaml`.
struct Developer {
    user: User,
    folder: PathBuf,
}

impl Developer {
    fn new(config: &str) -> Self {
        let user = User::new();
        let folder = user.0.path().join("app");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(".caged.yaml"), config).unwrap();
        let developer = Self { user, folder };
        developer.sh("git init -qb main; git config user.name Dev; git config user.email d@a.test
            echo one > app.txt; echo .env > .gitignore; git add -A; git commit -qm first");
        developer
    }

    fn caged(&self, args: &[&str]) -> Command {
        let mut command = self.user.caged(args);
        command.current_dir(&self.folder);
        command
    }

    fn up(&self, more: &[&str]) -> Command {
        self.caged(&[&UP, more].concat())
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("GIT_CONFIG_GLOBAL", "/dev/null");
        succeed(shell.current_dir(&self.folder))
    }

    fn sandboxes(&self) -> usize {
        self.user.json(&["list"]).as_array().unwrap().len()
    }
}

/// Runs a command on a terminal, and answers its question. Returns what led up to that.
fn answer(mut command: Command, keys: &str) -> (String, Option<i32>) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(pty::openpt(flags).unwrap());
    pty::unlockpt(&keyboard).unwrap();
    let terminal = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let mut asking = Background::start(command.stdin(terminal()).stderr(terminal()));
    let shown = read_until(&mut keyboard, "[y/N] ");
    keyboard.write_all(keys.as_bytes()).unwrap();
    (shown, asking.0.wait().unwrap().code())
}

fn edit_and_pull(isolation: &str) {
    let developer = Developer::new("");
    developer.sh("echo two >> app.txt");
    let up = ["up", "--isolation", isolation, "--network", "none", "--name", "box"];
    let (code, stdout, stderr) = split(developer.caged(&up).output().unwrap());
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stderr.contains("`caged connect box`"), "{stderr}");
    assert_eq!(stdout.trim_end(), developer.user.json(&["status", "box"])["id"]);
    developer.user.exec("echo three >> app.txt; git commit -qam agent; echo new > new.txt");
    assert_eq!(succeed(&mut developer.caged(&["pull"])), "caged/box\n");
    let seen =
        "git show caged/box:app.txt caged/box:new.txt; git log -1 --format='%an %s' caged/box~";
    assert_eq!(developer.sh(seen), "one\ntwo\nthree\nnew\nDev agent\n");
    assert_eq!(developer.sh("git status -sb"), "## main\n M app.txt\n");
}

#[test]
fn edits_come_back_from_a_container() {
    edit_and_pull("container");
}

#[test]
#[ignore = "needs KVM"]
fn edits_come_back_from_a_microvm() {
    edit_and_pull("vm");
}

#[test]
fn diff_and_push_find_the_projects_own_sandbox() {
    let developer = Developer::new("");
    assert!(fail(&mut developer.caged(&["diff"])).contains("this project has no sandbox"));
    developer.sh("mkdir src; head -c 5000000 /dev/urandom > src/large");
    succeed(&mut developer.up(&[]));
    developer.user.stdout(&crate::user::CONTAINER);
    assert_eq!(developer.user.exec("cksum src/large"), developer.sh("cksum src/large"));
    developer.user.exec(r"printf '\033[2J\n' >> app.txt");
    let diff = succeed(developer.caged(&["diff"]).current_dir(developer.folder.join("src")));
    assert!(diff.ends_with(" one\n+\x1b[2J\n"), "{diff}");

    developer.sh("echo later > later.txt; git add -A; git commit -qm later");
    succeed(&mut developer.caged(&["push"]));
    assert_eq!(developer.user.exec("cat later.txt; git status -s"), "later\n M app.txt\n");
    let stat = succeed(&mut developer.caged(&["diff", "--stat"]));
    assert_eq!(stat, " app.txt | 1 +\n 1 file changed, 1 insertion(+)\n");
}

#[test]
fn the_file_sets_the_sandbox_up_and_flags_beat_it() {
    let developer = Developer::new(
        "\u{feff}cpus: 1\r\nmemory: 1GB\r\nisolation: vm\r\ntimout: 5\r\nenv: {V: 1.10, W: file}\r\n\
         init_script: cp app.txt /tmp/seen\r\nservices: {mark: 'echo up > /tmp/up; sleep 99'}\r\n",
    );
    let output = developer.up(&["--memory", "256", "--env", "W=flag"]).output().unwrap();
    let (code, _, stderr) = split(output);
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stderr.contains("line 3: `isolation`: a file never sets this"), "{stderr}");
    assert!(stderr.contains("line 4: `timout` is not a key; did you mean `timeout`?"), "{stderr}");
    let status = developer.user.json(&["status", "box"]);
    assert_eq!(json!([status["cpus"], status["memory_mb"]]), json!([1, 256]));
    assert_eq!(developer.user.exec("echo $V $W; cat /tmp/seen"), "1.10 flag\none\n");
    crate::user::eventually(|| developer.user.exec("cat /tmp/up || :") == "up\n");
}

#[test]
fn a_wrong_file_makes_no_sandbox() {
    let developer = Developer::new("\nmemory: lots\n");
    assert!(fail(&mut developer.up(&[])).contains(".caged.yaml, line 2: `memory`: give"));
    fs::write(developer.folder.join("other.yaml"), "\nsecrets: KEY").unwrap();
    let error = fail(&mut developer.up(&["--config", "other.yaml"]));
    assert!(error.contains("your secret KEY") && error.contains("add --trust"), "{error}");
    let error = fail(&mut developer.up(&["--config", "other.yaml", "--trust"]));
    assert!(error.contains("line 2: `secrets`: there is no secret"), "{error}");
    let up = ["up", "--isolation", "container", "--network", "none", "--trust"];
    let values = [
        ("name: a b", "name"),
        ("name: last", "name"),
        ("workdir: src", "workdir"),
        ("packages: ['-x']", "packages"),
        ("services: {a/b: x}", "services.a/b"),
        ("template: nod", "template"),
        ("repo: {subdirectory: nope}", "repo.subdirectory"),
    ];
    for (line, key) in values {
        fs::write(developer.folder.join(".caged.yaml"), format!("cpus: 1\n{line}")).unwrap();
        let error = fail(&mut developer.caged(&up));
        assert!(error.contains(&format!(".caged.yaml, line 2: `{key}`: ")), "{line}: {error}");
    }
    assert_eq!(developer.sandboxes(), 0);
}

#[test]
fn a_folder_laid_out_as_a_repository_runs_nothing_with_any_git() {
    let developer = Developer::new("");
    // The script stands for a git that does not know the setting.
    developer.sh(r#"git init -q --bare example; mkdir -p ../old example/info
        echo '* filter=x' > example/info/attributes
        put() { git config -f example/config "$@"; }
        put core.bare false; put core.worktree .; put filter.x.clean "touch $PWD/ran; cat"
        echo '#!/bin/sh
            for word; do shift; case $word in safe.*) word=x.y=z; esac; set -- "$@" "$word"; done
            exec '"$(command -v git)"' "$@"' > ../old/git; chmod +x ../old/git"#);
    let path = std::env::var("PATH").unwrap();
    for path in [format!("{}/old:{path}", developer.user.0.path().display()), path] {
        let mut up = developer.up(&[]);
        let error = fail(up.current_dir(developer.folder.join("example")).env("PATH", path));
        assert!(error.contains("laid out as a bare repository"), "{error}");
    }
    assert!(!developer.folder.join("ran").exists());
}

#[test]
fn a_list_too_long_to_read_is_not_put_as_a_question() {
    let variables: String = (0..200).map(|n| format!("  V{n}: $V{n}\n")).collect();
    let developer = Developer::new(&format!("env:\n{variables}"));
    assert!(fail(&mut developer.up(&[])).contains("more than fits on a screen"));
}

#[test]
fn commands_without_an_id_prefer_the_projects_sandbox() {
    let developer = Developer::new("name: app");
    let up = ["up", "--isolation", "container", "--network", "none"];
    succeed(&mut developer.caged(&up));
    assert!(fail(&mut developer.caged(&up)).contains("`caged connect app`"));
    succeed(&mut developer.caged(&[&up[..], &["--", "true"]].concat()));
    developer.user.stdout(&[&crate::user::CONTAINER[..], &["--name", "other"]].concat());
    assert_eq!(succeed(&mut developer.caged(&["exec", "--", "cat", "app.txt"])), "one\n");
    assert!(succeed(&mut developer.caged(&["status", "--json"])).contains("\"app\""));
    let elsewhere = developer.user.0.path();
    assert!(succeed(developer.caged(&["status"]).current_dir(elsewhere)).contains("other"));

    // It holds another project, so it may not be sent this one's history.
    let init = "git init -q; git -c user.name=a -c user.email=a@a.test commit -qm a --allow-empty";
    developer.user.stdout(&["exec", "other", init]);
    for command in ["push", "pull"] {
        assert!(fail(&mut developer.caged(&[command, "other"])).contains("shares no remote"));
    }
    assert_eq!(developer.user.stdout(&["exec", "other", "git rev-list --all --count"]), "1\n");
}

#[test]
fn a_command_is_not_run_if_its_work_has_nowhere_to_go() {
    let developer = Developer::new("");
    developer.sh("git branch caged");
    for flags in [&[][..], &["--branch", "main"], &["--branch", "a b"]] {
        assert!(fail(&mut developer.up(&[flags, &["--", "true"]].concat())).contains("--branch"));
    }
    developer.sh("rm -rf .git");
    let error = fail(&mut developer.up(&["--repo", "http://127.0.0.1/a", "--", "true"]));
    assert!(error.contains("could not be pulled"), "{error}");
    assert_eq!(developer.user.json(&["list", "--all"]), json!([]));
}

#[test]
fn an_interrupted_set_up_leaves_no_sandbox() {
    let developer = Developer::new("init_script: touch /tmp/begun; sleep 99");
    developer.user.stdout(&crate::user::CONTAINER);
    let mut up = Background::start(&mut developer.up(&["--", "true"]));
    let mut has_begun = developer.caged(&["exec", "box", "test -e /tmp/begun"]);
    crate::user::eventually(|| has_begun.output().unwrap().status.success());
    crate::user::signal(&up.0, rustix::process::Signal::TERM);
    read_until(up.0.stderr.as_mut().unwrap(), "box is destroyed");
    assert_eq!(developer.sandboxes(), 1);
}

#[test]
fn the_home_folder_is_never_copied() {
    let developer = Developer::new("");
    let error = fail(developer.up(&[]).env("HOME", &developer.folder));
    assert!(error.contains("change to a project's folder"), "{error}");
}

#[test]
fn a_failed_init_script_is_shown_and_leaves_the_sandbox_running() {
    let developer = Developer::new("init_script: cat app.txt; exit 3");
    let error = fail(&mut developer.up(&[]));
    assert!(error.contains("| one\n") && error.contains("`caged connect box`"), "{error}");
    assert_eq!(developer.user.exec("cat app.txt"), "one\n");
}

#[test]
fn the_hosts_things_are_taken_only_once_allowed() {
    let developer = Developer::new("env: {KEY: $HOST_KEY}\ninclude: .env\n");
    developer.sh("echo hidden > .env");
    let up = |more: &[&str]| {
        let mut up = developer.up(&[more, &["--", "sh", "-c", "echo $KEY; cat .env"]].concat());
        up.env("HOST_KEY", "made-up");
        up
    };
    let error = fail(&mut up(&[]));
    for part in ["$HOST_KEY, as KEY", "app/.env", "has no network", "add --trust"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(answer(up(&[]), "\n").1, Some(125));
    assert_eq!(developer.user.json(&["list", "--all"]), json!([]));
    assert_eq!(answer(up(&[]), "y\n").1, Some(0));
    assert_eq!(succeed(&mut up(&[])), "made-up\nhidden\n");

    developer.sh("sed -i 's/KEY}/KEY, MORE: $HOME}/' .caged.yaml");
    assert!(fail(&mut up(&[])).contains("$HOME, as MORE"));
    assert_eq!(succeed(&mut up(&["--trust"])), "made-up\nhidden\n");
}

#[test]
fn a_command_is_run_where_the_user_is_and_its_work_is_pulled() {
    let developer = Developer::new("");
    developer.sh("mkdir src; echo > src/keep");
    for text in ["first", "second"] {
        let mut up = developer.up(&["--", "sh", "-c", "pwd; echo $0 > made; exit 7", text]);
        let output = up.current_dir(developer.folder.join("src")).output().unwrap();
        let (code, stdout, stderr) = split(output);
        assert_eq!((code, stdout.as_str()), (Some(7), "/workspace/src\n"), "{stderr}");
    }
    let made = "for b in $(git branch --list 'caged/*'); do git show $b:src/made; done";
    assert_eq!(developer.sh(made), "first\nsecond\n");
    assert_eq!(developer.sandboxes(), 0);
}

#[test]
fn a_sandbox_whose_work_cannot_be_pulled_is_kept() {
    let developer = Developer::new("");
    developer.sh("rm -rf .git");
    let error = fail(&mut developer.up(&["--", "touch", "made"]));
    assert!(error.contains("git init") && error.contains("box is kept"), "{error}");
    developer.sh("git init -q");
    succeed(&mut developer.caged(&["pull", "--branch", "work"]));
    assert!(developer.sh("git ls-tree --name-only work").ends_with("app.txt\nmade\n"));
}

#[test]
fn destroy_warns_of_work_that_was_not_brought_back() {
    let developer = Developer::new("");
    let destroy = || split(developer.caged(&["destroy", "box"]).output().unwrap());
    succeed(&mut developer.up(&[]));
    developer.user.exec("echo two >> app.txt");
    let (shown, code) = answer(developer.caged(&["destroy", "box"]), "n\n");
    assert!(shown.contains("has work that was not brought back"), "{shown}");
    assert_eq!((code, developer.sandboxes()), (Some(1), 1));
    succeed(&mut developer.caged(&["pull"]));
    assert!(!destroy().2.contains("has work"));

    succeed(&mut developer.up(&[]));
    // The same edit in the same second would be the very commit that the first branch holds.
    developer.user.exec("echo three >> app.txt");
    developer.sh(&format!("git branch -qD {}", succeed(&mut developer.caged(&["pull"]))));
    assert!(destroy().2.contains("on none of your branches"));

    succeed(&mut developer.up(&[]));
    developer.user.exec("echo two >> app.txt");
    assert!(destroy().2.contains("has work that was not brought back"));
    assert_eq!(developer.sandboxes(), 0);
}

#[test]
fn a_cloned_repository_is_pulled_into_the_one_we_are_in() {
    caged_netns::test("project::a_cloned_repository_is_pulled_into_the_one_we_are_in", || {
        let developer = Developer::new("repo: http://git.test/app.git\ninclude: .env");
        developer.sh("git clone -q --bare . ../app.git; git -C ../app.git update-server-info
            echo local > app.txt; echo hidden > .env");
        let address = serve_files(developer.user.0.path());
        fs::create_dir(developer.user.home()).unwrap();
        let routes = format!("[egress.routes]\n\"git.test:80\" = \"{address}\"");
        fs::write(developer.user.home().join("config.toml"), routes).unwrap();
        let script = "cat app.txt .env; echo two >> app.txt; git commit -qam agent";
        let up = ["up", "--isolation", "container", "--trust", "--branch", "work", "--"];
        let mut up = developer.caged(&[&up[..], &["sh", "-ec", script]].concat());
        assert_eq!(succeed(&mut up), "one\nhidden\n");
        assert_eq!(developer.sh("git log --format='%an %s' main..work"), "Dev agent\n");
    });
}

/// Serves a folder over HTTP, which is all that git needs to clone.
fn serve_files(root: &Path) -> std::net::SocketAddr {
    let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), root.to_owned());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/");
            let body = fs::read(root.join(&path[1..]));
            let status = if body.is_ok() { "200 OK" } else { "404 Not Found" };
            let head = format!("HTTP/1.0 {status}\r\n\r\n").into_bytes();
            let _ = stream.write_all(&[head, body.unwrap_or_default()].concat());
        }
    });
    address
}

#[test]
fn init_writes_a_file_once_and_prints_the_schema() {
    let developer = Developer::new("");
    assert!(fail(&mut developer.caged(&["init"])).contains("exists already"));
    developer.sh("rm .caged.yaml; touch requirements.txt");
    succeed(&mut developer.caged(&["init"]));
    assert!(developer.sh("cat .caged.yaml").contains("\ntemplate: python\n"));
    assert_eq!(developer.user.stdout(&["init", "--schema"]), caged_project::SCHEMA);
}

/// Lowers the budget of `box` to just above what it has spent, and so runs it out.
fn exhaust(user: &User) {
    crate::user::eventually(|| {
        let spent = user.json(&["status", "box"])["total_cost"].as_f64().unwrap();
        let budget = (spent + 0.000_01).to_string();
        user.caged(&["budget", "box", &budget]).output().unwrap().status.success()
    });
}

#[test]
fn work_is_pulled_from_a_sandbox_that_its_budget_destroyed() {
    let developer = Developer::new("budget: 5");
    succeed(&mut developer.up(&[]));
    developer.user.exec("echo saved > new.txt");
    exhaust(&developer.user);
    crate::user::eventually(|| developer.user.status() == "destroyed");
    assert!(developer.user.stdout(&["list"]).contains("destroyed (files kept)"));

    assert!(succeed(&mut developer.caged(&["diff"])).contains("+saved"));
    assert_eq!(succeed(&mut developer.caged(&["pull"])), "caged/box\n");
    assert_eq!(developer.sh("git show caged/box:new.txt"), "saved\n");
    assert_eq!(developer.user.json(&["status", "last"])["name"], "box");
    let (code, _, stderr) = split(developer.caged(&["destroy", "box"]).output().unwrap());
    let deleted = "caged: Opening the last snapshot of box\n\
                   caged: the last snapshot of box is deleted; its record is kept\n";
    assert_eq!((code, stderr.as_str(), developer.sandboxes()), (Some(0), deleted, 0));
}

#[test]
fn a_one_shot_run_that_spends_its_budget_still_has_its_work_pulled() {
    let developer = Developer::new("budget: 5");
    let script = "echo saved > new.txt; echo begun; sleep 999";
    let mut run = developer.up(&["--", "sh", "-c", script]).spawn().unwrap();
    read_until(run.stdout.as_mut().unwrap(), "begun\n");
    exhaust(&developer.user);
    let (code, _, stderr) = split(run.wait_with_output().unwrap());
    assert!(
        stderr.contains("the run is over: it has spent") && stderr.contains("exhausted"),
        "{stderr}"
    );
    assert_eq!((code, developer.sandboxes()), (Some(137), 0));
    assert_eq!(developer.sh("git show caged/box:new.txt"), "saved\n");
}

#[test]
fn moving_work_in_and_out_costs_no_trust_and_neither_does_the_remotes_host() {
    let developer = Developer::new("");
    developer.sh("git remote add origin git@forge.test:me/app.git; git remote add near ../app
        mkdir src; for n in $(seq 30); do echo $n > src/$n.py; done; git add -A; git commit -qm more
        echo KEY=made-up > .env");
    succeed(&mut developer.up(&[]));
    succeed(&mut developer.caged(&["cp", ".env", "box:/etc/app.conf"]));
    succeed(&mut developer.caged(&["cp", ".env", "box:.env"]));
    succeed(&mut developer.caged(&["cp", "box:.env", "copy"]));
    developer.sh("git rm -qr src; git commit -qm less");
    developer.user.exec("getent hosts forge.test other.test; echo two >> app.txt");
    for command in ["push", "diff", "pull"] {
        succeed(&mut developer.caged(&[command]));
    }
    assert_eq!(
        developer.user.json(&["receipt", "box"])["trust_factors"],
        json!({"suspicious_network": -15})
    );
}

#[test]
fn a_files_mount_needs_consent_and_the_copy_never_lands_in_one() {
    let developer = Developer::new("mounts:\n  - ./data:/workspace/data\n");
    developer.sh("mkdir data; echo mine > data/a");
    let asked = fail(&mut developer.up(&[]));
    assert!(asked.contains("/app/data, mounted at /workspace/data") && asked.contains("--trust"));
    assert!(fail(&mut developer.up(&["--trust"])).contains("a folder that git ignores"));
    developer.sh("echo data/ >> .gitignore");
    succeed(&mut developer.up(&[]));
    developer.user.exec("cat app.txt >> data/a");
    assert_eq!(developer.sh("cat data/a"), "mine\none\n");
}

#[test]
fn included_files_never_land_in_a_mount() {
    let developer = Developer::new("mounts: ./real:/workspace/data\ninclude: data/*\n");
    developer.sh("mkdir data real; echo copy > data/a; echo real > real/a");
    developer.sh("printf 'data/\\nreal/\\n' >> .gitignore");
    succeed(&mut developer.up(&["--trust"]));
    assert_eq!(developer.user.exec("cat data/a"), "real\n");
}

#[test]
fn a_project_that_is_mounted_whole_is_neither_copied_nor_pulled() {
    let developer = Developer::new("mounts: .:/workspace\ninit_script: echo init >> app.txt");
    succeed(&mut developer.up(&["--trust", "--", "sh", "-c", "echo run >> app.txt"]));
    let seen = developer.sh("cat app.txt; git for-each-ref --format='%(refname)'");
    assert_eq!((seen.as_str(), developer.sandboxes()), ("one\ninit\nrun\nrefs/heads/main\n", 0));
    succeed(&mut developer.up(&[]));
    assert!(fail(&mut developer.caged(&["pull"])).contains("use git there"));
}

#[test]
fn a_snapshot_stands_in_for_the_copy_and_the_set_up_and_its_work_is_pulled() {
    let developer = Developer::new("init_script: echo init >> /log");
    succeed(&mut developer.up(&[]));
    developer.user.exec("echo two >> app.txt");
    developer.user.stdout(&["snapshot", "create", "--name", "half"]);
    let fork = developer.user.stdout(&["fork", "box"]);
    assert_eq!(succeed(&mut developer.caged(&["pull"])), format!("caged/{fork}"));
    developer.user.stdout(&["destroy", "--force", "box"]);

    let script = "cat /log >> app.txt";
    succeed(&mut developer.up(&["--from-snapshot", "half", "--", "sh", "-c", script]));
    assert_eq!(developer.sh("git show caged/box:app.txt"), "one\ntwo\ninit\n");
}
