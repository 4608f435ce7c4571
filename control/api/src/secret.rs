//! Credentials that sandboxes can use, and cannot read.

use crate::{messages, nullable};

messages! {
    /// A secret to store. It replaces the one of that name, hosts and all.
    pub struct SetSecret {
        /// The variable that holds its placeholder in a sandbox.
        pub name: String,
        /// One line. No route gives it back.
        pub value: String,
        /// Who may get it: `name` or `*.name`, with `:port` unless that is 443, or with `http://` in
        /// front for a host without TLS. A well-known name needs none.
        #[serde(default, deserialize_with = "nullable")]
        pub hosts: Vec<String>,
        /// Lets all of the account's members use it. Only an owner can.
        #[serde(default, deserialize_with = "nullable")]
        pub shared: bool,
    }

    /// A stored secret, without its value.
    pub struct Secret {
        /// Its name.
        pub name: String,
        /// Who may get it.
        pub hosts: Vec<String>,
        /// Whether it is the account's, and not the caller's own.
        pub shared: bool,
        /// When it was last set.
        pub updated_at: String,
    }
}
