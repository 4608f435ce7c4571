use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::json;

use super::*;

fn error(text: &str) -> String {
    Config::parse(text).unwrap_err().to_string()
}

fn warnings(text: &str) -> Vec<String> {
    Config::parse(text).unwrap().warnings.iter().map(Remark::to_string).collect()
}

fn env(text: &str) -> Vec<String> {
    let pair = |(name, value): (String, Unexpanded)| {
        format!("{name}={}", value.expand(|_| None, &mut Vec::new()))
    };
    Config::parse(text).unwrap().env.into_iter().map(pair).collect()
}

#[test]
fn values_are_read_as_people_write_them() {
    let text = "template: node\nname: app\nworkdir: /srv\n\
        resources: {cpu: '4', memory: 1.5 GB, disk: 10G}\n\
        network: Allowlist\nallowed_hosts: a.test, b.test:443\ntimeout: 30m\n\
        checkpoints: Off\nautonomy: Probation\npackages: git\nbudget: $2.50\non_budget: Pause\nagents: codex\nsecrets: [A, B]\n\
        init_script: [npm ci, npm test]\nservices: {db: postgres -D /data}\n";
    let expected = json!({
        "template": "node", "name": "app", "workdir": "/srv",
        "cpus": 4, "memory_mb": 1536, "disk_gb": 10,
        "network_mode": "allowlist", "allowlist": ["a.test", "b.test:443"],
        "timeout": 1800, "checkpoints": "off", "autonomy": "probation", "packages": ["git"],
        "budget": 2.5, "on_budget": "pause", "agents": ["codex"], "secrets": ["A", "B"],
        "init_script": "set -e\nnpm ci\n(exit $?)\nnpm test\n",
        "services": {"db": "postgres -D /data"},
    });
    let config = Config::parse(text).unwrap();
    assert_eq!(config.sandbox, serde_json::from_value(expected).unwrap());
    assert_eq!(config.warnings, []);
}

#[test]
fn nothing_blanks_and_zeros_mean_the_defaults() {
    let blanks = "template: ''\nenv:\nrepo: ''\ncpus: 0\ntimeout: 0\nbudget:\nmounts: []";
    for text in ["", "# nothing\n", "---\n", "{}", "---\n---\n", blanks] {
        let config = Config::parse(text).unwrap();
        assert_eq!((config.sandbox, config.warnings), (CreateSandbox::default(), vec![]), "{text}");
    }
}

#[test]
#[cfg(unix)]
fn a_list_of_lines_ends_at_the_first_to_fail() {
    let config = Config::parse("init_script: [echo a, (exit 3) && true, echo b]").unwrap();
    let script = config.sandbox.init_script.unwrap();
    let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(3), b"a\n".into()));
}

#[test]
fn variables_stay_exactly_as_typed() {
    let text = "env:\n  A: 1.10\n  B: 007\n  C: True\n  D: no\n  E: 1e3\n  F:\n  G: ' x '\n";
    assert_eq!(env(text), ["A=1.10", "B=007", "C=True", "D=no", "E=1e3", "F=", "G= x "]);
    assert_eq!(env("env:\n- A=b=c\n- B: 2"), ["A=b=c", "B=2"]);
    assert_eq!(env("x-base: &base {A: 1, B: 1}\nenv: {B: 2, <<: *base}"), ["A=1", "B=2"]);
}

#[test]
fn a_key_beats_its_alias_and_says_so() {
    let text = "memory: 256\nresources:\n  memory: 1024\n";
    assert_eq!(Config::parse(text).unwrap().sandbox.memory_mb, Some(1024));
    assert_eq!(warnings(text), ["line 1: `memory`: `resources.memory` on line 3 wins; remove one"]);
}

