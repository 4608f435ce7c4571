use super::*;

const SHELL: Pid = 10;

fn launch() -> Launch {
    Launch { argv: Some(vec!["sh".into()]), ..Launch::default() }
}

/// A journal in which job 1 runs program 1 as `SHELL`.
fn journal() -> Journal {
    let mut journal = Journal::new(Settings {
        sensitive_paths: vec!["**/.env".into()],
        summarised_folders: vec!["node_modules".into()],
        workdir: "/node_modules/app".into(),
        ..Settings::default()
    });
    journal.spawned(SHELL, 1, true);
    journal.executed(SHELL, launch());
    journal.take();
    journal
}

fn files_after(changes: &[(FileAction, &str)]) -> Vec<Observation> {
    let mut journal = journal();
    for (action, path) in changes {
        journal.file(SHELL, action.clone(), (*path).into());
    }
    journal.summarise();
    journal.take()
}

fn file(action: FileAction, path: &str) -> Observation {
    Observation::File { program: Some(1), pid: SHELL, action, path: path.into() }
}

#[test]
fn a_program_started_by_a_subshell_has_the_shell_as_its_parent() {
    let mut journal = journal();
    journal.processes().forked(SHELL, 11);
    journal.processes().forked(11, 12);
    journal.executed(12, launch());
    let started =
        Observation::Started { program: 2, parent: Some(1), job: None, pid: 12, launch: launch() };
    assert_eq!(journal.take(), [started]);
}

#[test]
fn every_program_of_an_endless_exec_chain_ends() {
    let mut journal = journal();
    (0..200).for_each(|_| journal.executed(SHELL, launch()));
    assert_eq!(journal.processes().get_or_add(SHELL).started.len(), MAX_EXEC_CHAIN);
    journal.exited(SHELL, Status::Code(0));
    let ends = journal.take().into_iter().filter(|seen| matches!(seen, Observation::Ended { .. }));
    assert_eq!(ends.count(), 201);
}

#[test]
fn repeated_writes_are_one_until_the_file_is_replaced() {
    use FileAction::{Delete, Write};
    let seen = files_after(&[(Write, "/a"), (Write, "/a"), (Delete, "/a"), (Write, "/a")]);
    assert_eq!(seen, [file(Write, "/a"), file(Delete, "/a"), file(Write, "/a")]);
}

#[test]
fn only_sensitive_reads_are_listed_even_in_a_summarised_folder() {
    use FileAction::Read;
    let seen = files_after(&[(Read, "/w/.envy"), (Read, "/w/node_modules/.env")]);
    assert_eq!(seen, [file(Read, "/w/node_modules/.env")]);
}

#[test]
fn changes_are_counted_under_the_outermost_summarised_folder() {
    let seen = files_after(&[
        (FileAction::Create, "/w/node_modules"),
        (FileAction::Create, "/w/node_modules/a/node_modules/b"),
        (FileAction::Write, "/w/node_modules/c"),
    ]);
    let changes = Changes { creates: 1, writes: 1, ..Changes::default() };
    let summary =
        Observation::Summary { program: Some(1), folder: "/w/node_modules".into(), changes };
    assert_eq!(seen, [file(FileAction::Create, "/w/node_modules"), summary]);
}

#[test]
fn a_folder_above_the_working_one_is_never_summarised() {
    let path = "/node_modules/app/main.c";
    assert_eq!(files_after(&[(FileAction::Create, path)]), [file(FileAction::Create, path)]);
}

#[test]
fn a_move_out_of_a_summarised_folder_is_listed() {
    let action = FileAction::Rename { to: "/etc/passwd".into() };
    let seen = files_after(&[(action.clone(), "/w/node_modules/x")]);
    assert_eq!(seen, [file(action, "/w/node_modules/x")]);
}

#[test]
fn a_repeated_loss_is_reported_with_its_count() {
    let mut journal = journal();
    (0..3).for_each(|_| journal.lost("overflow"));
    journal.summarise();
    assert_eq!(journal.take(), [Observation::Lost { reason: "overflow (3 times)".into() }]);
}
