//! A sandbox's network, in both isolations. Each case runs in a network namespace with no way out.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod agents;
mod bypass;
mod clients;
mod metering;
mod operator;
mod policy;
mod secrets;
mod setup;
mod site;
mod transport;
mod world;

use caged_netns::suite;

suite! {
    container, Container, cfg(test),
    agents::an_agent_that_cannot_work_is_refused_before_anything_is_made,
    agents::an_agent_gets_its_keys_its_providers_and_room_to_run,
    agents::an_agent_is_installed_once_and_its_image_keeps_no_root,
    policy::full_mode_reaches_public_names_and_records_every_flow,
    policy::an_allowlist_refuses_the_rest_without_a_lookup,
    policy::an_allowed_name_opens_no_other,
    policy::tightening_closes_open_connections_and_loosening_opens_again,
    operator::the_host_and_private_ranges_are_refused_unless_named,
    operator::an_upstream_proxy_carries_all_but_its_exemptions,
    operator::the_hosts_extra_roots_reach_the_guest,
    transport::refusal_reset_and_half_close_pass_through,
    transport::slow_readers_get_every_byte_in_both_directions,
    transport::an_upload_that_is_cut_does_not_look_whole,
    setup::a_clone_passes_an_allowlist_and_leaves_no_token,
    setup::packages_come_from_the_images_registry_and_only_once,
    transport::a_server_that_never_closes_does_not_use_up_the_flows,
    transport::an_idle_connection_survives_a_pause_and_the_last_upload_a_destroy,
    transport::datagrams_go_both_ways_and_a_closed_port_says_so,
    transport::the_host_connects_to_a_guests_loopback,
    secrets::a_credential_is_swapped_in_either_version_of_http,
    secrets::anywhere_else_a_placeholder_stays_one,
    secrets::a_server_that_echoes_gives_no_value_away,
    secrets::bodies_stream_both_ways_until_the_policy_cuts_them,
    secrets::trailers_and_a_websocket_pass,
    secrets::a_request_for_another_host_is_refused_and_recorded,
    secrets::a_server_with_a_bad_certificate_gets_nothing,
    secrets::git_clones_many_refs_and_pushes_50_mb,
    secrets::a_body_that_ends_with_its_connection_is_whole,
    clients::every_languages_client_trusts_the_proxy,
    clients::a_guest_without_a_store_gets_one,
    metering::each_event_arrives_before_the_next_is_sent,
    metering::a_client_that_hangs_up_pays_for_the_whole_reply,
    metering::a_client_that_hangs_up_while_it_waits_pays_nothing,
    metering::a_local_model_is_metered_without_tls_and_by_its_name_only,
    metering::a_client_that_stops_reading_delays_no_bill,
    metering::a_call_that_its_sandbox_does_not_outlive_is_estimated,
    metering::compressed_calls_are_read,
    metering::refusals_are_in_each_providers_own_words,
    metering::secrets_and_metering_work_behind_an_upstream_proxy,
    bypass::no_other_way_leads_to_a_metered_host,
    bypass::a_limit_closes_what_cannot_be_metered,
}

// The stack is the same, so these are the cases in which the device or the guest's kernel matters.
suite! {
    vm, Vm, ignore = "needs KVM",
    policy::full_mode_reaches_public_names_and_records_every_flow,
    policy::an_allowlist_refuses_the_rest_without_a_lookup,
    setup::a_clone_passes_an_allowlist_and_leaves_no_token,
    transport::refusal_reset_and_half_close_pass_through,
    transport::slow_readers_get_every_byte_in_both_directions,
    transport::an_idle_connection_survives_a_pause_and_the_last_upload_a_destroy,
    transport::datagrams_go_both_ways_and_a_closed_port_says_so,
    transport::the_host_connects_to_a_guests_loopback,
    transport::a_fork_finds_its_connections_reset_and_makes_new_ones,
    secrets::a_credential_is_swapped_in_either_version_of_http,
    metering::each_event_arrives_before_the_next_is_sent,
}
