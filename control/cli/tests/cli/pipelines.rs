//! Pipelines from files: through a crash, and with the official A2A SDK on the other side.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::{env, fs};

use caged_netns::PUBLIC;
use serde_json::{Value, json};

use crate::user::{Background, User, eventually, split, succeed, with_input};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../pipelines/examples/release.yaml");
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/sdk/a2a_peer.py");

/// A repository of 100 MB, whose test fails on its first attempt.
const REPOSITORY: &str = r#"git init -q app && cd app
head -c 100000000 /dev/zero | tr '\0' x > big && sha256sum big > sums && ln -s big link
printf '%s\n' 'set -e; sha256sum -c sums; [ -L link ]; [ "$CAGED_ATTEMPT" = 2 ]' > test.sh
echo 'echo "shipped $1"' > ship.sh && chmod +x *.sh && git add .
git -c user.name=test -c user.email=test@example.com commit -qm first
git clone -q --bare . ../app.git && git -C ../app.git repack -adq && git -C ../app.git update-server-info
git rev-parse --short HEAD"#;

fn python(args: &[&str]) -> Command {
    let mut python = Command::new("python3");
    let sdk = env::var_os("CAGED_TEST_SDK").expect("`cargo xtask test` installs it");
    python.args(args).env("PYTHONPATH", sdk).stdout(Stdio::piped());
    python
}

fn listening(server: &mut Command, port: u16) -> Background {
    let server = Background::start(server);
    eventually(|| TcpStream::connect((PUBLIC, port)).is_ok());
    server
}

impl User {
    /// One whose sandboxes are containers, and for whom the SDK's agent is at `notes.example.com`.
    fn with_notes_agent() -> (Self, Background) {
        let user = Self::new();
        fs::create_dir(user.home()).unwrap();
        let route = format!("egress.routes.'notes.example.com:80' = '{PUBLIC}:80'");
        fs::write(
            user.home().join("config.toml"),
            format!("server.isolation = 'container'\n{route}"),
        )
        .unwrap();
        (user, listening(&mut python(&[PEER, "serve", &PUBLIC.to_string()]), 80))
    }

    /// Saves these stages as the pipeline `p`, and starts it.
    fn start(&self, stages: &Value) {
        let file = json!({ "name": "p", "stages": stages }).to_string();
        succeed(with_input(&mut self.caged(&["pipeline", "run", "-f", "-"]), file));
    }

    fn wait(&self, pipeline: &str) -> (Option<i32>, String) {
        let (code, _, said) = split(self.caged(&["pipeline", "wait", pipeline]).output().unwrap());
        (code, said)
    }

    fn stages(&self, pipeline: &str) -> Value {
        self.json(&["pipeline", "runs", pipeline, "last"])["stages"].take()
    }
}

fn attempts(stage: &Value) -> Vec<&Value> {
    stage["attempts"].as_array().unwrap().iter().map(|attempt| &attempt["status"]).collect()
}

#[test]
fn a_release_retries_waits_through_a_crash_ships_and_hands_off() {
    caged_netns::test(
        "pipelines::a_release_retries_waits_through_a_crash_ships_and_hands_off",
        || {
            let (user, mut agent) = User::with_notes_agent();
            let commit = succeed(Command::new("sh").args(["-ec", REPOSITORY]).current_dir(&user.0));
            let _git = listening(
                python(&["-m", "http.server", "81"]).current_dir(&user.0).stderr(Stdio::null()),
                81,
            );

            user.stdout(&["pipeline", "create", "-f", RELEASE]);
            assert!(user.error(&["pipeline", "run", "release"]).contains("give --repo"));
            user.stdout(&[
                "pipeline",
                "run",
                "release",
                "--repo",
                &format!("http://{PUBLIC}:81/app.git"),
            ]);
            let (code, said) = user.wait("release");
            assert!(code == Some(3) && said.contains("sign-off waits for a person"), "{said}");
            let before = user.stages("release");
            assert_eq!(attempts(&before[1]), ["failed", "succeeded"]);
            assert_eq!((user.json(&["list"]), user.sandbox_folders()), (json!([]), 0));

            user.kill_server();
            assert_eq!(user.stages("release"), before);
            user.stdout(&["pipeline", "approve", "release", "last", "--reason", "it is Tuesday"]);
            let (code, said) = user.wait("release");
            assert_eq!(code, Some(0), "{said}");
            let after = user.stages("release");
            assert_eq!(after.as_array().unwrap()[..3], before.as_array().unwrap()[..3]);
            assert_eq!(after[3]["detail"], "approved by operator: it is Tuesday");
            assert!(
                user.stdout(&["pipeline", "logs", "release"])
                    .contains(&format!("  | shipped {commit}"))
            );
            let notes = user.stdout(&["pipeline", "state", "get", "release", "last", "notes"]);
            assert_eq!(
                notes,
                format!("Notes on [{{\"commit\": \"{}\"}}] for None\n", commit.trim())
            );
            assert!(!agent.stdout_until("}\n").contains("caged_"));

            let session = after[4]["attempts"][0]["session_id"].as_str().unwrap();
            assert!(user.stdout(&["replay", session]).contains("ship.sh"));
            let tree = user.0.path().join("tree.tar");
            user.stdout(&[
                "pipeline",
                "artifact",
                "release",
                "last",
                "tree",
                "-o",
                tree.to_str().unwrap(),
            ]);
            assert!(fs::metadata(tree).unwrap().len() > 100_000_000);
            eventually(|| {
                user.stdout(&["pipeline", "prune", "--older-than", "1s"]);
                fs::read_dir(user.home().join("artifacts")).unwrap().count() == 0
            });
        },
    );
}

