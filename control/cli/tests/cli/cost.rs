//! Calls to a scripted model, and what the commands show of their cost.

use std::fs;
use std::process::Command;

use caged_scripted::{Reply, Request, Server};
use serde_json::json;

use crate::user::{Background, User, read_until, split, succeed, with_input};

pub const KEY: &str = "sk-ant-made-up";

/// `ask MODEL` makes one call.
const ASK: &str = r#"ask() {
    curl -sSf -o /dev/null https://api.anthropic.com/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" \
        -d '{"model":"'$1'","max_tokens":99,"system":"Be brief.","messages":[{"role":"user","content":"List\u001b[2J it"}]}'
}"#;

/// A user with a key to a model that always asks for the same.
pub fn with_model() -> (User, Server) {
    with_script(|_| Reply::text("Sure.").and_tool("Bash", json!({"command": "ls"})))
}

/// At Sonnet's $3 and $15 a million, each call costs $0.045.
pub fn with_script(reply: fn(&Request) -> Reply) -> (User, Server) {
    let model = Server::https(KEY, move |asked| reply(asked).tokens(10_000, 1000)).unwrap();
    let user = User::new();
    fs::create_dir(user.home()).unwrap();
    fs::write(user.home().join("ca.pem"), model.ca_pem()).unwrap();
    let route = format!("routes.'api.anthropic.com:443' = '{}'", model.address());
    fs::write(user.home().join("config.toml"), format!("[egress]\nextra_ca = ['ca.pem']\n{route}"))
        .unwrap();
    fs::write(user.home().join("prices.toml"), "compute.small = 0").unwrap();
    // As PowerShell saves it.
    let key: Vec<_> =
        format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    succeed(with_input(&mut user.caged(&["secrets", "set", "ANTHROPIC_API_KEY"]), key));
    (user, model)
}

pub fn run(user: &User, flags: &[&str], script: &str) -> Command {
    user.sh(
        &[&["--name", "box", "--secrets", "ANTHROPIC_API_KEY"], flags].concat(),
        &format!("{ASK}; {script}"),
    )
}

/// Columns may be of any width.
#[track_caller]
fn assert_shows(output: &str, expected: &[&str]) {
    let squeezed = output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    for words in expected {
        assert!(squeezed.contains(words), "no {words:?} in:\n{output}");
    }
}

#[test]
fn every_view_shows_what_the_calls_cost() {
    caged_netns::test("cost::every_view_shows_what_the_calls_cost", || {
        let (user, model) = with_model();
        let script = "ask claude-sonnet-4-6 && ask unlisted && echo A=1 > .env && cat .env";
        let (code, _, receipt) = split(run(&user, &["--budget", "5"], script).output().unwrap());
        assert_eq!(code, Some(0), "{receipt}");
        assert_eq!(model.calls()[0].keys(), [KEY]);
        // The fallback's $20 and $75 make the second $0.275.
        assert_shows(
            &receipt,
            &[
                "models $0.32 for 2 calls (unlisted): 20,000 tokens in, 2,000 out",
                "unlisted 1 call had no listed price",
                "budget $0.32 of $5.00\n",
                "trust 75 good: env_secrets_access -25",
            ],
        );
        assert_shows(&user.stdout(&["list", "--all"]), &["$0.32 of $5.00 75 good"]);
        assert_shows(&user.stdout(&["sessions"]), &["$0.32 75 good"]);
        assert_shows(
            &user.stdout(&["usage"]),
            &["claude-sonnet-4-6 1 10,000 1,000 $0.045", " 2 20,000 2,000 $0.32"],
        );
        let replay = user.stdout(&["replay"]);
        assert_shows(
            &replay,
            &[
                "model claude-sonnet-4-6: 10,000 in, 1,000 out, $0.045",
                "$0.275, at the fallback price",
                "tool Bash {\"command\":\"ls\"}",
                "[trust -25 env_secrets_access, now 75]",
            ],
        );

        let call = replay.lines().find(|line| line.contains("  model  ")).unwrap();
        let call = user.stdout(&["replay", "--call", call.split_whitespace().next().unwrap()]);
        let said = "system\n  | Be brief.\nuser\n  | List\\u{1b}[2J it\nreply\n  | Sure.\n  | -> Bash {\"command\":\"ls\"}\n";
        assert!(call.ends_with(said), "{call}");
        assert!(user.error(&["replay", "--call", "1"]).contains("no metered call"));
    });
}

