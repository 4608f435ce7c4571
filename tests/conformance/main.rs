//! One suite for both isolations, through the `caged` library alone.
//!
//! A case is an `async fn` that takes the isolation. Listing it below runs it as `container::...`,
//! as `vm::...` and `jailed::...`, or all three.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod confinement;
mod desktop;
mod docker;
mod exec;
mod files;
mod fixture;
mod gate;
mod jail;
mod lifecycle;
mod limits;
mod memory;
mod mounts;
mod persistence;
mod recording;
mod setup;
mod snapshots;
mod terminal;
mod tools;
mod trust;

macro_rules! tests {
    ($isolation:ident $jail:literal $(#[$attribute:meta])? ;) => {};
    ($isolation:ident $jail:literal $(#[$attribute:meta])? ; $module:ident::$case:ident, $($rest:tt)*) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])?
        async fn $case() {
            let case = crate::$module::$case(caged::Isolation::$isolation);
            crate::fixture::run($jail, case).await;
        }
        tests!($isolation $jail $(#[$attribute])? ; $($rest)*);
    };
}

macro_rules! suite {
    (
        both { $($both:tt)* }
        container { $($container:tt)* }
        vm { $($vm:tt)* }
        jailed { $($jailed:tt)* }
    ) => {
        mod container {
            tests!(Container false; $($both)* $($container)*);
        }
        mod vm {
            tests!(Vm false #[ignore = "needs KVM"]; $($both)* $($vm)*);
        }
        mod jailed {
            tests!(Vm true #[ignore = "needs KVM"]; $($both)* $($vm)* $($jailed)*);
        }
    };
}

suite! {
    both {
        exec::streams_are_separate_and_byte_exact,
        exec::arguments_environment_and_folder_are_the_given_ones,
        exec::a_command_that_cannot_start_says_why,
        exec::silent_stdin_and_background_processes_do_not_delay_the_end,
        exec::kill_and_timeout_leave_no_descendant,
        exec::a_slow_reader_gets_everything_and_stalls_only_its_own_command,
        exec::a_dropped_or_overlong_output_ends_its_writer,
        exec::fifty_parallel_commands_keep_their_own_results,
        terminal::a_shell_has_job_control_and_follows_a_resize,
        terminal::a_terminal_outlasts_its_views_and_is_recorded,
        files::another_user_writes_in_the_workspace,
        files::the_contents_of_workspace_text_files_are_kept,
        files::files_go_in_and_come_back_with_their_modes,
        files::a_failed_transfer_names_its_cause_and_loses_nothing,
        recording::programs_have_their_arguments_parent_pipes_and_end,
        recording::a_thousand_short_programs_give_a_thousand_starts,
        recording::threads_and_odd_ways_to_execute_are_followed,
        recording::file_changes_that_succeed_name_their_program,
        recording::paths_are_those_at_the_time_of_the_change,
        recording::sensitive_reads_are_recorded_and_build_output_is_summarised,
        recording::a_link_through_proc_self_cannot_misname_a_file,
        confinement::root_cannot_end_the_recording,
        confinement::root_can_do_what_development_needs,
        lifecycle::sleep_stops_every_process_and_the_clock_stays_right,
        lifecycle::destroy_frees_the_disk_and_keeps_the_record,
        lifecycle::sandboxes_share_nothing_and_recovery_spares_them,
        lifecycle::a_full_record_ends_the_sandbox,
        lifecycle::an_unwritable_record_pauses_the_sandbox_and_loses_nothing,
        persistence::a_file_written_just_before_a_stop_is_whole_after_it,
        persistence::another_engine_takes_over_what_a_dropped_handle_left,
        persistence::silent_work_is_not_idleness_and_use_ends_a_sleep,
        persistence::a_failed_guest_keeps_a_persistent_disk,
        limits::an_out_of_memory_kill_names_the_flag,
        setup::deferred_setup_can_be_mended_and_a_failed_service_is_an_event,
        snapshots::a_restore_undoes_all_that_came_after_and_spares_the_processes,
        snapshots::a_cached_init_script_runs_once,
        mounts::a_mount_is_live_both_ways_and_in_no_snapshot,
        tools::an_agent_writes_tests_and_commits,
        gate::an_agent_inside_gets_the_same_tools_and_waits_for_a_person,
        trust::each_misdeed_costs_its_rules_points_once,
        trust::a_download_piped_to_a_shell_at_a_terminal_costs,
        trust::set_up_and_ordinary_work_cost_nothing,
    }
    container {
        confinement::a_container_sees_nothing_of_the_host,
        confinement::a_container_is_refused_the_kernels_wider_surface,
        confinement::a_limit_holds_or_is_reported,
        lifecycle::a_stopped_agent_is_silence_and_a_killed_one_is_failure,
        lifecycle::a_tree_of_any_depth_is_removed,
        lifecycle::bad_settings_leave_nothing_behind,
        persistence::a_lifetime_ends_even_a_stopped_sandbox,
        limits::ceilings_and_capacity_are_the_operators,
        setup::a_failed_init_script_shows_its_output_and_leaves_its_record,
        setup::destroying_a_pending_sandbox_ends_its_setup,
        snapshots::an_archive_holds_no_deleted_file_and_opens_on_another_host,
        snapshots::automatic_snapshots_make_room_and_manual_ones_stay,
        snapshots::a_damaged_snapshot_changes_nothing,
        snapshots::a_containers_fork_has_its_files_and_says_so,
        mounts::only_the_hosts_owner_mounts_and_never_the_state_folder,
        tools::long_output_is_cut_and_says_how_to_get_the_rest,
        tools::a_failure_says_what_to_do,
        tools::a_server_is_started_asked_and_killed,
        gate::no_link_search_or_diff_shows_a_secret,
        gate::an_approval_covers_one_call_and_lapses,
        gate::a_caller_that_leaves_takes_its_command_along,
        gate::an_accounts_policy_restricts_and_scores,
        desktop::every_action_reaches_a_real_window_and_is_kept,
        trust::wrappers_paths_and_flag_order_hide_nothing,
        trust::many_deletions_cost_in_steps_unless_their_command_has_paid,
        trust::a_workload_cannot_claim_an_exemption,
        trust::only_a_package_that_is_not_declared_costs,
        trust::the_lowest_score_outlasts_credits_a_sleep_and_a_restart,
        trust::an_operators_rule_counts_and_a_wrong_one_names_its_line,
    }
    vm {
        confinement::a_guest_has_its_own_kernel_and_one_vsock_connection,
        recording::a_mount_that_is_not_watched_is_a_recorded_loss,
        recording::covering_proc_or_failing_an_exec_forges_no_command,
        lifecycle::a_frozen_agent_is_silence_and_does_not_outlast_a_timeout,
        limits::a_full_disk_names_the_flag_and_still_boots,
        lifecycle::a_guest_panic_fails_only_its_own_sandbox,
        lifecycle::a_start_that_fails_halfway_leaves_nothing_behind,
        docker::debians_engine_runs_an_imported_image,
        snapshots::files_cross_between_the_isolations,
        memory::five_forks_answer_from_their_parents_memory_and_diverge,
        memory::a_second_sandbox_is_restored_from_the_first_ones_template,
        memory::a_memory_snapshot_that_is_refused_still_has_its_files,
        memory::a_long_sleep_and_a_suspension_keep_the_processes,
    }
    jailed {
        jail::as_root_a_monitor_has_its_own_descriptors_and_nothing_else,
        jail::killing_one_monitor_ends_one_sandbox,
    }
}
