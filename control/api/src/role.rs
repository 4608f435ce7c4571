//! Role templates, from which personas are hired. These are stored formats too.

use crate::{Guardrail, Harness, Kpi, messages, named, nullable};

named! {
    /// The field that a role works in.
    #[expect(missing_docs, reason = "the names say it all")]
    Category {
        #[default]
        Engineering = "engineering",
        Security = "security",
        Data = "data",
        Operations = "operations",
        Design = "design",
        Finance = "finance",
        Marketing = "marketing",
        Sales = "sales",
        Support = "support",
    }

    /// Who finds a role.
    Visibility {
        /// Its own account.
        #[default]
        Private = "private",
        /// Every account on the server.
        Public = "public",
    }
}

messages! {
    /// One version of a role.
    #[serde(deny_unknown_fields)]
    pub struct RoleDefinition {
        /// Letters, digits, `-`, `_` and `.`. Publishing a name again makes its next version.
        pub name: String,
        /// Its personas' job title.
        pub job_title: String,
        /// What it is good for.
        #[serde(default, deserialize_with = "nullable")]
        pub description: String,
        /// Its field.
        pub category: Category,
        /// What does the work.
        pub harness: Harness,
        /// The tier that its personas start at. The default is `probation`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub autonomy: Option<String>,
        /// The dollars that each of them may spend.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub budget: Option<f64>,
        /// Globs of the only tools that they may call. The default is `*`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub tools: Option<Vec<String>>,
        /// Rules on top of their tier's.
        #[serde(default, deserialize_with = "nullable")]
        pub guardrails: Vec<Guardrail>,
        /// Their targets.
        #[serde(default, deserialize_with = "nullable")]
        pub kpis: Vec<Kpi>,
    }

    /// A role, at one of its versions.
    pub struct Role {
        /// A UUID.
        pub id: String,
        /// Its account, or `caged` for one that is shipped.
        pub account_id: String,
        /// Who finds it.
        pub visibility: Visibility,
        /// The version that `definition` is. It never changes.
        pub version: u32,
        /// The newest.
        pub latest_version: u32,
        /// That version.
        pub definition: RoleDefinition,
        /// Whether a curator vouches for that version.
        pub verified: bool,
        /// The role that it is a fork of.
        pub forked_from: Option<String>,
        /// The version of that.
        pub forked_from_version: Option<u32>,
        /// How many personas were hired from it.
        pub installs: u32,
        /// The mean of its stars.
        pub rating: Option<f64>,
        /// How many members gave some.
        pub rating_count: u32,
        /// When that version was published.
        pub published_at: String,
    }

    /// What to look for among roles.
    #[derive(Default, utoipa::IntoParams)]
    #[into_params(parameter_in = Query)]
    #[serde(default)]
    pub struct RoleSearch {
        /// Words that its name, job title and description must have between them.
        pub q: Option<String>,
        /// Its field.
        #[param(inline)]
        pub category: Option<Category>,
        /// Only those whose newest version is verified.
        pub verified: bool,
        /// How many to skip. A page has 100: the verified first, then the most installed.
        pub offset: u32,
    }

    /// A copy of a role, which is private at first.
    #[serde(deny_unknown_fields)]
    pub struct ForkRole {
        /// The copy's name.
        pub name: String,
    }

    /// A member's opinion of a role. It replaces their earlier one.
    pub struct RateRole {
        /// From 1 to 5.
        pub stars: u8,
    }

    /// Who is to find a role.
    pub struct SetVisibility {
        /// Personas that were hired from it stay as they are.
        pub visibility: Visibility,
    }
}