#[test]
fn a_crash_interrupts_a_command_and_goes_on_following_an_agent() {
    caged_netns::test(
        "pipelines::a_crash_interrupts_a_command_and_goes_on_following_an_agent",
        || {
            let (user, _agent) = User::with_notes_agent();
            let config = json!({ "url": "http://notes.example.com", "message": "Dawdle" });
            user.start(&json!([
            { "name": "done", "command": "true" },
            { "name": "again", "depends_on": ["done"], "command": "[ $CAGED_ATTEMPT = 2 ] || sleep 600" },
            { "name": "once", "depends_on": ["done"], "command": "sleep 600", "max_attempts": 1, "on_failure": "continue" },
            { "name": "remote", "depends_on": ["done"], "type": "a2a", "config": config },
        ]));
            eventually(|| {
                let stages = user.stages("p");
                stages[3]["attempts"][0]["task_id"].is_string()
                    && [1, 2].iter().all(|&it| stages[it]["status"] == "running")
            });
            user.kill_server();
            let (code, said) = user.wait("p");
            assert_eq!(code, Some(0), "{said}");
            let stages = user.stages("p");
            let all = [0, 1, 2, 3].map(|index| attempts(&stages[index]));
            assert_eq!(
                json!(all),
                json!([
                    ["succeeded"],
                    ["interrupted", "succeeded"],
                    ["interrupted"],
                    ["succeeded"]
                ])
            );
            assert_eq!((user.json(&["list"]), user.sandbox_folders()), (json!([]), 0));
        },
    );
}

#[test]
fn a_hand_off_fails_unless_the_agent_completes_and_never_carries_our_keys() {
    caged_netns::test(
        "pipelines::a_hand_off_fails_unless_the_agent_completes_and_never_carries_our_keys",
        || {
            let (user, mut agent) = User::with_notes_agent();
            let (url, own_key) =
                ("http://notes.example.com", user.stdout(&["keys", "create", "spare"]));
            for (name, value, host) in [
                ("NOTES", "made-up-token", url),
                ("OTHER", "made-up", "other.test"),
                ("OURS", &own_key, url),
            ] {
                succeed(with_input(
                    &mut user.caged(&["secrets", "set", name, "--host", host]),
                    value,
                ));
            }
            let cases = [
                (json!({}), "no agent is configured"),
                (json!({ "url": format!("http://{PUBLIC}:9") }), "cannot reach"),
                (json!({ "url": "http://127.0.0.1:80" }), "loopback"),
                (json!({ "url": "https://api.anthropic.com" }), "serves models"),
                (json!({ "url": format!("{url}/nobody") }), "answered 404"),
                (json!({ "url": url, "secret": "OTHER" }), "no secret \"OTHER\" is stored for"),
                (json!({ "url": url, "secret": "OURS" }), "never sent"),
                (json!({ "url": url, "message": "Fail" }), "task failed: out of ink"),
                (json!({ "url": url, "message": "Hang" }), "reached its timeout"),
                (json!({ "url": url, "secret": "NOTES" }), ""),
            ];
            let stage = |(index, (config, _)): (usize, &(Value, _))| {
                let timeout = if config["message"] == "Hang" { "5s" } else { "1m" };
                json!({ "name": index.to_string(), "type": "a2a", "config": config, "max_attempts": 1,
                "on_failure": "continue", "timeout": timeout })
            };
            user.start(&cases.iter().enumerate().map(stage).collect());
            assert_eq!(user.wait("p").0, Some(0));
            for (stage, (_, words)) in user.stages("p").as_array().unwrap().iter().zip(&cases) {
                let is_told = stage["detail"].as_str().unwrap_or_default().contains(words);
                assert!(is_told && (stage["status"] == "succeeded") == words.is_empty(), "{stage}");
            }
            let seen = agent.stdout_until("canceled\n");
            assert!(seen.contains("Bearer made-up-token") && !seen.contains("caged_"), "{seen}");
            assert!(user.stdout(&["pipeline", "logs", "p"]).contains("for Bearer *************\n"));
        },
    );
}

#[test]
fn the_official_client_calls_a_published_pipeline() {
    caged_netns::test("pipelines::the_official_client_calls_a_published_pipeline", || {
        let user = User::new();
        let mut server = Background::start(&mut user.caged(&["serve", "--isolation", "container"]));
        eventually(|| user.home().join("client.json").exists());
        let file = "name: shout\nstages:\n- name: shout\n  max_attempts: 1\n  inputs: {state: {input: TEXT}}\n  \
            outputs: {state: {output: out}}\n  command: |\n    [ $TEXT != fail ]\n    \
            [ $TEXT != hang ] || sleep 600\n    echo $TEXT | tr a-z A-Z > out";
        succeed(with_input(&mut user.caged(&["pipeline", "create", "-f", "-"]), file));
        let url = user.stdout(&["a2a", "agents", "create", "shout", "--max-cost-per-task", "1"]);
        let token = user.stdout(&["a2a", "agents", "token", "shout"]);
        succeed(&mut python(&[PEER, "call", url.trim(), token.trim()]));
        let runs = user.json(&["pipeline", "runs"]);
        assert_eq!(
            [0, 1, 2].map(|index| &runs[index]["status"]),
            ["canceled", "failed", "succeeded"]
        );
        assert_eq!((&runs[0]["input"]["budget"], user.sandbox_folders()), (&json!(1.0), 0));
        user.stdout(&["serve", "--stop"]);
        assert!(server.0.wait().unwrap().success());
    });
}
