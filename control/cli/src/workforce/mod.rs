//! `caged persona`, `caged shift` and `caged role`.

mod persona;
mod role;
mod shift;

use caged_api::{Guardrail, Harness, Kpi};

pub use self::persona::{PersonaCommand, persona};
pub use self::role::{RoleCommand, role};
pub use self::shift::{ShiftCommand, shift};

/// All that a harness would run with, since a role's may be a stranger's.
fn describe_harness(harness: &Harness) -> Vec<(&'static str, Option<String>)> {
    let env = harness.env.iter().map(|(name, value)| ("variable", Some(format!("{name}={value}"))));
    let sandbox = harness.sandbox.as_ref().map(|settings| serde_json::json!(settings).to_string());
    let own = [
        ("agent", harness.agent.clone()),
        ("command", harness.command.clone()),
        ("model", harness.model.clone()),
        ("template", harness.template.clone()),
        ("sandbox", sandbox),
        ("instructions", harness.instructions.clone()),
    ];
    own.into_iter().chain(env).collect()
}

fn describe_guardrail(
    Guardrail { id, action, reason, .. }: &Guardrail,
) -> (&'static str, Option<String>) {
    let reason = reason.as_ref().map(|reason| format!(", as {reason}")).unwrap_or_default();
    ("guardrail", Some(format!("{id}: {action}{reason}")))
}

fn describe_target(kpi: &Kpi) -> String {
    let limits = [("at least", kpi.at_least), ("at most", kpi.at_most)].into_iter();
    let limits = limits.filter_map(|(words, limit)| Some(format!("{words} {}", limit?)));
    format!("{} {}", kpi.metric, limits.collect::<Vec<_>>().join(" and "))
}
