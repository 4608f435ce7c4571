//! `caged dashboard`, without a browser.

use std::process::Command;

use crate::user::{User, split, succeed};

fn curl(args: &[&str]) -> String {
    succeed(Command::new("curl").args(["-sS", "--noproxy", "*"]).args(args))
}

#[test]
fn the_link_leads_to_the_embedded_page_and_signs_in_once() {
    let user = User::with_box(&[]);
    let (code, link, hints) = split(user.caged(&["dashboard", "box"]).output().unwrap());
    assert_eq!(code, Some(0), "{hints}");
    let (server, rest) = link.trim().split_once("/#/sign-in/").unwrap();
    let (ticket, session) = rest.split_once("/sessions/").unwrap();
    assert_eq!(user.json(&["sessions"])[0]["id"], session);
    let port = server.rsplit_once(':').unwrap().1;
    assert!(hints.contains(&format!("ssh -L {port}:127.0.0.1:{port}")), "{hints}");

    assert_eq!(curl(&[server]), caged_dashboard::INDEX_HTML);
    let (url, body) = (format!("{server}/v1/auth/browser"), format!(r#"{{"ticket":"{ticket}"}}"#));
    assert!(curl(&[&url, "-d", &body]).starts_with(r#"{"proof":"#));
    assert!(curl(&[&url, "-d", &body]).contains("used up"));
    assert!(!user.stdout(&["dashboard", "--no-open"]).contains("/sessions/"));
    assert!(user.error(&["dashboard", "nowhere"]).contains("no session or sandbox matches"));
    user.stdout(&["destroy", "box"]);
}
