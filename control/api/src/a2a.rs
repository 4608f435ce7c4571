//! Pipelines that other agents can call, over A2A. These are stored formats too.

use serde_json::Value;

use crate::{messages, nullable};

messages! {
    /// An agent's settings. In a change, what is absent stays.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct A2aAgentSettings {
        /// It works wherever the id does, but in the agent's own address.
        pub name: Option<String>,
        /// What its card says of it. The default is the pipeline's.
        pub description: Option<String>,
        /// The pipeline that each task runs, by its id or name.
        pub pipeline_id: Option<String>,
        /// An image instead of that pipeline's default.
        pub template: Option<String>,
        /// What its card offers. Each runs the same pipeline.
        pub skills: Option<Vec<Skill>>,
        /// Whether anyone may read its card, and any key of this server's may call it.
        pub public: Option<bool>,
        /// The ids of other accounts whose keys may call it.
        pub allowed_orgs: Option<Vec<String>>,
        /// The budget of each task's run, in dollars. Zero is none.
        pub max_cost_per_task: Option<f64>,
        /// The most new tasks in a minute. The default is 60.
        pub rate_limit_rpm: Option<u32>,
        /// Whether it takes new tasks.
        pub enabled: Option<bool>,
    }

    /// Something that an agent offers.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Skill {
        /// What a caller names it by.
        pub id: String,
        /// What a person does.
        pub name: String,
        /// What it does.
        #[serde(deserialize_with = "nullable")]
        pub description: String,
        /// Words to find it by.
        #[serde(deserialize_with = "nullable")]
        pub tags: Vec<String>,
        /// For callers to read. It is not enforced.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        pub input_schema: Option<Value>,
        /// The same.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        pub output_schema: Option<Value>,
        /// Each has an `input`, and perhaps an `output`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Vec<Object>>)]
        pub examples: Option<Vec<Value>>,
        /// Anything else.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        pub metadata: Option<Value>,
    }

    /// A pipeline that is published as an agent.
    #[expect(missing_docs, reason = "`A2aAgentSettings` describes the others")]
    pub struct A2aAgent {
        /// A UUID.
        pub id: String,
        pub account_id: String,
        /// Who published it. Its runs are theirs, with their secrets.
        pub member_id: String,
        /// What to give an A2A client.
        #[serde(default)]
        pub url: String,
        pub name: String,
        pub description: String,
        pub pipeline_id: String,
        pub template: Option<String>,
        pub skills: Vec<Skill>,
        pub public: bool,
        pub allowed_orgs: Vec<String>,
        pub max_cost_per_task: Option<f64>,
        pub rate_limit_rpm: u32,
        pub enabled: bool,
        pub created_at: String,
        pub updated_at: String,
    }

    /// A bearer token that reaches one agent and nothing else. It is never shown again.
    pub struct A2aToken {
        /// The secret.
        pub token: String,
    }
}
