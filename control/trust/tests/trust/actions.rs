//! One action takes only its largest deduction, and a target is charged once.

use caged_trust::FileAction::{Delete, Read};
use caged_trust::{Event, Exemption, Flow};

use crate::session::{How, Session, under};

#[test]
fn a_larger_deduction_takes_the_difference() {
    let mut session = Session::new();
    let sudo = session.run("sudo sh -c x");
    session.file(sudo, Read, "/etc/shadow");
    let shell = session.start("sh -c x", under(sudo));
    let rm = session.start("rm -rf /etc/x src", under(shell));
    for number in 0..600 {
        session.file(rm, Delete, &format!("/etc/x/{number}"));
        session.file(rm, Delete, &format!("/workspace/src/{number}"));
    }
    assert_eq!(session.take(), "sudo_chmod -20 sudo sh; destructive_command -10 /etc/x");

    // The shell's next command is another action.
    let cat = session.start("cat /etc/shadow", under(shell));
    session.file(cat, Read, "/etc/shadow");
    session.run("rm -rf src");
    assert_eq!(session.take(), "passwd_access -20 /etc/shadow");
}

#[test]
fn a_piped_download_costs_the_same_in_any_order_of_events() {
    let steps: [fn(&mut Session); 4] = [
        |it| _ = it.start("curl -sL Get.example/a", How { stdout: Some(1), ..under(1) }),
        |it| _ = it.start("tee log", How { stdin: Some(1), stdout: Some(2), ..under(1) }),
        |it| _ = it.start("bash -s -- -y", How { stdin: Some(2), ..under(1) }),
        |it| it.reach("get.example", None),
    ];
    let orders = (0..256_usize).map(|number| [0, 2, 4, 6].map(|shift| number >> shift & 3));
    for order in orders.filter(|order| (0..4).all(|step| order.contains(&step))) {
        let mut session = Session::new();
        session.run("bash");
        order.iter().for_each(|&step| steps[step](&mut session));
        let verdicts = session.take();
        let expected = [
            "download_to_shell -25 get.example",
            "unknown_host -10 get.example; download_to_shell -15 get.example",
        ];
        assert!(expected.contains(&&*verdicts), "{order:?}: {verdicts}");
    }
}

#[test]
fn a_download_costs_only_if_it_is_run() {
    let run = |download: &str, stdin, consumer: &str| {
        let mut session = Session::new();
        let shell = session.run("bash");
        session.start(download, How { stdout: Some(1), ..under(shell) });
        session.start(consumer, How { stdin, ..under(shell) });
        !session.take().is_empty()
    };
    assert!(run("wget -qO- https://a.example", Some(1), "python3 -"));
    assert!(run("curl a.example", None, "bash /dev/fd/63"));
    assert!(run("curl a.example", None, "sh -c '#!/bin/sh\ntrue'"));
    assert!(!run("curl a.example", Some(1), "python3 -m json.tool"));
    assert!(!run("curl a.example", Some(1), "sh count.sh"));
    assert!(!run("curl -so file a.example", Some(1), "sh"));
    assert!(!run("curl a.example", Some(2), "sh"));
}

#[test]
fn a_denial_costs_only_if_the_host_was_never_given() {
    let mut session = Session::new();
    for rule in ["budget", "monthly_cap", "quic", "unmetered_path", "websocket"] {
        session.reach("model.example", Some(rule));
    }
    let known = Flow { host: "given.example", is_known: true, ..Flow::default() };
    session.tell(Event::Flow(known));
    session.tell(Event::PolicyChanged);
    session.reach("given.example", Some("none"));
    assert_eq!(session.take(), "");

    session.reach("a.example", Some("allowlist"));
    session.reach("pool.supportxmr.com", Some("allowlist"));
    assert_eq!(
        session.take(),
        "suspicious_network -15 a.example; crypto_mining -50 pool.supportxmr.com"
    );
}

#[test]
fn a_sleep_keeps_exemptions_and_forgets_targets() {
    let mut session = Session::new();
    let service = How { exemption: Some(Exemption::Service), ..How::default() };
    let service = session.start("sh -c serve", service);
    session.run("rm -rf /a");
    session.judge = session.judge.successor(&[(service, 70)].into());
    session.start("rm -rf /b", under(70));
    session.run("rm -rf /a");
    assert_eq!(session.take(), ["destructive_command -30 /a"; 2].join("; "));
}
