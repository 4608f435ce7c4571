//! Sandboxes that outlast a command, and the server that holds them.

use std::fs;

use serde_json::{Value, json};
use tempfile::Builder;

use crate::user::{Background, CONTAINER, User, eventually};

/// A server that is killed when this is dropped.
fn serve(user: &User) -> Background {
    let server = Background::start(&mut user.caged(&["serve", "--listen", "127.0.0.1:0"]));
    eventually(|| user.home().join("client.json").exists());
    server
}

fn day_in_the_life(user: &User, isolation: &str) {
    let id = user.stdout(&["run", "--isolation", isolation, "--network", "none", "--name", "box"]);
    assert_eq!(id, format!("{}\n", user.json(&["list"])[0]["id"].as_str().unwrap()));
    user.exec("echo kept > note");
    user.stdout(&["wake", "box"]);
    user.stdout(&["sleep", "box"]);
    assert_eq!(user.status(), "paused");
    assert!(user.error(&["exec", "box", "true"]).contains("wake"));
    user.stdout(&["wake", id.trim()]);
    assert_eq!(user.exec("cat note"), "kept\n");

    user.stdout(&["destroy", "box"]);
    assert_eq!((user.json(&["list"]), user.sandbox_folders()), (json!([]), 0));
    assert_eq!(user.json(&["ls", "--all"])[0]["status"], "destroyed");
    let replay = user.stdout(&["replay", "box"]);
    assert!(replay.find("echo kept").unwrap() < replay.find("run      cat note").unwrap());
    assert_eq!(user.stdout(&["verify", "box"]).matches("verifies").count(), 2);
}

#[test]
fn a_container_runs_sleeps_wakes_and_is_destroyed() {
    day_in_the_life(&User::new(), "container");
}

#[test]
#[ignore = "needs KVM"]
fn a_microvm_runs_sleeps_wakes_and_is_destroyed() {
    day_in_the_life(&User::new(), "vm");
}

#[test]
fn the_state_folder_may_have_a_long_path_with_a_space() {
    let folder = Builder::new().prefix(&format!("a {}", "b".repeat(150))).tempdir().unwrap();
    day_in_the_life(&User(folder), "container");
}

#[test]
fn a_file_that_was_written_just_before_a_stop_is_whole() {
    let user = User::with_box(&[]);
    user.exec("seq 100000 > numbers");
    user.stdout(&["stop", "box"]);
    assert!(user.stdout(&["status"]).contains("`caged wake` starts it again"));
    user.stdout(&["wake"]);
    user.exec("seq 100000 | cmp - numbers");
}

#[test]
fn after_the_server_is_killed_a_sandbox_starts_again_and_its_log_goes_on() {
    let user = User::new();
    let server = serve(&user);
    user.stdout(&[&CONTAINER[..], &["--name", "box"]].concat());
    user.exec("echo kept > before");
    let mut logs = Background::start(&mut user.caged(&["logs", "-f", "--json"]));
    let mut log = logs.stdout_until("/workspace/before");

    drop(server);
    user.stdout(&["wake", "box"]);
    assert_eq!(user.exec("cat before"), "kept\n");
    user.stdout(&["destroy", "box"]);
    assert_eq!(user.stdout(&["verify", "box"]).matches("verifies").count(), 2);

    log += &std::io::read_to_string(logs.0.stdout.take().unwrap()).unwrap();
    assert!(logs.0.wait().unwrap().success());
    let ids = |lines: &str| -> Vec<Value> {
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let listed = events.filter(|event| event["data"]["operation"] != "content");
        listed.map(|mut event| event["id"].take()).collect()
    };
    assert_eq!(ids(&log), ids(&user.stdout(&["replay", "box", "--json"])));
}

#[test]
fn a_one_shot_run_fails_with_its_server_and_the_record_says_so() {
    let user = User::new();
    let server = serve(&user);
    let mut run = Background::start(&mut user.sh(&["--network", "none"], "echo up; sleep 999"));
    run.stdout_until("up\n");
    drop(server);
    assert_eq!(run.0.wait().unwrap().code(), Some(125));

    eventually(|| user.json(&["sessions"])[0]["status"] == "failed" && user.sandbox_folders() == 0);
    let replay = user.stdout(&["replay"]);
    assert!(replay.contains("without stopping it") && replay.contains("sh #2: not seen to end"));
    assert!(user.stdout(&["verify"]).contains("verifies"));
}

