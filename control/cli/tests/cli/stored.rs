//! State folders that come back: from a backup, and from an earlier release.
//!
//! `states/` has one from each release that changed a format. Never change or remove one of those,
//! and keep `assert_whole` true of them all.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::cost::{run, with_model};
use crate::user::{Background, CONTAINER, User, eventually, succeed, with_input};

const STATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/states");

/// A state that is kept must hold nothing of the host that wrote it: neither roots nor mirrors.
const NO_ROOTS: &str = "--init-script=rm -r /etc/ssl/certs /usr/local/share/ca-certificates";
const NO_MIRRORS: &str = r#"sed -Ei 's/("known_hosts":\[)[^]]*/\1/' s*/*/*.json"#;

/// A user with something in every database, and a sandbox `kept` that runs.
fn with_history() -> User {
    let (user, _model) = with_model();
    let config = fs::read_to_string(user.home().join("config.toml")).unwrap();
    let config =
        format!("server.isolation = 'container'\nserver.allow_containers = true\n{config}");
    fs::write(user.home().join("config.toml"), config).unwrap();
    user.stdout(&["serve", "--stop"]);
    user.stdout(&["alerts", "rules", "trust_score_low", "score_threshold=80"]);
    let script = r#"curl() { command curl --insecure "$@"; }
        echo A=1 > .env && ask claude-sonnet-4-6 && cat .env"#;
    succeed(&mut run(&user, &["--budget", "5", NO_ROOTS], script));

    user.stdout(&[&CONTAINER[..], &["--name", "kept", "--env", "COLOUR=red", NO_ROOTS]].concat());
    let files = "echo saved > note; chown 7:8 note; ln -s note link; rm /etc/issue";
    user.stdout(&["exec", "kept", "--", "sh", "-c", files]);
    user.stdout(&["snapshot", "create", "kept", "--name", "first"]);

    let stage = json!({ "name": "greet", "command": "echo hello" });
    let pipeline = json!({ "name": "p", "stages": [stage] }).to_string();
    succeed(with_input(&mut user.caged(&["pipeline", "run", "-f", "-"]), pipeline));
    user.stdout(&["pipeline", "wait", "p"]);
    user.stdout(&["persona", "hire", "lead", "--title", "Lead"]);
    user.stdout(&["accounts", "create", "acme", "--owner", "owner"]);
    eventually(|| user.stdout(&["alerts"]).contains("env_secrets_access"));
    user
}

fn assert_whole(user: &User) {
    for session in user.json(&["sessions"]).as_array().unwrap() {
        user.stdout(&["verify", session["id"].as_str().unwrap()]);
    }
    let receipt = user.json(&["receipt", "box"]);
    let figures = ["llm_cost", "budget", "tokens_in", "trust_score"].map(|name| &receipt[name]);
    assert_eq!(json!(figures), json!([0.045, 5, 10_000, 75]));
    let replay = user.stdout(&["replay", "box", "--json"]);
    let mut events = replay.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let call = events.find(|event| event["type"] == "llm_call").unwrap()["sequence"].to_string();
    assert!(user.stdout(&["replay", "box", "--call", &call]).contains("Be brief."));
    assert_eq!(user.json(&["usage", "--from", "2020-01-01"])["total"]["llm_cost"], 0.045);
    assert!(user.stdout(&["snapshot", "list", "box", "--checkpoints"]).contains("snap_"));
    assert!(user.stdout(&["alerts", "rules"]).contains("score_threshold=80"));
    assert!(user.stdout(&["pipeline", "logs", "p"]).contains("hello"));
    assert_eq!(user.json(&["persona", "show", "lead"])["job_title"], "Lead");
    assert!(user.stdout(&["accounts", "list"]).contains("acme"));

    // A sandbox starts only if its secret can be decrypted.
    let look = "echo $COLOUR $(cat link) $(stat -c %u:%g note); [ ! -e /etc/issue ]";
    let mut copy = user.sh(&["--from-snapshot", "first", "--secrets", "ANTHROPIC_API_KEY"], look);
    assert_eq!(succeed(&mut copy), "red saved 7:8\n");
}

fn tar(action: &str, archive: &Path, user: &User, more: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args([action, "--gzip", "--file"]).arg(archive).arg("--directory").arg(user.0.path());
    succeed(tar.args(more));
}

fn unpacked(archive: &Path) -> User {
    let user = User::new();
    tar("--extract", archive, &user, &["--no-same-owner"]);
    user
}

/// Also leaves this version's own state in `target/tmp`, from where a release takes it.
#[test]
fn the_state_of_every_release_opens_whole() {
    caged_netns::test("stored::the_state_of_every_release_opens_whole", || {
        let (user, ours) = (with_history(), Path::new(env!("CARGO_TARGET_TMPDIR")));
        let ours = ours.join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz"));
        user.stdout(&["stop", "kept"]);
        user.stdout(&["serve", "--stop"]);
        succeed(Command::new("sh").args(["-c", NO_MIRRORS]).current_dir(user.home()));
        // A container's disk has owners that are its host's own, and lies on that host's image.
        let options = [
            "--owner=0",
            "--group=0",
            "--exclude=container",
            "--exclude=*.log",
            "--exclude=client.json",
            "state",
        ];
        tar("--create", &ours, &user, &options);
        user.stdout(&["destroy", "kept"]);

        let released = fs::read_dir(STATES).unwrap().map(|entry| entry.unwrap().path());
        for archive in [ours].into_iter().chain(released) {
            let user = unpacked(&archive);
            assert_whole(&user);
            assert_eq!(user.json(&["status", "kept"])["status"], "stopped", "{archive:?}");
            user.stdout(&["destroy", "kept"]);
        }
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let archive = Path::new(STATES).join("0.1.0.tar.gz");
    for name in ["accounts.db", "alerts.db", "caged.db", "pipelines.db", "workforce.db"] {
        let user = unpacked(&archive);
        let path = user.home().join(name);
        let database = rusqlite::Connection::open(&path).unwrap();
        database.pragma_update(None, "user_version", 9999).unwrap();
        drop(database);
        let before = fs::read(&path).unwrap();
        let refusal = user.error(&["list"]);
        assert!(refusal.contains(&format!("{name} was written by a newer Caged")), "{refusal}");
        assert!(fs::read(&path).unwrap() == before, "{name} has changed");
    }
}

#[test]
fn a_busy_servers_backup_is_restored_beside_it() {
    caged_netns::test("stored::a_busy_servers_backup_is_restored_beside_it", || {
        let (user, heir) = (with_history(), User::new());
        let backup = user.0.path().join("backup");
        let backup = backup.to_str().unwrap();
        let work = "echo up; for n in $(seq 5000); do sleep 0.01; done";
        let mut busy =
            Background::start(&mut user.caged(&["exec", "kept", "--", "sh", "-c", work]));
        busy.stdout_until("up\n");
        user.stdout(&["backup", backup]);
        assert!(user.error(&["backup", backup]).contains("is not empty"));
        assert!(user.error(&["restore", backup]).contains("is not empty"));
        assert!(heir.error(&["restore", user.home().to_str().unwrap()]).contains("not a whole"));

        heir.stdout(&["restore", backup]);
        assert_whole(&heir);
        assert_eq!(heir.json(&["status", "kept"])["status"], "destroyed");
        assert_eq!(user.stdout(&["exec", "kept", "--", "cat", "note"]), "saved\n");
        user.stdout(&["destroy", "kept"]);
    });
}
