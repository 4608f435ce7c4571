//! Costs, budgets and secrets. Each case has a scripted model, in a namespace with no way out.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod budget;
mod calls;
mod compute;
mod operator;
mod rewind;
mod secrets;
mod world;

use caged_netns::suite;

suite! {
    container, Container, cfg(test),
    calls::each_endpoint_costs_the_same_streamed_and_whole,
    calls::a_call_is_recorded_with_its_tools_and_its_history_only_once,
    calls::prompts_can_be_left_out,
    calls::an_unknown_model_is_not_free_and_a_client_changes_no_total,
    compute::only_running_time_is_charged,
    compute::running_time_alone_ends_a_workload_that_ignores_signals,
    compute::the_estimate_is_the_worked_example,
    budget::a_spent_budget_warns_destroys_and_leaves_the_work,
    budget::eight_parallel_calls_pass_a_tiny_budget_by_one_at_most,
    budget::far_from_the_budget_calls_run_together,
    budget::a_paused_agent_goes_on_when_its_budget_is_raised,
    budget::a_disk_that_cannot_be_saved_means_a_pause,
    budget::work_can_be_fetched_without_raising_the_budget,
    budget::a_sleep_holds_new_calls_and_records_the_one_under_way,
    budget::set_up_is_held_to_the_budget_too,
    budget::spending_outlasts_the_process_and_the_sessions,
    operator::a_monthly_cap_holds_across_an_accounts_sandboxes,
    operator::a_new_ceiling_stops_an_agent_that_never_rests,
    operator::no_setting_of_a_sandbox_loosens_a_ceiling,
    operator::prices_and_hosts_can_be_added,
    rewind::a_session_is_forked_at_each_of_its_turns,
    rewind::checkpoints_keep_within_their_cap_and_can_be_off,
    rewind::forks_share_what_is_left_and_a_restore_refunds_nothing,
    secrets::the_value_is_nowhere_but_at_its_host,
    secrets::a_change_or_a_deletion_holds_from_the_next_request,
    secrets::members_have_their_own_and_the_accounts,
    secrets::one_that_was_rebound_in_the_database_is_refused,
    secrets::bad_input_is_refused_without_being_repeated,
}

// The host does the same for both, except in how it stops a guest and keeps its disk.
suite! {
    vm, Vm, ignore = "needs KVM",
    budget::a_spent_budget_warns_destroys_and_leaves_the_work,
    budget::a_paused_agent_goes_on_when_its_budget_is_raised,
    rewind::a_session_is_forked_at_each_of_its_turns,
}
