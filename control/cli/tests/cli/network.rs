//! The network flags, and `config.toml`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use crate::user::{User, split};

fn configured(config: &str) -> User {
    let user = User::new();
    fs::create_dir(user.home()).unwrap();
    fs::write(user.home().join("config.toml"), config).unwrap();
    user
}

#[test]
fn an_allowlist_and_the_environments_proxy_are_obeyed_and_replayed() {
    caged_netns::test(
        "network::an_allowlist_and_the_environments_proxy_are_obeyed_and_replayed",
        || {
            let proxy = TcpListener::bind("127.0.0.1:3128").unwrap();
            std::thread::spawn(move || {
                let (mut tunnel, _) = proxy.accept().unwrap();
                for answer in ["HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\nproxied\n"] {
                    assert!(tunnel.read(&mut [0; 999]).unwrap() > 0);
                    tunnel.write_all(answer.as_bytes()).unwrap();
                }
            });
            let user = User::new();
            let mut run =
                user.sh(&["--allowlist", "a.test, https://b.test/x,"], "curl -sf b.test c.test");
            let (code, stdout, stderr) =
                split(run.env("HTTPS_PROXY", "127.0.0.1:3128").output().unwrap());
            assert_eq!((code, stdout.as_str()), (Some(22), "proxied\n"), "{stderr}");
            assert!(stderr.contains("the network refused: c.test:80 is not on"), "{stderr}");
            let replay = user.stdout(&["replay"]);
            for line in [
                "network allowlist a.test b.test",
                "connect  tcp b.test:80",
                "denied   tcp c.test:80",
                "(rule: allowlist)",
            ] {
                assert!(replay.contains(line), "{replay}");
            }
        },
    );
}

#[test]
fn a_wrong_setting_names_its_line() {
    for (config, expected) in [
        ("[egress]\nallow_privat = []", "line 2: unknown field `allow_privat`"),
        ("[egress]\n\nallow_private = ['a b']", "line 3: \"a b\" is not a name"),
        (
            "[egress.routes]\n'a.test' = '127.0.0.1:1'",
            "line 2: \"a.test\" is not a name and a port",
        ),
        ("egress.extra_ca = ['config.toml']", "holds no readable certificate"),
        ("[egress", "line 1: "),
    ] {
        let (code, _, stderr) = split(configured(config).sh(&[], "true").output().unwrap());
        assert!(code == Some(125) && stderr.contains(expected), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
}

#[test]
fn an_unusable_proxy_stops_only_a_sandbox_with_a_network() {
    let user = User::new();
    let run = |flags| {
        split(user.sh(flags, "true").env("https_proxy", "socks5://a.test").output().unwrap())
    };
    let (code, _, stderr) = run(&[]);
    assert!(code == Some(125) && stderr.contains("HTTPS_PROXY is unusable"), "{stderr}");
    assert_eq!(run(&["--network", "none"]).0, Some(0));
}

#[test]
fn allow_changes_what_a_running_sandbox_reaches() {
    caged_netns::test("network::allow_changes_what_a_running_sandbox_reaches", || {
        let server = TcpListener::bind((caged_netns::PUBLIC, 80)).unwrap();
        std::thread::spawn(move || {
            for mut connection in server.incoming().flatten() {
                let _ = connection.read(&mut [0; 999]);
                let _ = connection.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
            }
        });
        let (user, host) = (User::new(), &caged_netns::PUBLIC.to_string());
        let reaches = || {
            let curl = user.caged(&["exec", "--", "curl", "-sf", host]).output();
            curl.unwrap().status.success()
        };
        user.stdout(&["run", "--isolation", "container", "--name", "box"]);
        assert!(user.error(&["allow", "box", "a.test"]).contains("--only") && reaches());

        user.stdout(&["allow", "box", "--only", "a.test"]);
        assert!(!reaches());
        let list = user.stdout(&["allow", "box", host]);
        assert!(list == format!("allowlist: a.test, {host}\n") && reaches(), "{list}");
        user.stdout(&["allow", "box", "--remove", host]);
        assert!(!reaches());
        assert!(user.error(&["allow", "box", "--remove", host]).contains("is not an entry"));
        assert_eq!(user.stdout(&["allow", "box", "--remove", "a.test"]), "none\n");
    });
}
