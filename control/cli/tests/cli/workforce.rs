//! `caged role`, `caged persona` and `caged shift`.

use crate::user::{User, split, succeed, with_input};

const ROLE: &str = "\
name: greeter
job_title: Greeter
category: support
budget: $5
kpis:
  - {metric: completion_rate, at_least: 50}
harness:
  command: printf '%s\\033[2J\\n' \"$CAGED_TASK\" | tee said; [ \"$CAGED_TASK\" != stay ] || sleep 600
  sandbox: {network_mode: none}
";

#[test]
fn a_persona_from_a_role_works_shifts_and_outlasts_its_server() {
    let user = User::new();
    succeed(with_input(&mut user.caged(&["role", "publish", "-f", "-"]), ROLE));
    let forked = user.stdout(&["role", "fork", "greeter@1", "copy"]).replace("Greeter", "Host");
    succeed(with_input(&mut user.caged(&["role", "publish", "-f", "-"]), forked));
    assert!(user.stdout(&["role", "search", "host"]).contains("copy@2"));
    user.stdout(&["persona", "hire", "lead", "--title", "Lead"]);
    user.stdout(&[
        "persona",
        "hire",
        "one",
        "--role",
        "greeter",
        "--manager",
        "lead",
        "--env",
        "A=1",
    ]);
    assert!(user.stdout(&["persona", "reports", "lead"]).contains("Greeter"));

    let start = ["shift", "start", "one", "--isolation", "container", "--task"];
    let work = user.caged(&[&start[..], &["--hi $(id)", "--wait"]].concat()).output().unwrap();
    let (code, printed, said) = split(work);
    assert!(code == Some(0) && printed.ends_with("\n--hi $(id)\\u{1b}[2J\n"), "{printed}{said}");
    assert!(said.contains("the tier probation is not enforced"), "{said}");
    user.stdout(&["wake", "last"]);
    assert!(user.stdout(&["exec", "last", "--", "cat", "said"]).starts_with("--hi"));
    user.stdout(&["destroy", "last"]);

    user.stdout(&[&start[..], &["stay"]].concat());
    user.kill_server();
    assert_eq!(user.json(&["shift", "show"])["status"], "interrupted");
    let shown = user.stdout(&["persona", "show", "one"]);
    assert!(shown.contains("completion_rate at least 50: met, at 100.00"), "{shown}");
    assert_eq!(user.json(&["persona", "show", "one"])["shift_count"], 2);
    user.stdout(&["destroy", "last"]);
}
