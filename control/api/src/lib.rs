//! The messages between Caged's server and its clients. It builds on any system.
//!
//! These are a public contract on the wire, so only add to them. The doc comments become the
//! OpenAPI document. Paths are under `/v1`. Wherever one has a sandbox's id, its name or `last`
//! works too; wherever one has a session's, a sandbox means its newest session.

mod a2a;
mod account;
mod alerts;
mod cost;
mod gate;
mod host;
pub mod narration;
mod persona;
mod pipeline;
mod problem;
mod record;
mod role;
mod run;
mod sandbox;
mod secret;
mod snapshot;
mod socket;

pub use a2a::*;
pub use account::*;
pub use alerts::*;
pub use cost::*;
pub use gate::*;
pub use host::*;
pub use persona::*;
pub use pipeline::*;
pub use problem::*;
pub use record::*;
pub use role::*;
pub use run::*;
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

/// Declares enums that go by their names: on the wire, in storage and in text. A name is
/// matched as a `tt`, since utoipa does not see through a `literal`.
macro_rules! named {
    ($($(#[$meta:meta])* $type:ident { $($(#[$each:meta])* $variant:ident = $name:tt,)+ })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $(#[$meta])*
        pub enum $type { $($(#[$each])* #[serde(rename = $name)] $variant,)+ }

        impl $type {
            /// Every name.
            pub const NAMES: &[&str] = &[$($name),+];

            /// Its name.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    )*};
}
pub(crate) use named;
