//! `caged alerts`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use crate::user::{User, eventually, succeed, with_input};

#[test]
fn a_one_shots_alert_is_sent_through_the_proxy_listed_and_resolved() {
    caged_netns::test(
        "alerts::a_one_shots_alert_is_sent_through_the_proxy_listed_and_resolved",
        || {
            let (proxy, (seen, requests)) =
                (TcpListener::bind("127.0.0.1:3128").unwrap(), mpsc::channel());
            std::thread::spawn(move || {
                for mut tunnel in proxy.incoming().flatten() {
                    let mut all = String::new();
                    for end in ["\r\n\r\n", "}"] {
                        while !all.ends_with(end) {
                            let mut bytes = [0; 4096];
                            let count = tunnel.read(&mut bytes).unwrap();
                            assert!(count > 0);
                            all += &String::from_utf8_lossy(&bytes[..count]);
                        }
                        tunnel.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                    }
                    seen.send(all).unwrap();
                }
            });
            let (user, url) = (User::new(), "http://hooks.chat.test/made-up-token\n");
            let mut set = user.caged(&["alerts", "channel", "slack"]);
            let channels = succeed(with_input(set.env("HTTPS_PROXY", "127.0.0.1:3128"), url));
            assert!(channels.contains("slack    on     ….chat.test/…\n"), "{channels}");
            assert!(user.error(&["alerts", "channel", "slack", url]).contains("pipe it in"));
            assert!(user.stdout(&["alerts", "test"]).contains("slack    delivered"));
            let rule = user.stdout(&["alerts", "rules", "trust_score_low", "score_threshold=80"]);
            assert!(rule.contains("score_threshold=80"), "{rule}");

            succeed(&mut user.sh(&["--name", "nosy"], "echo A=1 > .env; cat .env"));
            let [_, sent] =
                [(); 2].map(|()| requests.recv_timeout(Duration::from_secs(60)).unwrap());
            assert!(sent.starts_with("CONNECT hooks.chat.test:80 "), "{sent}");
            assert!(sent.contains("The trust score of nosy fell to 75"), "{sent}");
            eventually(|| user.stdout(&["alerts", "deliveries"]).matches("delivered").count() == 3);

            assert!(user.stdout(&["alerts"]).contains("env_secrets_access (-25)"));
            user.stdout(&["alerts", "resolve", user.json(&["alerts"])[0]["id"].as_str().unwrap()]);
            assert_eq!(user.stdout(&["alerts"]), "");
            assert!(user.stdout(&["alerts", "list", "--all"]).contains("(resolved)"));
            assert!(
                user.stdout(&["alerts", "channel", "slack", "--remove"]).contains("slack    off\n")
            );
        },
    );
}
