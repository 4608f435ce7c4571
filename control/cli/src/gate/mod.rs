//! A sandbox's tools, the rules for them, and the calls that wait for a person.

mod approvals;
mod mcp;
mod policy;

pub use self::approvals::{ApprovalsArgs, approvals};
pub use self::mcp::{McpArgs, mcp};
pub use self::policy::{AutonomyArgs, PolicyCommand, autonomy, policy};
