//! Agents' keys, the policy for their tools, and the calls that wait for a person.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::messages;

/// The tiers of autonomy, from the strictest.
pub const TIERS: [&str; 4] = ["probation", "supervised", "trusted", "autonomous"];

messages! {
    /// A new key for an agent.
    #[derive(Default)]
    #[serde(default)]
    pub struct CreateAgentKey {
        /// Seconds until it stops working: 8 hours by default, and 30 days at most.
        pub expires_in: Option<u64>,
    }

    /// A key that reaches one sandbox, and only through the gate.
    pub struct AgentKey {
        /// It starts with `agk_`. The record names a call's caller by it.
        pub id: String,
        /// Its sandbox.
        pub sandbox_id: String,
        /// When it was made.
        pub created_at: String,
        /// When it stops working.
        pub expires_at: String,
    }

    /// An agent's key with its secret, which is never shown again, and where to use that.
    pub struct CreatedAgentKey {
        /// The secret.
        pub key: String,
        /// The sandbox's tools, by Streamable HTTP or by WebSocket.
        pub mcp_url: String,
        /// For each provider, the base URL on the sandbox's meter. The key is also its API key.
        pub llm_base_urls: BTreeMap<String, String>,
        /// The rest.
        #[serde(flatten)]
        pub info: AgentKey,
    }

    /// A sandbox's new tier.
    pub struct SetAutonomy {
        /// `probation`, `supervised`, `trusted` or `autonomous`.
        pub autonomy: String,
    }

    /// Rules for calls to tools.
    pub struct Policy {
        /// As data.
        #[schema(value_type = Object)]
        pub policy: Map<String, Value>,
        /// As a file to edit.
        pub toml: String,
    }

    /// A call to a tool that a policy has put to a person.
    pub struct Approval {
        /// It starts with `apr_`.
        pub id: String,
        /// Where it would run.
        pub sandbox_id: String,
        /// The tool.
        pub tool: String,
        /// All that approving it lets run. They are an agent's text.
        #[schema(value_type = Object)]
        pub arguments: Value,
        /// The id of the rule that asks.
        pub rule: String,
        /// `pending`, `approved` or `denied`.
        pub status: String,
        /// The member who decided.
        pub decided_by: Option<String>,
        /// Why they did.
        pub reason: Option<String>,
        /// When the call came.
        pub created_at: String,
        /// When it is denied, if nobody has decided.
        pub expires_at: String,
    }

    /// An answer to a call that waits.
    #[derive(Default)]
    #[serde(default)]
    pub struct Decide {
        /// For the record and, with a denial, for the agent.
        pub reason: Option<String>,
    }
}
