//! An operator's file.

use std::net::Ipv4Addr;

use caged_trust::FileAction::Write;
use caged_trust::RuleFile;

use crate::session::Session;

#[test]
fn rules_match_programs_changes_and_hosts() {
    let mut session = Session::with_rules(
        r#"rule = [
            { name = "teardown", points = -40, program = "{terraform,tofu}", args = ["destroy", "*prod*"] },
            { name = "ci_edited", points = -10, changes = "./.github/" },
            { name = "paste", points = -35, host = "*.Paste.example" },
            { name = "linted", points = 2, program = "ruff" },
        ]"#,
    );
    session.run("terraform destroy");
    let program = session.run("tofu -chdir=envs/prod/a destroy");
    session.end(program, 0);
    let editor = session.run("vi");
    session.file(editor, Write, "/workspace/.github/workflows/ci.yml");
    session.reach("a.paste.example", None);
    session.run("python3 -m ruff check");
    session.run("ruff check");
    assert_eq!(
        session.take(),
        "teardown -40 tofu; ci_edited -10 /workspace/.github/workflows/ci.yml; \
         paste -35 a.paste.example; linted 2 ruff"
    );
}

#[test]
fn an_error_names_its_line_and_its_mend() {
    let cases = [
        ("\nknown_host = []", "line 2: unknown field `known_host`, expected `known_hosts`"),
        ("known_hosts = [\n'x']", "line 2: invalid IPv4"),
        ("[[rule]]\nname = 'a'\npoints = -1", "line 2: give this rule exactly one of"),
        ("[[rule]]\nname = 'a'\npoints = -101\nhost = 'a'", "line 3: give points from"),
        ("[[rule]]\nname = 'sudo_chmod'\npoints = 1\nhost = 'a'", "line 2: sudo_chmod is a built"),
        ("[[rule]]\nname = 'a'\npoints = 1\nprogram = 'git push'", "line 4: give the program's"),
        ("[[rule]]\nname = 'a'\npoints = 1\nchanges = '{a'", "line 4: \"{a\" is not a glob"),
    ];
    for (text, expected) in cases {
        let error = text.parse::<RuleFile<Ipv4Addr>>().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
