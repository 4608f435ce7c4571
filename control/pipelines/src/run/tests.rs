use caged::Money;
use caged_api::{RunInput, RunStatus, StageStatus};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::progress::{Progress, StageProgress};
use super::{Figures, Origin, Schedule, Verdict};
use crate::plan::Plan;

fn dollars(amount: &str) -> Money {
    amount.parse().unwrap()
}

/// A stage is a command with one attempt, unless it says otherwise.
fn schedule(mut stages: Value, budget: Option<Money>) -> Schedule {
    for stage in stages.as_array_mut().unwrap().iter_mut().filter(|it| it["type"].is_null()) {
        stage["command"] = "true".into();
        stage.as_object_mut().unwrap().entry("max_attempts").or_insert(1.into());
    }
    let definition = serde_json::from_value(json!({ "name": "p", "stages": stages })).unwrap();
    let plan = Plan::new(&definition).unwrap();
    let stages = vec![StageProgress::default(); plan.steps.len()];
    let (id, pipeline_id, account, member, version, context, created) = Default::default();
    let input = RunInput { branch: Some("dev".into()), ..RunInput::default() };
    let origin = Origin {
        id,
        pipeline_id,
        version,
        definition,
        account,
        member,
        input,
        budget,
        context,
        created,
    };
    let mut run =
        Schedule { origin, plan, progress: Progress { stages, ..Progress::default() }, now: 0 };
    run.step();
    run
}

impl Schedule {
    fn step(&mut self) {
        self.advance(&|_| Ok(Value::Null));
    }

    fn start(&mut self, name: &str) {
        self.begin(self.plan.index_of(name).unwrap(), Some("cage".into())).unwrap();
    }

    fn end(&mut self, name: &str, verdict: Verdict, figures: Figures) {
        let index = self.plan.index_of(name).unwrap();
        self.attempt(index).unwrap().verdict = verdict;
        self.finish(index, figures);
        self.step();
    }

    fn play(&mut self, name: &str, succeeds: bool) {
        self.start(name);
        let verdict = if succeeds { Verdict::succeeded() } else { Verdict::failed("exit 1") };
        self.end(name, verdict, figures("1", 90));
    }