#[test]
fn a_wrong_value_names_its_line_and_the_mend() {
    let cases = [
        ("resources:\n  cpu: 9", "line 2: `resources.cpu`: give from 1 to 8"),
        ("\nmemory: 2", "line 2: `memory`: give from 128MB to 8GB"),
        ("timeout: -5", "line 1: `timeout`: give a time above zero"),
        ("budget: 5,50", "line 1: `budget`: give an amount"),
        ("on_budget: stop", "line 1: `on_budget`: give destroy or pause"),
        ("secrets: [KEY=sk-1]", "line 1: `secrets`: give names alone"),
        ("network: off", "line 1: `network`: give full, allowlist or none"),
        ("network: allowlist", "line 1: `network`: list hosts"),
        ("allowed_hosts: []", "line 1: `allowed_hosts`: list hosts"),
        ("allowed_hosts:\n- *.a.test", "starts with `*`"),
        ("packages:\n- a\n  - b", "line 2: `packages`: give each name a line"),
        ("repo: git@a.test:app.git", "line 1: `repo`: give an address that starts with https://"),
        ("env:\n  A: [1]", "line 2: `env.A`: give one value"),
        ("env:\n  A=1\n  B=2", "line 2: `env`: put indented lines below it"),
        ("env:\n  A: !secret a", "line 2: `!` starts a YAML tag"),
        ("env:\n  A: caf\u{fffd}", "line 2: `env.A`: a character is unreadable"),
        ("services:\n  db: {image: postgres}", "line 2: `services.db`: give the shell line"),
        ("name: a\nmounts: [./data]", "line 2: `mounts`: write it as HOST:GUEST"),
        ("mounts:\n  - ./data: /data", "line 2: `mounts`: give each a line without spaces"),
        (
            "autonomy: autonomous",
            "line 1: `autonomy`: a file never lifts every question; use --autonomy",
        ),
        ("checkpoints: always", "line 1: `checkpoints`: give off, files or memory"),
        ("name: a\nname: b", "line 2: `name` is set twice"),
        ("name: a\n---\nname: b", "line 2: a second document"),
        ("resources:\n\tcpu: 2", "use spaces, not tabs"),
        ("env:\n\u{a0}\u{a0}A: 1", "line 2: replace the no-break spaces"),
        ("name:\u{a0}a\ncpus: 1", "replace the no-break spaces"),
        ("```yaml\ncpus: 1\n```", "remove the Markdown fence"),
        ("template:node", "line 1: write one setting to a line"),
        ("name: a\n\0network: none", "line 2: this is not text"),
    ];
    for (text, expected) in cases {
        assert!(error(text).contains(expected), "{text:?}: {}", error(text));
    }
}

#[test]
fn include_cannot_name_a_path_outside_the_project() {
    for path in ["../key", "a/../../key", "/etc/passwd", "~/.ssh", r"..\key", r"C:\key"] {
        let error = error(&format!("include:\n- .env\n- {path}"));
        assert!(error.starts_with("line 3: `include`: give a path inside"), "{error}");
    }
    assert_eq!(Config::parse("include: ./my data/").unwrap().include, ["my data"]);
}

#[test]
fn keys_without_effect_warn() {
    let text = "tempalte: a\nresources:\n  cpus: 2\nbranch: b\nInit-Script: c\nzzz: 1\n\
        isolation: container\nnetwork: full\nallowed_hosts: a.test\nbudget: 0";
    let expected = [
        "line 1: `tempalte` is not a key; did you mean `template`?",
        "line 3: `resources.cpus` is not a key; did you mean `resources.cpu`?",
        "line 4: `branch` is not a key; did you mean `repo.branch`?",
        "line 5: `Init-Script` is not a key; did you mean `init_script`?",
        "line 6: `zzz` is not a key; `caged init --schema` lists the keys",
        "line 7: `isolation`: a file never sets this; use --isolation",
        "line 9: `allowed_hosts`: has no effect in the mode `full`; use the mode `allowlist`",
        "line 10: `budget`: this sets no budget; give dollars above zero",
    ];
    assert_eq!(warnings(text), expected);
    assert_eq!(Config::parse(text).unwrap().sandbox.isolation, None);
}

#[test]
fn a_hostile_file_is_bounded_and_cannot_steer_the_terminal() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let laughs = format!("x-0: &a0 ha\n{}", (1..12).map(level).collect::<String>());
    assert!(error(&laughs).contains("holds too much"));
    assert!(error(&"- ".repeat(100_000)).contains("nested deeper"));
    assert!(error("a: &a [*a]").contains("inside its own anchor"));
    assert!(warnings(r#""\e[2J": 1"#)[0].contains(r"`\u{1b}[2J`"));
    assert_eq!(warnings(&(0..999).map(|n| format!("k{n}: 1\n")).collect::<String>()).len(), 20);
}

#[test]
fn the_schema_has_exactly_the_keys_that_are_read() {
    let schema: serde_json::Value = serde_json::from_str(crate::SCHEMA).unwrap();
    let mut described = BTreeSet::new();
    for (key, property) in schema["properties"].as_object().unwrap() {
        assert!(property["description"].is_string(), "{key}");
        let inner = property["properties"].as_object().into_iter().flat_map(|map| map.keys());
        described.extend(inner.map(|inner| format!("{key}.{inner}")).chain([key.clone()]));
    }
    assert_eq!(described, Config::parse("").unwrap().keys.into_iter().collect());
}

proptest! {
    #[test]
    fn whatever_is_said_of_a_file_is_printable(
        text in r#"(env|repo|include|cpus|<<|&a|\*a|: |- |\n|  |[\[\]{}"'$=|!?é\x1b\t]|\\e){0,30}"#
    ) {
        let remarks = Config::parse(&text).map_or_else(|error| vec![error], |config| config.warnings);
        prop_assert!(remarks.iter().all(|remark| !remark.to_string().contains(char::is_control)));
    }
}
