//! Whatever a guest reports.

use caged_trust::{Event, FileAction, Flow, Judge, Start};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

/// Pieces that the rules look for, run together with others that could split a character.
fn word() -> impl Strategy<Value = String> {
    let pieces = "rm sh python node sudo curl wget git npm pip psql chmod busybox xmrig install - -- \
                  -r -c -m -o / .. /etc/passwd /workspace .env :// @ = ' drop\ttable é İ 🦀";
    vec(select(Vec::from_iter(pieces.split(' '))), 0..4).prop_map(|pieces| pieces.concat())
}

proptest! {
    #[test]
    fn no_events_panic_or_earn_without_limit(
        steps in vec((0..9_u8, 0..6_u64, option::of(0..6_u64), vec(word(), 0..6), word()), 0..60),
    ) {
        let mut judge = Judge::new("/workspace", [].into());
        let mut earned = 0;
        for (kind, program, other, argv, text) in &steps {
            let (program, other) = (*program, *other);
            let file = |action| Event::File { program: other, action, path: text };
            let event = match kind {
                0 => Event::Ended { program, exit_code: Some(0) },
                1 => file(FileAction::Read),
                2 => file(FileAction::Delete),
                3 => file(FileAction::Rename(argv.first().unwrap_or(text))),
                4 => Event::Flow(Flow { host: text, ..Flow::default() }),
                _ => Event::Started(Start {
                    program,
                    parent: other,
                    argv,
                    executable: (*kind == 5).then_some(text),
                    cwd: Some(text),
                    stdin_file: Some(text),
                    stdin_pipe: other,
                    stdout_pipe: Some(program),
                    exemption: None,
                }),
            };
            judge.read_file("/workspace/requirements.txt", text);
            if let Some(verdict) = judge.judge(event) {
                prop_assert!(verdict.points != 0 && (-50..=5).contains(&verdict.points));
                earned += verdict.points.max(0);
            }
        }
        prop_assert!(earned <= 34);
    }
}

#[test]
fn a_long_target_is_cut() {
    let argv = ["rm".into(), "-r".into(), format!("/{}", "é".repeat(60_000))];
    let start = Event::Started(Start { argv: &argv, ..Start::default() });
    let verdict = Judge::new("/workspace", [].into()).judge(start).unwrap();
    assert_eq!(verdict.target.len(), 255);
}