    fn statuses(&self) -> String {
        self.progress.stages.iter().map(|it| it.status.as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn figures(cost: &str, trust: u8) -> Figures {
    let session_id = Some("ses".into());
    Figures { session_id, cost: Some(dollars(cost)), trust: Some(trust), is_unmetered: false }
}

#[test]
fn a_failure_blocks_what_follows_lets_what_runs_end_and_starts_only_handlers() {
    let mut run = schedule(
        json!([
            { "name": "ask", "type": "await_approval" },
            { "name": "test" },
            { "name": "lint" },
            { "name": "docs", "depends_on": ["lint"] },
            { "name": "ship", "depends_on": ["test"] },
            { "name": "tell", "depends_on": ["ship"], "condition": { "on_failure": true } },
        ]),
        None,
    );
    assert_eq!(run.statuses(), "waiting queued queued pending pending pending");
    run.start("lint");
    run.play("test", false);
    assert_eq!(run.statuses(), "canceled failed running pending blocked queued");
    assert!(run.wants(2));
    run.end("lint", Verdict::succeeded(), Figures::default());
    run.play("tell", true);
    assert_eq!(run.statuses(), "canceled failed succeeded canceled blocked succeeded");
    let view = run.view();
    let why = "test failed: exit 1; never met: ship -> test (failed)";
    assert_eq!((view.status, view.error_message.as_deref()), (RunStatus::Failed, Some(why)));
}

#[test]
fn a_skip_and_a_tolerated_failure_fail_nothing_until_an_artifact_is_lost() {
    let stages = json!([
        { "name": "lint", "on_failure": "continue", "outputs": { "artifacts": { "report": "." } } },
        { "name": "usual", "depends_on": ["lint"], "condition": { "if": "branch == 'main'" } },
        { "name": "next", "depends_on": ["usual"] },
        { "name": "strict", "depends_on": ["lint"], "condition": { "on_success": true } },
        { "name": "reader", "depends_on": ["lint"], "inputs": { "artifacts": { "report": "." } } },
    ]);
    let mut run = schedule(stages.as_array().unwrap()[..4].into(), None);
    run.play("lint", false);
    assert_eq!(run.statuses(), "failed skipped skipped skipped");
    assert_eq!(run.view().unmet, ["next -> usual (skipped)", "strict -> lint (failed)"]);
    assert_eq!(run.progress.status(), RunStatus::Succeeded);

    let mut run = schedule(stages, None);
    run.play("lint", false);
    let why = run.view().error_message.unwrap();
    assert!(
        why.starts_with("reader can never start") && why.contains("reader -> lint (failed)"),
        "{why}"
    );
}

#[test]
fn a_retry_and_an_approval_wait_for_their_times() {
    let mut run = schedule(
        json!([
            { "name": "a", "max_attempts": 3 },
            { "name": "ask", "type": "await_approval", "depends_on": ["a"], "timeout": "1m" },
        ]),
        None,
    );
    for (due, succeeds) in [(1000, false), (3000, false), (63_000, true)] {
        run.play("a", succeeds);
        run.now = due - 1;
        run.step();
        assert_eq!((run.progress.due(), run.begin(0, None)), (Some(due), None));
        assert_eq!(run.progress.status() == RunStatus::Paused, succeeds);
        run.now = due;
        run.step();
    }
    assert_eq!(run.view().error_message.unwrap(), "ask failed: nobody decided within its timeout");
}

#[test]
fn a_gate_counts_failed_attempts_and_fails_when_it_cannot_judge() {
    let judge = |first: Figures| {
        let config = json!({ "trust_above": 80, "cost_below": 3, "fail_fast": true });
        let gate = json!({ "name": "gate", "type": "gate", "depends_on": ["a"], "config": config });
        let mut run =
            schedule(json!([{ "name": "a", "max_attempts": 2 }, gate, { "name": "b" }]), None);
        run.start("a");
        run.start("b");
        run.end("a", Verdict::failed(""), first);
        run.now += 1000;
        run.step();
        run.play("a", true);
        let gate = run.progress.stages[1].clone();
        assert_eq!(run.wants(2), gate.status == StageStatus::Succeeded);
        format!("{}: {}", gate.status, gate.detail.unwrap())
    };
    assert_eq!(
        judge(figures("1.5", 81)),
        "succeeded: trust 81 is above 80, cost $2.50 is below $3.00"
    );
    assert_eq!(
        judge(figures("1", 80)),
        "failed: trust 80 is not above 80, cost $2.00 is below $3.00"
    );
    assert!(judge(figures("2", 99)).ends_with("cost $3.00 is not below $3.00"));
    assert!(judge(Figures::default()).starts_with("failed: the trust score"));
    assert!(
        judge(Figures { is_unmetered: true, ..figures("0", 99) }).starts_with("failed: the cost")
    );
    let alone =
        schedule(json!([{ "name": "g", "type": "gate", "config": { "cost_below": 1 } }]), None);
    assert!(alone.view().error_message.unwrap().contains("nothing to judge"));
}

#[test]
fn stages_side_by_side_share_the_budget_and_none_starts_without() {
    let after = |name| json!({ "name": name, "depends_on": ["a"] });
    let mut run =
        schedule(json!([{ "name": "a" }, { "name": "b" }, after("c")]), Some(dollars("2")));
    let grants = |run: &Schedule| Vec::from_iter(run.progress.stages.iter().map(|it| it.grant));
    assert_eq!(grants(&run), [Some(dollars("1")), Some(dollars("1")), None]);
    run.play("a", true);
    assert_eq!(run.statuses(), "succeeded queued pending");
    run.play("b", true);
    assert_eq!(run.view().error_message.unwrap(), "c failed: the run has spent its budget");
}

#[test]
fn a_default_of_continue_passes_no_refusal_and_no_gate_passes_on_nothing() {
    let gate = json!({ "name": "gate", "type": "gate", "depends_on": ["a"], "config": { "trust_above": 1 } });
    let stages = json!([{ "name": "a", "on_failure": "continue" }, gate, { "name": "ask", "type": "approval" }]);
    let mut run = schedule(stages, None);
    run.origin.definition.defaults.on_failure = Some(caged_api::OnFailure::Continue);
    run.plan = Plan::new(&run.origin.definition).unwrap();
    assert!(run.plan.steps[1..].iter().all(|step| step.on_failure == caged_api::OnFailure::Stop));
    run.start("a");
    run.end("a", Verdict::failed("no image"), Figures { session_id: None, ..figures("0", 100) });
    assert!(run.view().error_message.unwrap().contains("nothing to judge"));
}

#[test]
fn no_stage_starts_on_what_rounding_left_over() {
    let ask = json!({ "name": "ask", "type": "approval" });
    let stages = json!([ask, { "name": "late", "depends_on": ["ask"] }, { "name": "a" }, { "name": "b" }, { "name": "c" }]);
    let mut run = schedule(stages, Some(dollars("1")));
    run.settle(0, StageStatus::Succeeded, None);
    run.step();
    assert_eq!(run.statuses(), "succeeded pending queued queued queued");
}

proptest! {
    #[test]
    fn every_run_ends_and_no_stage_starts_early_or_too_often(
        shapes in prop::collection::vec((any::<u8>(), 0..4_u8, any::<bool>(), 1..3_u32), 1..8),
        budget in prop::option::of(1..6_u8),
        luck in any::<u64>(),
    ) {
        let stages = shapes.iter().enumerate().map(|(index, &(edges, when, goes_on, attempts))| {
            let needs: Vec<_> = (0..index).filter(|it| edges >> it & 1 == 1).map(|it| it.to_string()).collect();
            let condition = json!({ "on_success": when & 1 == 1, "on_failure": when > 1 && !needs.is_empty() });
            json!({ "name": index.to_string(), "depends_on": needs, "condition": condition,
                "on_failure": if goes_on { "continue" } else { "stop" }, "max_attempts": attempts })
        });
        let mut run = schedule(stages.rev().collect(), budget.map(|it| dollars(&it.to_string())));
        for turn in 0..64 {
            run.now += 30_000;
            run.step();
            let Some(index) = run.progress.stages.iter().position(|it| it.status == StageStatus::Queued) else { break };
            let step = &run.plan.steps[index];
            prop_assert!(step.ancestors.iter().all(|&it| run.progress.stages[it].status.is_over()));
            prop_assert!(run.progress.stages[index].attempts.len() < step.attempts as usize);
            run.play(&step.name.clone(), luck >> turn & 1 == 1);
        }
        prop_assert!(run.progress.status().is_over(), "{}", run.statuses());
    }
}
