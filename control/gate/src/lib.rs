//! Decides whether a call to a tool is allowed, denied or put to a person. It does no I/O.
//!
//! Of all the rules that match a call the strictest wins, so their order means nothing, and a
//! policy that has no rule to allow can only restrict. `docs/gate.md` has the format.

mod call;
mod policy;
mod rule;
mod shell;
#[cfg(test)]
mod tests;
mod tier;

use self::call::Facts;
pub use self::call::{Call, Context};
pub use self::policy::{Policy, PolicyError};
pub use self::rule::Action;
pub use self::tier::{Autonomy, SECRET_PATHS};

/// The rule of last resort.
const DEFAULT_DENY: &str = "tool:default-deny";

/// What is to become of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Allow, ask or deny.
    pub action: Action,
    /// `autonomy:` and the tier, or the name of a policy on top of that.
    pub policy: String,
    /// The id of the rule that decided.
    pub rule: String,
    /// That rule's explanation.
    pub reason: Option<String>,
}

/// Judges a call by a sandbox's tier, and by the named policies that restrict that.
pub fn decide(
    call: &Call<'_>,
    context: &Context<'_>,
    tier: Autonomy,
    policies: &[(&str, &Policy)],
) -> Decision {
    let facts = Facts::of(call, context);
    let decision = |policy: String, rule: &rule::Rule| Decision {
        action: rule.action,
        policy,
        rule: rule.id.clone(),
        reason: rule.reason.clone(),
    };
    let policy = format!("autonomy:{tier}");
    let own = tier.policy();
    // A guardrail that asks must not let in a tool that no table has.
    let Some(rule) = own.strictest(&facts).filter(|_| own.names(call.tool)) else {
        let reason = Some("no rule names this tool".into());
        return Decision { action: Action::Deny, policy, rule: DEFAULT_DENY.into(), reason };
    };
    policies.iter().fold(decision(policy, rule), |so_far, (name, policy)| {
        let stricter = policy.strictest(&facts).filter(|rule| rule.action > so_far.action);
        stricter.map_or(so_far, |rule| decision((*name).into(), rule))
    })
}
