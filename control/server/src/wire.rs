//! Converts between the engine's types and the wire's.

use caged::{Event, ImageInfo, Network, SandboxInfo, Session};
use caged_api as api;

use crate::Key;
use crate::problem::{Refusal, Result};
use crate::util::rfc3339;

pub fn sandbox(info: SandboxInfo) -> api::Sandbox {
    let (network_mode, allowlist) = match info.network {
        Network::Allowlist(entries) => ("allowlist", entries),
        Network::None => ("none", Vec::new()),
        _ => ("full", Vec::new()),
    };
    api::Sandbox {
        id: info.id,
        name: info.name,
        status: info.state.to_string(),
        status_reason: info.reason,
        wakes_on_use: info.wakes_on_use,
        member_id: info.member,
        template: info.template,
        isolation: info.isolation.to_string(),
        cpus: info.cpus.into(),
        memory_mb: info.memory_mib,
        disk_gb: info.disk_gib,
        network_mode: network_mode.into(),
        allowlist,
        workdir: info.workdir.to_string_lossy().into(),
        repo_url: info.repo,
        timeout: info.idle_timeout.map(|timeout| timeout.as_secs()),
        notices: info.notices,
        created_at: rfc3339(info.created_at),
        started_at: info.started_at.map(rfc3339),
        stopped_at: info.stopped_at.map(rfc3339),
        expires_at: info.expires_at.map(rfc3339),
        cost: None,
        llm_cost: None,
        total_cost: None,
    }
}

pub fn network(mode: &str, allowlist: Vec<String>) -> Result<Network> {
    match (mode, allowlist.is_empty()) {
        ("allowlist", _) => Ok(Network::Allowlist(allowlist)),
        ("full", true) => Ok(Network::Full),
        ("none", true) => Ok(Network::None),
        ("full" | "none", false) => Err(Refusal::invalid(format!(
            "an allowlist means nothing in the mode {mode}; set network_mode to allowlist"
        ))),
        _ => Err(Refusal::invalid(format!(
            "there is no network mode {mode:?}; choose full, allowlist or none"
        ))),
    }
}

pub fn session(session: Session) -> api::Session {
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
        metered: api::Metered::default(),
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
