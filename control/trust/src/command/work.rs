//! Commands that earn a credit.

use crate::invocation::Invocation;
use crate::names::Names;
use crate::paths::{self, Origin};
use crate::rule::{GIT_ACTIVITY, Rule};

const TEST_RUNNERS: Names =
    Names("ava bats ctest jest mocha nox phpunit py.test pytest rspec tox unittest vitest");

/// They run tests if their command, or one of their targets, says so.
const TEST_COMMANDS: Names = Names(
    "bun cargo deno dotnet go gradle gradlew just make mix mvn mvnw npm playwright pnpm rails rake
     yarn",
);

const GIT_VALUED: Names = Names("-C -c --git-dir --namespace --work-tree");

/// The name of the program, if it runs tests.
pub fn test_runner(call: &Invocation<'_>) -> Option<&'static str> {
    let is_test = |word: &str| word == "test" || word.starts_with("test:");
    let mut operands = call.operands(Names("-C -f --prefix"));
    let runner = match call.name {
        "node" | "nodejs" => call.flags().any(|flag| flag == "--test").then_some("node"),
        "make" => operands.any(|target| matches!(target, "check" | "test")).then_some("make"),
        _ if paths::name(&call.file) == "manage.py" => {
            operands.next().is_some_and(is_test).then_some("manage.py")
        }
        name => TEST_RUNNERS.find(name).or_else(|| {
            let runner = TEST_COMMANDS.find(name)?;
            let command = operands.find(|word| !matches!(*word, "clean" | "run"))?;
            (is_test(command) || matches!(command, "nextest" | "t")).then_some(runner)
        }),
    };
    runner.filter(|_| !call.is_inquiry())
}

pub(super) fn git_command<'a>(call: &Invocation<'a>) -> Option<&'a str> {
    call.operands(GIT_VALUED).next()
}

/// The target is the kind of work, so that a loop of commits earns no more than one.
pub fn git_credit(call: &Invocation<'_>) -> Option<(Rule, &'static str)> {
    if call.name != "git" || call.origin != Origin::System || call.is_inquiry() {
        return None;
    }
    let command = git_command(call)?;
    let rest = call.after(command);
    let kind = match command {
        "commit" if !rest.has_flag("", "allow-empty") => "commit",
        "push" if !rest.has_flag("fn", "force") && !rest.has_flag("d", "delete") => "push",
        "checkout" | "switch" if rest.has_flag("BCbc", "create") => "branch",
        "branch" if rest.args.first().is_some_and(|name| !name.starts_with('-')) => "branch",
        _ => return None,
    };
    Some((GIT_ACTIVITY, kind))
}