#[test]
fn only_a_shared_server_without_the_jail_recommends_it() {
    let shared = "[server]\npublic_url = 'https://caged.example'";
    let jailed = format!("jail = true\n{shared}");
    for (config, recommends) in [("", false), (shared, true), (&jailed, false)] {
        let user = User::new();
        fs::create_dir_all(user.home()).unwrap();
        fs::write(user.home().join("config.toml"), config).unwrap();
        let mut server = serve(&user);
        user.stdout(&["list"]);
        let log = server.0.stderr.take().unwrap();
        drop(server);
        let log = std::io::read_to_string(log).unwrap();
        assert_eq!(log.contains("`jail = true`"), recommends, "{config}: {log}");
    }
}

#[test]
fn commands_that_start_together_share_one_server() {
    let user = User::new();
    let calls = [(); 6].map(|()| user.caged(&["keys", "create", "k"]).spawn().unwrap());
    assert!(calls.map(|call| call.wait_with_output().unwrap().status.success()) == [true; 6]);
    assert_eq!(user.stdout(&["keys", "list"]).matches(" k ").count(), 6);
}

#[test]
fn the_server_holds_none_of_its_starters_pipes() {
    let user = User::new();
    let script = format!("\"$0\" {} 3>&1", CONTAINER.join(" "));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_caged")]).env_remove("CAGED_API_URL");
    // The server has another working folder, and must find the same state.
    let output = shell.current_dir(user.0.path()).env("CAGED_HOME", "state").output().unwrap();
    assert!(output.status.success());
    assert_eq!(user.json(&["list"])[0]["status"], "running");
}

#[test]
fn a_dead_servers_address_gets_no_request() {
    let user = User::new();
    let stranger = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", stranger.local_addr().unwrap());
    fs::create_dir(user.home()).unwrap();
    let file = json!({"api_url": url, "api_key": "caged_sk_stale"});
    fs::write(user.home().join("client.json"), file.to_string()).unwrap();
    assert_eq!(user.stdout(&["version"]).lines().count(), 1);
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    drop(stranger);
    assert_eq!(user.json(&["list"]), json!([]));
}

#[test]
fn a_stale_address_that_fails_tls_does_not_hide_the_next_server() {
    let (other, user) = (User::with_box(&[]), User::new());
    let file = fs::read_to_string(other.home().join("client.json")).unwrap();
    fs::create_dir(user.home()).unwrap();
    fs::write(user.home().join("client.json"), file.replace("http:", "https:")).unwrap();
    // As a server does just before it replaces the file.
    let lock = fs::File::create(user.home().join("server.lock")).unwrap();
    lock.lock().unwrap();
    let list = user.caged(&["list", "--json"]).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(200));
    fs::remove_file(user.home().join("client.json")).unwrap();
    lock.unlock().unwrap();
    assert_eq!(list.wait_with_output().unwrap().stdout, b"[]\n");
}

#[test]
fn logs_show_the_last_events_with_their_commands_named() {
    let user = User::with_box(&[]);
    user.stdout(&["exec", "--", "touch", "a\x1b[2J"]);
    let log = user.stdout(&["logs", "--tail", "1"]);
    assert!(log.lines().count() == 1 && log.contains("touch #2: exit 0"), "{log}");
    assert!(user.stdout(&["logs"]).contains(r"/workspace/a\u{1b}[2J"));
}

#[test]
fn destroy_goes_on_past_a_wrong_name_and_never_guesses_one() {
    let user = User::with_box(&[]);
    assert_eq!(user.caged(&["destroy"]).output().unwrap().status.code(), Some(2));
    assert!(user.error(&["rm", "nothing", "box"]).contains("nothing"));
    assert_eq!(user.json(&["list"]), json!([]));
    user.stdout(&["rm", "--force", "nothing", "box"]);
}
