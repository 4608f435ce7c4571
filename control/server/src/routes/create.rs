//! Makes a sandbox, and sets it up.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Response;
use caged::{Isolation, Mount, Repo, SandboxBuilder};
use caged_api::{CreateSandbox, Sandbox, StartShift};
use caged_common::{given, set, settings};

use super::{lease, shifts};
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::{Refusal, Result};
use crate::updates::Updates;
use crate::wire;

const IDLE_TIMEOUT: Duration = Duration::from_secs(900);

/// Makes a sandbox, and answers once it is set up.
///
/// With `Accept: application/x-ndjson` the answer is 200 at once, and then a line of JSON for each
/// `step`, `advance` and `output`, until `done` with its `result` or `failed` with its `problem`.
/// Closing the connection early abandons the sandbox.
#[utoipa::path(post, path = "/v1/sandboxes", tag = "sandboxes", request_body = CreateSandbox,
    responses((status = 201, body = Sandbox)))]
pub async fn create_sandbox(
    caller: Caller,
    updates: Updates,
    Input(request): Input<CreateSandbox>,
) -> Result<Response> {
    let ephemeral = request.ephemeral;
    if ephemeral && !updates.are_wanted() {
        return Err(Refusal::invalid("an ephemeral sandbox needs `Accept: application/x-ndjson`"));
    }
    if let Some(persona) = given(request.persona_id.clone()) {
        let request = StartShift { sandbox: request, ..StartShift::default() };
        let start = shifts::declare(caller, &updates, &persona, request).await?;
        return Ok(lease::answer(updates, ephemeral, async { Ok(start.await?.sandbox) }).await);
    }
    let builder = starting_point(&caller, &updates, &request).await?;
    let builder = describe(&caller, builder, request)?;
    let pending = {
        let _admission = caller.admit_new(1).await?;
        builder.persistent(!ephemeral).declare().await?
    };
    caller.app.check_isolation(pending.info().isolation)?;

    let work = async move {
        let sandbox = pending.start().await?;
        tracing::info!(sandbox = sandbox.id(), member = caller.member.id, "created");
        caller.app.hold(&sandbox);
        Ok(sandbox)
    };
    Ok(lease::answer(updates, ephemeral, work).await)
}

/// Runs the `init_script` and starts the `services` of a sandbox made with `defer_setup`.
///
/// It takes the same `Accept` as making one does. After a failure the sandbox runs on.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/setup", tag = "sandboxes",
    responses((status = 200, body = Sandbox)))]
pub async fn finish_setup(
    caller: Caller,
    updates: Updates,
    Path(id): Path<String>,
) -> Result<Response> {
    let (sandbox, report) = (caller.sandbox(&id).await?, updates.reporter());
    let work = async move {
        sandbox.finish_setup(report).await?;
        Ok(wire::sandbox(sandbox.info()))
    };
    Ok(updates.answer(StatusCode::OK, work).await)
}

/// These would have the server use its own files, credentials or place in the network.
async fn check_allowed(caller: &Caller, request: &CreateSandbox) -> Result<()> {
    let mounted = request.mounts.iter().map(|mount| &mount.host);
    for path in request.kernel.iter().chain(&request.pcap).chain(mounted) {
        caller.check_operator("name a file or a folder on the server")?;
        if !path.starts_with('/') {
            return Err(Refusal::invalid(format!("give {path:?} as an absolute path")));
        }
    }
    if let Some(name) = given(request.template.as_deref()) {
        caller.check_image(name).await?;
    }
    Ok(())
}

/// The settings of the sandbox that was saved, if there are any. Else the server's defaults.
pub async fn starting_point(
    caller: &Caller,
    updates: &Updates,
    request: &CreateSandbox,
) -> Result<SandboxBuilder> {
    if given(request.harness_id.as_deref()).is_some() {
        let why = "harness_id is not supported, as a harness belongs to a persona; give persona_id";
        return Err(Refusal::invalid(why));
    }
    check_allowed(caller, request).await?;
    let engine = caller.engine.with_progress(updates.reporter());
    let with_defaults = |new: SandboxBuilder| {
        new.isolation(caller.app.usual_isolation()).idle_timeout(IDLE_TIMEOUT)
    };
    let Some(which) = given(request.from_snapshot.as_deref()) else {
        return Ok(with_defaults(engine.sandbox()));
    };
    let snapshot = engine.snapshot_info(which).await?;
    if given(request.template.as_deref()).is_none() {
        // An archive names whichever it likes.
        caller.check_image(&snapshot.template).await?;
    }
    let new = engine.sandbox_from(&snapshot.id).await?;
    Ok(if snapshot.sandbox_id.is_some() { new } else { with_defaults(new) })
}

