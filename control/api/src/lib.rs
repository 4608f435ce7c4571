//! The messages between Caged's server and its clients. It builds on any system.
//!
//! These are a public contract on the wire, so only add to them. The doc comments become the
//! OpenAPI document. Paths are under `/v1`. Wherever one has a sandbox's id, its name or `last`
//! works too; wherever one has a session's, a sandbox means its newest session.

mod account;
mod alerts;
mod cost;
mod gate;
mod host;
pub mod narration;
mod problem;
mod record;
mod sandbox;
mod secret;
mod snapshot;
mod socket;

pub use account::*;
pub use alerts::*;
pub use cost::*;
pub use gate::*;
pub use host::*;
pub use problem::*;
pub use record::*;
pub use sandbox::*;
pub use secret::*;
pub use snapshot::*;
pub use socket::*;

/// Reads null as the default, since clients send it for what they leave unset.
fn nullable<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    <Option<T> as serde::Deserialize>::deserialize(from).map(Option::unwrap_or_default)
}

/// Declares messages, each with the traits that all of them have.
macro_rules! messages {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $item
    )*};
}
pub(crate) use messages;
