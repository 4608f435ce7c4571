//! Budgets, what was spent, and what would be. Amounts are in US dollars.

use crate::messages;

messages! {
    /// Tokens, time and money, as the host measured them.
    pub struct Totals {
        /// Calls to models.
        pub llm_calls: u64,
        /// The tokens of their prompts, cached ones too.
        pub tokens_in: u64,
        /// The tokens of their replies, with any reasoning.
        pub tokens_out: u64,
        /// What they cost.
        pub llm_cost: f64,
        /// The time spent running.
        pub compute_seconds: u64,
        /// What that cost.
        pub compute_cost: f64,
        /// Both costs. A budget is compared with this.
        pub total_cost: f64,
    }

    /// A sandbox's new budget.
    pub struct SetBudget {
        /// For its whole life, so with what it has spent already.
        #[serde(alias = "budget_usd")]
        pub budget: f64,
    }

    /// What the caller's sandboxes, or an owner's account's, have used since the month began in UTC.
    pub struct Usage {
        /// Whole minutes of running.
        pub compute_minutes: u64,
        /// Zero, as there is no payment processor to report to.
        pub reported_minutes: u64,
        /// The seconds beyond the whole minutes.
        pub pending_seconds: u64,
        /// All of it.
        #[serde(flatten)]
        pub totals: Totals,
    }

    /// What those sandboxes used on some days of UTC.
    pub struct Spending {
        /// The first day.
        pub from: String,
        /// The last.
        pub to: String,
        /// Days in their order, and other groups with the dearest first.
        pub groups: Vec<SpendingGroup>,
        /// Their sum.
        pub total: Totals,
        /// The account's cap, if the operator has set one.
        pub monthly_cap: Option<MonthlyCap>,
    }

    /// One day's, model's, sandbox's or member's part.
    pub struct SpendingGroup {
        /// The day, the model or the id. Among models, null stands for compute.
        pub key: Option<String>,
        /// The sandbox's or the member's name.
        pub name: Option<String>,
        /// What it used.
        #[serde(flatten)]
        pub totals: Totals,
    }

    /// The most that an account may spend in a calendar month.
    pub struct MonthlyCap {
        /// The cap.
        pub limit: f64,
        /// What all of its members have spent in this one.
        pub spent: f64,
    }

    /// What some sessions would cost.
    pub struct Estimate {
        /// For all of them. The number of calls is not known, and is 0.
        #[serde(flatten)]
        pub totals: Totals,
        /// Their compute tier.
        pub tier: String,
        /// Its price.
        pub per_minute: f64,
        /// The price of a million prompt tokens.
        pub price_in: f64,
        /// The price of a million reply tokens.
        pub price_out: f64,
    }
}
