//! The route table, from which the OpenAPI document is made too. A handler's comment describes it.

mod a2a;
mod account;
mod agent_keys;
mod alerts;
mod approvals;
mod auth;
mod billing;
mod budget;
mod create;
mod document;
mod exec;
mod export;
mod files;
mod fork;
mod host;
mod images;
mod ingest;
mod lease;
mod live;
mod logins;
mod logs;
mod mcp;
pub mod models;
mod notifications;
mod personas;
mod pipelines;
mod policy;
mod ports;
mod record;
mod roles;
mod runs;
mod sandboxes;
mod secrets;
mod shifts;
mod snapshots;
mod tasks;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::auth::Login;
use crate::app::App;
use crate::problem::Refusal;
use crate::{Dashboard, authentication, browser, legacy, observe, previews, sockets};

const MAX_BODY: usize = 32 << 20;
const MAX_PUBLIC_BODY: usize = 4 << 10;
const MAX_TASK_BODY: usize = 1 << 20;

fn public() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(document::start())
        .routes(routes!(host::health))
        .routes(routes!(auth::device_page))
        .routes(routes!(auth::device_code))
        .routes(routes!(auth::device_token))
        .routes(routes!(logins::sign_in))
        .layer(DefaultBodyLimit::max(MAX_PUBLIC_BODY))
}

/// These check their callers themselves, since an agent's own token is no key.
fn published() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(tasks::card))
        .routes(routes!(tasks::call))
        .routes(routes!(tasks::plain_card))
        .routes(routes!(tasks::send_task))
        .routes(routes!(tasks::get_task))
        .routes(routes!(tasks::cancel_task))
        .routes(routes!(tasks::add_message))
        .layer(DefaultBodyLimit::max(MAX_TASK_BODY))
}

fn pipelines() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(pipelines::create_pipeline, pipelines::list_pipelines))
        .routes(routes!(
            pipelines::get_pipeline,
            pipelines::update_pipeline,
            pipelines::delete_pipeline
        ))
        .routes(routes!(runs::list_all_runs, runs::prune_runs))
        .routes(routes!(runs::start_run, runs::list_runs))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::approve_stage))
        .routes(routes!(runs::reject_stage))
        .routes(routes!(runs::stage_output))
        .routes(routes!(runs::list_artifacts))
        .routes(routes!(runs::get_artifact))
        .routes(routes!(runs::list_state))
        .routes(routes!(runs::get_state, runs::set_state, runs::delete_state))
        .routes(routes!(a2a::publish_agent, a2a::list_agents))
        .routes(routes!(a2a::get_agent, a2a::change_agent, a2a::delete_agent))
        .routes(routes!(a2a::new_token))
}

fn workforce() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(personas::hire, personas::list_personas))
        .routes(routes!(personas::get_persona, personas::change_persona))
        .routes(routes!(personas::pause_persona))
        .routes(routes!(personas::resume_persona))
        .routes(routes!(personas::offboard))
        .routes(routes!(personas::reports))
        .routes(routes!(personas::chain))
        .routes(routes!(shifts::start_shift))
        .routes(routes!(shifts::list_shifts))
        .routes(routes!(shifts::get_shift))
        .routes(routes!(shifts::end_shift))
        .routes(routes!(roles::publish_role, roles::search_roles))
        .routes(routes!(roles::get_role))
        .routes(routes!(roles::install_role))
        .routes(routes!(roles::fork_role))
        .routes(routes!(roles::rate_role))
        .routes(routes!(roles::set_visibility))
        .routes(routes!(roles::verify_role, roles::unverify_role))
        .routes(routes!(roles::add_curator, roles::remove_curator))
}