/// Changes only what the request gives, and what the caller's plan does.
pub fn describe(
    caller: &Caller,
    new: SandboxBuilder,
    request: CreateSandbox,
) -> Result<SandboxBuilder> {
    let isolation = given(request.isolation.as_deref()).map(str::parse).transpose()?;
    let isolation = isolation
        .map(|asked| if asked == Isolation::Auto { caller.app.usual_isolation() } else { asked });
    let checkpoints = given(request.checkpoints.as_deref()).map(str::parse).transpose()?;
    let autonomy = given(request.autonomy.as_deref()).map(str::parse).transpose();
    let cpus = given(request.cpus).map(wire::cpus);
    let budget = given(request.budget).map(|dollars| wire::money("budget", dollars)).transpose()?;
    let on_budget = given(request.on_budget.as_deref()).map(str::parse).transpose()?;
    let repo = repo(&request)?;
    let network = settings::network(request.network_mode.as_deref(), request.allowlist)?;
    let lifetime = caller.account.plan.quota().lifetime;
    let idle = given(request.timeout).map(Duration::from_secs);
    let idle = idle.map(|idle| idle.min(lifetime.unwrap_or(idle)));
    let mounts = request.mounts.into_iter();
    let mounts = mounts.map(|it| Mount::new(it.host, it.guest).read_only(it.read_only));

    let new = new.files_only(request.files_only).cold_boot(request.cold_boot);
    let new = new.cache_setup(request.cache_setup);
    let new = set(new, isolation, SandboxBuilder::isolation);
    let new = set(new, request.defer_setup.then_some(true), SandboxBuilder::defer_setup);
    let new = set(new, idle, SandboxBuilder::idle_timeout);
    let new = set(new, mounts, SandboxBuilder::mount);
    let new = set(new, checkpoints, SandboxBuilder::checkpoints);
    let new = set(new, autonomy.map_err(caged::Error::from)?, SandboxBuilder::autonomy);
    let new = set(new, lifetime, SandboxBuilder::lifetime);
    let new = set(new, given(request.name), SandboxBuilder::name);
    let new = set(new, given(request.template), SandboxBuilder::template);
    let new = set(new, cpus.transpose()?, SandboxBuilder::cpus);
    let new = set(new, given(request.memory_mb), SandboxBuilder::memory_mib);
    let new = set(new, given(request.disk_gb), SandboxBuilder::disk_gib);
    let new = set(new, network, SandboxBuilder::network);
    let new = set(new, request.known_hosts, SandboxBuilder::known_host);
    let new = set(new, request.env, |new, (name, value)| new.env(name, value));
    let new = set(new, given(request.workdir), SandboxBuilder::workdir);
    let new = set(new, request.sensitive_paths, SandboxBuilder::sensitive_path);
    let new = set(new, request.packages, SandboxBuilder::package);
    let new = set(new, repo, SandboxBuilder::repo);
    let new = set(new, given(request.init_script), SandboxBuilder::init_script);
    let new = set(new, request.services, |new, (name, line)| new.service(name, line));
    let new = set(new, budget, SandboxBuilder::budget);
    let new = set(new, on_budget, SandboxBuilder::on_budget);
    let new = set(new, request.agents, SandboxBuilder::agent);
    let new = set(new, request.secrets, SandboxBuilder::secret);
    let new = set(new, request.record_prompts, SandboxBuilder::record_prompts);
    let new = set(new, request.kernel, SandboxBuilder::kernel);
    Ok(set(new, request.pcap, SandboxBuilder::pcap))
}

fn repo(request: &CreateSandbox) -> Result<Option<Repo>> {
    let CreateSandbox { repo, repo_token, repo_branch, repo_commit, repo_subdir, .. } = request;
    let details = [repo_token, repo_branch, repo_commit, repo_subdir];
    let [token, branch, commit, subdirectory] = details.map(|text| given(text.as_deref()));
    let Some(url) = given(repo.as_deref()) else {
        return match token.or(branch).or(commit).or(subdirectory) {
            Some(_) => Err(Refusal::invalid("the repo_ settings need a repo; give its address")),
            None => Ok(None),
        };
    };
    let repo = set(set(Repo::new(url), token, Repo::token), branch, Repo::branch);
    Ok(Some(set(set(repo, commit, Repo::commit), subdirectory, Repo::subdirectory)))
}
