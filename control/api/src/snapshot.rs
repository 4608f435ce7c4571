//! Snapshots, and the sandboxes that are made of others.

use crate::{CreateSandbox, messages, nullable};

messages! {
    /// A new snapshot.
    #[derive(Default)]
    #[serde(default)]
    pub struct CreateSnapshot {
        /// A name that works wherever the id does. Where several have it, it means the newest.
        pub name: Option<String>,
        /// A note for listings.
        pub description: Option<String>,
        /// Also saves the memory, and so the processes, of a microVM that has no mounts.
        #[serde(deserialize_with = "nullable")]
        pub memory: bool,
    }

    /// A snapshot, or a checkpoint.
    pub struct Snapshot {
        /// It starts with `snap_`.
        pub id: String,
        /// Its name, or nothing.
        pub name: String,
        /// What its maker said of it, or nothing.
        pub description: String,
        /// Its account.
        pub account_id: String,
        /// The member whose it is.
        pub member_id: String,
        /// The sandbox that it was taken of, unless it was imported.
        pub sandbox_id: Option<String>,
        /// That sandbox's session at the time.
        pub session_id: Option<String>,
        /// The number of that session's last event at the time.
        pub sequence: Option<u64>,
        /// `completed`: one that is not whole is never listed.
        pub status: String,
        /// `manual`, `import`, `pause` or `checkpoint`. The last two are dropped to make room.
        pub trigger: String,
        /// The name of the image that its files lie on.
        pub template: String,
        /// Whether it also holds a microVM's memory, and so its processes.
        pub has_memory: bool,
        /// The space that it takes, some of which it may share with others.
        pub size_bytes: u64,
        /// When it was made.
        pub created_at: String,
        /// The same as `created_at`.
        pub completed_at: String,
    }

    /// Where a snapshot's archive is.
    pub struct Download {
        /// A path on this server. It takes the same key as any other.
        pub url: String,
        /// Always 3600, although the path works for as long as the snapshot exists.
        pub expires_in_seconds: u32,
    }

    /// Whose files a snapshot replaces.
    #[derive(Default)]
    #[serde(default)]
    pub struct Restore {
        /// A running sandbox.
        pub target_sandbox_id: Option<String>,
        /// The same, for other clients.
        pub sandbox_id: Option<String>,
    }

    /// A snapshot that was restored.
    pub struct Restored {
        /// `restored`.
        pub status: String,
    }

    /// Copies of a sandbox.
    #[derive(Default)]
    #[serde(default)]
    pub struct Fork {
        /// From 1 to 64. The default is 1.
        pub count: Option<u32>,
    }

    /// A new sandbox, as an old one was at an event.
    pub struct Rewind {
        /// The event's number in the session.
        pub sequence: u64,
        /// What is to differ from the old one's settings.
        #[serde(flatten)]
        pub settings: CreateSandbox,
    }
}
