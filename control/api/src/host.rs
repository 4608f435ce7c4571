//! The server itself, and its images.

use crate::messages;

/// The file in the state folder that holds a [`ClientFile`] once a server is ready.
pub const CLIENT_FILE: &str = "client.json";

/// The file in the state folder that a server keeps locked, with its process id. Without that lock,
/// the address in [`CLIENT_FILE`] may be anyone's by now.
pub const SERVER_LOCK: &str = "server.lock";

messages! {
    /// How to reach a server.
    pub struct ClientFile {
        /// Its address, without `/v1`.
        pub api_url: String,
        /// A key.
        pub api_key: String,
    }

    /// A server that answers.
    pub struct Health {
        /// `ok`.
        pub status: String,
        /// Its version.
        pub version: String,
    }

    /// An image in the server's cache.
    pub struct Image {
        /// What `template` takes.
        pub name: String,
        /// A digest of its files.
        pub id: String,
        /// The space that it takes.
        pub size_bytes: u64,
        /// When it entered the cache.
        pub created_at: String,
        /// Where it is not what was asked for. Show these to the user.
        pub notices: Vec<String>,
    }

    /// An image to fetch or build, unless it is cached.
    pub struct PullImage {
        /// A template or an OCI reference.
        pub name: String,
    }

    /// What to remove, beside the images that have no name and no sandbox.
    #[derive(Default)]
    #[serde(default)]
    pub struct Prune {
        /// Also every image that no sandbox uses.
        pub all_images: bool,
        /// Also the sessions that ended at least this many seconds ago.
        pub history_before: Option<u64>,
    }

    /// What was removed.
    pub struct Pruned {
        /// How many images.
        pub images: u64,
        /// The space that they took.
        pub bytes: u64,
        /// How many sessions.
        pub sessions: u64,
    }
}