fn guarded() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .merge(pipelines())
        .merge(workforce())
        .routes(routes!(auth::approve_device))
        .routes(routes!(auth::socket_ticket))
        .routes(routes!(logins::browser_link))
        .routes(routes!(logins::sign_out))
        .routes(routes!(logins::list_logins))
        .routes(routes!(logins::revoke_login))
        .routes(routes!(account::account))
        .routes(routes!(account::list_keys, account::create_key))
        .routes(routes!(account::revoke_key))
        .routes(routes!(account::subscription))
        .routes(routes!(billing::usage))
        .routes(routes!(billing::spending))
        .routes(routes!(billing::estimate))
        .routes(routes!(secrets::list_secrets, secrets::set_secret))
        .routes(routes!(secrets::delete_secret))
        .routes(routes!(create::create_sandbox, sandboxes::list_sandboxes))
        .routes(routes!(create::finish_setup))
        .routes(routes!(sandboxes::get_sandbox, sandboxes::destroy))
        .routes(routes!(sandboxes::pause))
        .routes(routes!(sandboxes::resume))
        .routes(routes!(sandboxes::stop))
        .routes(routes!(sandboxes::set_network))
        .routes(routes!(budget::set_budget))
        .routes(routes!(budget::read_last_snapshot, budget::delete_last_snapshot))
        .routes(routes!(snapshots::create_snapshot, snapshots::snapshots_of))
        .routes(routes!(snapshots::import_snapshot, snapshots::list_snapshots))
        .routes(routes!(snapshots::get_snapshot, snapshots::delete_snapshot))
        .routes(routes!(snapshots::restore))
        .routes(routes!(snapshots::download_link))
        .routes(routes!(snapshots::download))
        .routes(routes!(snapshots::checkpoints))
        .routes(routes!(fork::fork))
        .routes(routes!(fork::rewind))
        .routes(routes!(exec::exec))
        .routes(routes!(files::list_files))
        .routes(routes!(files::read_file, files::write_file))
        .routes(routes!(files::git_diff))
        .routes(routes!(mcp::by_socket, mcp::by_http))
        .routes(routes!(models::call_model))
        .routes(routes!(agent_keys::create_agent_key, agent_keys::list_agent_keys))
        .routes(routes!(agent_keys::revoke_agent_key))
        .routes(routes!(policy::get_policy, policy::set_policy))
        .routes(routes!(policy::get_tier))
        .routes(routes!(policy::set_autonomy))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::approve))
        .routes(routes!(approvals::deny))
        .routes(routes!(ports::list_ports))
        .routes(routes!(ports::protect))
        .routes(routes!(ports::owner_link))
        .routes(routes!(sockets::process::process))
        .routes(routes!(sockets::terminal::terminal))
        .routes(routes!(sockets::terminal::list_terminals))
        .routes(routes!(sockets::tunnel::tunnel))
        .routes(routes!(logs::logs))
        .routes(routes!(live::follow_sandbox))
        .routes(routes!(live::follow_session))
        .routes(routes!(record::list_sessions))
        .routes(routes!(record::sessions_of))
        .routes(routes!(record::get_session))
        .routes(routes!(record::replay))
        .routes(routes!(record::summary))
        .routes(routes!(record::blob))
        .routes(routes!(record::conversation))
        .routes(routes!(record::trust))
        .routes(routes!(record::receipt))
        .routes(routes!(record::verify))
        .routes(routes!(export::export_session))
        .routes(routes!(export::verify_export))
        .routes(routes!(ingest::ingest))
        .routes(routes!(alerts::list_alerts))
        .routes(routes!(alerts::get_alert))
        .routes(routes!(alerts::resolve_alert))
        .routes(routes!(alerts::list_rules))
        .routes(routes!(alerts::change_rule))
        .routes(routes!(notifications::list_notifications))
        .routes(routes!(notifications::unread_count))
        .routes(routes!(notifications::mark_read))
        .routes(routes!(notifications::mark_all_read))
        .routes(routes!(notifications::get_config, notifications::change_config))
        .routes(routes!(notifications::test_channels))
        .routes(routes!(notifications::list_deliveries))
        .routes(routes!(images::list_images, images::forget_image))
        .routes(routes!(images::pull_image))
        .routes(routes!(images::import_image))
        .routes(routes!(images::prune))
        .routes(routes!(host::metrics))
        .routes(routes!(host::stop_server))
        .layer(DefaultBodyLimit::max(MAX_BODY))
}

pub fn router(app: &Arc<App>) -> Router {
    let guarded = guarded()
        .route_layer(from_fn(legacy::translate))
        .route_layer(from_fn_with_state(Arc::clone(app), authentication::authenticate));
    let (api, document) = public().merge(published()).merge(guarded).split_for_parts();
    let document = document::complete(document);
    api.route("/v1/openapi.json", get(async || Json(document)))
        .route("/v1/health", get(host::health))
        .fallback(no_such_route)
        .method_not_allowed_fallback(async || {
            let detail = "the route does not take that method; see /v1/openapi.json";
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", detail)
        })
        .layer(map_response(make_inert))
        .merge(app.dashboard.map(Dashboard::routes).unwrap_or_default())
        .layer(from_fn_with_state(Arc::clone(app), browser::origin::check))
        .layer(from_fn_with_state(Arc::clone(app), observe::observe))
        // Outermost, so that a preview's host never reaches a route.
        .layer(from_fn_with_state(Arc::clone(app), previews::divert))
        .with_state(Arc::clone(app))
}

async fn no_such_route(uri: Uri) -> Refusal {
    let path = uri.path();
    match path {
        "/signup" | "/login" => Refusal::unsupported(
            "this server has no passwords; its operator makes accounts with `caged accounts create`",
        ),
        "/v1/billing/checkout" | "/v1/billing/portal" | "/v1/billing/cancel" => {
            Refusal::unsupported(
                "this server has no payment processor; its operator assigns plans with \
                 `caged accounts plan`",
            )
        }
        _ if path.starts_with("/v1/mcp/") => Refusal::unsupported(
            "this server calls no other MCP servers; a sandbox's own tools are at /v1/sandboxes/ID/mcp",
        ),
        _ => Refusal::not_found("there is no such route; see /v1/openapi.json"),
    }
}

/// Answers hold what guests wrote. A browser must neither run nor keep it.
async fn make_inert(mut response: Response) -> Response {
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
