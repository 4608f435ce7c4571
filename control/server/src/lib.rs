//! Caged's API and previews, on one port. The rules for sandboxes are the engine's. This adds who
//! may ask for what, and the wire.

mod accounts;
mod alerts;
mod app;
mod approvals;
mod authentication;
mod browser;
mod caller;
mod crowding;
mod dashboard;
mod database;
mod error;
mod extract;
mod legacy;
mod linger;
mod listener;
mod notifier;
mod observe;
mod offline;
mod previews;
mod problem;
mod rate;
mod revival;
mod routes;
mod server;
mod settings;
mod sockets;
mod stages;
mod tickets;
mod transfer;
mod updates;
mod wire;

pub use accounts::{Account, Accounts, Key, Member, Plan, Role, Scope};
pub use dashboard::Dashboard;
pub use error::Error;
pub use server::{Options, Server};
pub use settings::parse_address;
