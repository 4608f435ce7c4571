//! Converts between the engine's types and the wire's.

use caged::{
    Event, ImageInfo, Money, Mount, Network, SandboxInfo, SandboxState, Session, SnapshotInfo,
    Usage,
};
use caged_api as api;
use caged_common::clock::rfc3339;

use crate::Key;
use crate::problem::{Refusal, Result};

pub fn sandbox(info: SandboxInfo) -> api::Sandbox {
    let (network_mode, allowlist) = match info.network {
        Network::Allowlist(entries) => ("allowlist", entries),
        Network::None => ("none", Vec::new()),
        _ => ("full", Vec::new()),
    };
    let budget = info.budget.map(Money::as_dollars);
    api::Sandbox {
        id: info.id,
        name: info.name,
        status: info.state.to_string(),
        status_reason: info.reason,
        wakes_on_use: info.wakes_on_use,
        paged_out: info.is_paged_out,
        suspended: info.suspended.map(|state| state.to_string()),
        member_id: info.member,
        template: info.template,
        isolation: info.isolation.to_string(),
        cpus: info.cpus.into(),
        memory_mb: info.memory_mib,
        disk_gb: info.disk_gib,
        network_mode: network_mode.into(),
        allowlist,
        autonomy: info.autonomy.to_string(),
        workdir: info.workdir.to_string_lossy().into(),
        mounts: info.mounts.into_iter().map(mount).collect(),
        forked_from: info.forked_from,
        repo_url: info.repo,
        timeout: info.idle_timeout.map(|timeout| timeout.as_secs()),
        notices: info.notices,
        created_at: rfc3339(info.created_at),
        started_at: info.started_at.map(rfc3339),
        stopped_at: info.stopped_at.map(rfc3339),
        expires_at: info.expires_at.map(rfc3339),
        agents: info.agents,
        secrets: info.secrets,
        budget,
        shares_budget_of: info.shares_budget_of,
        on_budget: info.on_budget.to_string(),
        over_budget: info.is_over_budget,
        has_last_snapshot: info.has_last_snapshot && info.state == SandboxState::Destroyed,
        reads_snapshot_of: info.reads_snapshot_of,
        totals: totals(info.usage),
        cost: info.usage.compute_cost.as_dollars(),
        budget_usd: budget,
        spent_usd: info.usage.total_cost().as_dollars(),
        trust_score: info.trust_score,
        trust_lowest: info.trust_lowest,
    }
}

fn mount(Mount { host, guest, read_only, .. }: Mount) -> api::Mount {
    let [host, guest] = [host, guest].map(|path| path.to_string_lossy().into());
    api::Mount { host, guest, read_only }
}

pub fn snapshot(info: SnapshotInfo) -> api::Snapshot {
    api::Snapshot {
        id: info.id,
        name: info.name.unwrap_or_default(),
        description: info.description.unwrap_or_default(),
        account_id: info.account,
        member_id: info.member,
        sandbox_id: info.sandbox_id,
        session_id: info.session_id,
        sequence: info.sequence,
        status: "completed".into(),
        trigger: info.trigger.to_string(),
        template: info.template,
        has_memory: info.has_memory,
        size_bytes: info.bytes,
        created_at: rfc3339(info.created_at),
        completed_at: rfc3339(info.created_at),
    }
}

pub fn totals(usage: Usage) -> api::Totals {
    api::Totals {
        llm_calls: usage.llm_calls,
        tokens_in: usage.tokens_in,
        tokens_out: usage.tokens_out,
        llm_cost: usage.llm_cost.as_dollars(),
        compute_seconds: usage.compute_seconds,
        compute_cost: usage.compute_cost.as_dollars(),
        total_cost: usage.total_cost().as_dollars(),
    }
}

pub fn money(field: &str, dollars: f64) -> Result<Money> {
    Money::from_dollars(dollars).map_err(|mend| Refusal::invalid(format!("{field}: {mend}")))
}

pub fn cpus(cpus: u32) -> Result<u8> {
    cpus.try_into().map_err(|_| Refusal::invalid(format!("cpus go from 1 to 8, not {cpus}")))
}

pub fn session((session, persona_id): (Session, Option<String>)) -> api::Session {
    let took = session.ended_at.and_then(|end| end.duration_since(session.started_at).ok());
    api::Session {
        id: session.id,
        sandbox_id: session.sandbox_id,
        name: session.name,
        isolation: session.isolation.to_string(),
        status: session.status.to_string(),
        started_at: rfc3339(session.started_at),
        ended_at: session.ended_at.map(rfc3339),
        duration_ms: took.and_then(|took| took.as_millis().try_into().ok()),
        event_count: session.event_count,
        totals: totals(session.usage),
        cost_usd: session.usage.total_cost().as_dollars(),
        estimated_calls: session.estimated_calls,
        fallback_calls: session.fallback_calls,
        unmetered_hosts: session.unmetered_hosts,
        trust_score: session.trust_score,
        trust_lowest: session.trust_lowest,
        agent_type: session.agent_type,
        model: session.model,
        persona_id,
    }
}

pub fn event(event: Event) -> api::Event {
    api::Event {
        id: event.id,
        session_id: event.session_id,
        sequence: event.sequence,
        kind: event.kind.to_string(),
        source: event.source.to_string(),
        timestamp: rfc3339(event.timestamp),
        duration_ms: event.duration.map(|took| took.as_micros() as f64 / 1000.0),
        data: event.data,
    }
}

pub fn image(ImageInfo { name, id, bytes, created_at, notices, .. }: ImageInfo) -> api::Image {
    api::Image { name, id, size_bytes: bytes, created_at: rfc3339(created_at), notices }
}

pub fn key(key: Key) -> api::ApiKey {
    api::ApiKey {
        id: key.id,
        name: key.name,
        prefix: key.prefix,
        scope: key.scope.to_string(),
        member_id: key.member_id,
        created_at: rfc3339(key.created_at),
        last_used: key.last_used.map(rfc3339),
        expires_at: None,
    }
}