#[test]
fn a_run_that_spends_its_budget_says_so_and_keeps_its_files() {
    caged_netns::test("cost::a_run_that_spends_its_budget_says_so_and_keeps_its_files", || {
        let (user, model) = with_model();
        let script =
            "echo saved > work; for n in 1 2 3 4 5; do ask claude-sonnet-4-6; done; sleep 999";
        let flags = ["--budget", "0.10", "--no-record-prompts"];
        let (code, _, stderr) = split(run(&user, &flags, script).output().unwrap());
        assert_eq!((code, model.calls().len()), (Some(137), 3), "{stderr}");
        assert_shows(
            &stderr,
            &[
                "it has spent $0.135 of its budget of $0.10",
                "`caged pull cage_",
                "$0.135 of $0.10: exhausted",
            ],
        );
        let replay = user.stdout(&["replay", "box"]);
        assert_shows(
            &replay,
            &["budget warning: $0.09 of $0.10", "budget exhausted: $0.135", "tool Bash [asked"],
        );

        let copy = user.0.path().join("work");
        user.stdout(&["cp", "box:work", copy.to_str().unwrap()]);
        assert_eq!(fs::read_to_string(copy).unwrap(), "saved\n");
        user.stdout(&["destroy", "box"]);
        assert_eq!(user.json(&["status", "box"])["has_last_snapshot"], false);
    });
}

#[test]
fn a_run_that_is_paused_for_its_budget_says_how_to_go_on() {
    caged_netns::test("cost::a_run_that_is_paused_for_its_budget_says_how_to_go_on", || {
        let (user, _model) = with_model();
        let script = "ask claude-sonnet-4-6; until [ -e go ]; do sleep 0.1; done; echo done";
        let mut run = Background::start(&mut run(
            &user,
            &["--budget", "0.01", "--on-budget", "pause"],
            script,
        ));
        let said = read_until(run.0.stderr.as_mut().unwrap(), "the command then goes on\n");
        assert!(said.contains("`caged budget cage_"), "{said}");
        assert!(user.error(&["budget", "box", "0.02"]).contains("spent $0.045 already"));
        assert_eq!(
            user.stdout(&["budget", "box", "$1"]),
            "$0.045 of $1.00 spent; after $0.955 more it is paused\n"
        );
        user.exec("touch go");
        run.stdout_until("done\n");
        assert!(run.0.wait().unwrap().success());
    });
}

#[test]
fn an_estimate_adds_tokens_and_minutes() {
    let user = User::new();
    let work = [
        "estimate",
        "--sessions",
        "90",
        "--minutes",
        "25",
        "--tokens-in",
        "120k",
        "--tokens-out",
        "0.02M",
    ];
    for prices in
        [&["--price-in", "3", "--price-out", "$15"][..], &["--model", "claude-sonnet-4-6"]]
    {
        assert_shows(
            &user.stdout(&[&work, prices].concat()),
            &["models $59.40", "compute $4.50", "total $63.90"],
        );
    }
    assert!(user.error(&work).contains("name a model"));
}

#[test]
fn a_session_is_rewound_to_a_turn_after_its_sandbox_is_gone() {
    caged_netns::test("cost::a_session_is_rewound_to_a_turn_after_its_sandbox_is_gone", || {
        let (user, _model) = with_model();
        let script = "for turn in 1 2; do echo $turn > turn; ask claude-sonnet-4-6; done; rm turn";
        succeed(&mut run(&user, &[], script));
        let checkpoints = user.json(&["snapshot", "list", "box", "--checkpoints"]);
        let [second, first] = &checkpoints.as_array().unwrap()[..] else { panic!("{checkpoints}") };
        let (session, at) = (first["session_id"].as_str().unwrap(), &second["sequence"]);

        let at = at.as_u64().unwrap();
        for (at, checkpoint, turn) in [(at - 1, first, "1\n"), (at, second, "2\n")] {
            let fork = user.caged(&["fork", session, "--at", &at.to_string()]).output().unwrap();
            let (_, id, said) = split(fork);
            assert!(said.contains(checkpoint["id"].as_str().unwrap()), "{said}");
            assert_eq!(user.stdout(&["exec", id.trim_end(), "cat turn"]), turn);
        }
        assert!(user.error(&["fork", session, "--at", "1"]).contains("no checkpoint"));
        assert!(user.error(&["fork", session, "--at", "9999"]).contains("has events 1 to"));

        succeed(&mut run(&user, &["--checkpoints", "off"], script));
        assert_eq!(user.json(&["snapshot", "list", "--checkpoints"]), json!([]));
    });
}
