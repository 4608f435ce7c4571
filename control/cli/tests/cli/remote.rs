//! A client that shares no files with its server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::user::{Background, CONTAINER, User, fail, read_until, split, succeed, with_input};

/// An operator whose server has a sandbox, and a guest of theirs with another state folder.
struct Pair {
    operator: User,
    client: User,
    url: String,
}

impl Pair {
    fn new() -> Self {
        let operator = User::with_box(&[]);
        let file = fs::read(operator.home().join("client.json")).unwrap();
        let file: Value = serde_json::from_slice(&file).unwrap();
        Self { url: file["api_url"].as_str().unwrap().to_owned(), operator, client: User::new() }
    }

    fn key(&self, scope: &str) -> String {
        self.operator.stdout(&["keys", "create", "laptop", "--scope", scope])
    }

    fn caged(&self, key: &str, args: &[&str]) -> Command {
        let mut command = self.client.caged(args);
        command.env("CAGED_API_URL", format!("{}/", self.url)).env("CAGED_API_KEY", key);
        // Nothing listens there, and a loopback server is reached directly.
        command.env("ALL_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "");
        command.current_dir(self.client.0.path());
        command
    }
}

#[test]
fn client_commands_need_only_an_address_and_a_key() {
    let pair = Pair::new();
    let key = pair.key("sandbox");
    let caged = |args: &[&str]| succeed(&mut pair.caged(&key, args));
    fs::write(pair.client.0.path().join("note"), "hi\n").unwrap();

    caged(&["cp", "note", "box:"]);
    assert_eq!(caged(&["exec", "box", "cat note"]), "hi\n");
    assert!(caged(&["list"]).contains("box") && caged(&["logs", "box"]).contains("cat note"));
    assert_eq!(caged(&[&CONTAINER[..], &["--", "echo", "once"]].concat()), "once\n");
    let mounted = fail(&mut pair.caged(&key, &["run", "--mount", ".:/data"]));
    assert!(mounted.contains("needs the local server"), "{mounted}");
    assert!(caged(&["verify"]).contains("verifies"));
    assert!(fail(&mut pair.caged(&key, &["run", "--pcap", "a"])).contains("the local server"));
    let mut import = pair.caged(&key, &["image", "import", "-", "--name", "a"]);
    let refusal = fail(with_input(&mut import, vec![0; 32 << 20]));
    assert!(refusal.contains("import an image"), "{refusal}");
    assert!(!pair.client.home().exists());
}

#[test]
fn a_key_does_what_its_scope_allows_until_it_is_revoked() {
    let pair = Pair::new();
    let key = pair.key("read_only");
    succeed(&mut pair.caged(&key, &["status", "box"]));
    fail(&mut pair.caged(&key, &["exec", "box", "touch a"]));
    pair.operator.exec("test ! -e a");

    let keys = pair.operator.json(&["keys", "list"]);
    let listed = keys.as_array().unwrap().iter().find(|key| key["name"] == "laptop").unwrap();
    pair.operator.stdout(&["keys", "revoke", listed["id"].as_str().unwrap()]);
    assert!(fail(&mut pair.caged(&key, &["list"])).contains("check CAGED_API_KEY"));
}

#[test]
fn an_approved_login_lasts_until_logout_and_serves_one_address() {
    let Pair { operator, client, url } = &Pair::new();
    let mut login = Background::start(&mut client.caged(&["login", url]));
    let line = read_until(login.0.stderr.as_mut().unwrap(), "\n");
    operator.stdout(&["login", "approve", line.split_whitespace().last().unwrap()]);
    assert!(login.0.wait().unwrap().success());

    let saved = client.home().join("login.json");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(client.exec("hostname"), "box\n");
    let elsewhere = fail(client.caged(&["list"]).env("CAGED_API_URL", "http://127.0.0.1:1"));
    assert!(elsewhere.contains("there is no key for http://127.0.0.1:1"), "{elsewhere}");

    client.stdout(&["logout"]);
    assert_eq!(client.stdout(&["list", "--format", "json"]), "[]\n");
}

#[test]
fn a_manual_login_is_saved_only_if_its_key_works() {
    let pair = Pair::new();
    let login = || pair.client.caged(&["login", "--manual", &pair.url]);
    assert!(fail(with_input(&mut login(), "caged_sk_wrong\n")).contains("does not accept the key"));
    assert!(!pair.client.home().exists());
    succeed(with_input(&mut login(), pair.key("full").replace('\n', "\r\n")));
    assert_eq!(pair.client.status(), "running");
}

#[test]
fn a_wrong_address_gets_one_sentence() {
    for (url, expected) in [
        ("localhost:8080", "write it as in https://"),
        ("http://127.0.0.1:1", "cannot reach http://127.0.0.1:1: Connection refused"),
    ] {
        let user = User::new();
        let mut list = user.caged(&["list"]);
        let (code, _, stderr) =
            split(list.env("CAGED_API_URL", url).env("CAGED_API_KEY", "k").output().unwrap());
        assert!(code == Some(1) && stderr.contains(expected), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
}
