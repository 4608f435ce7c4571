//! What a command line says by itself. Each rule reads a program's own arguments as it would.

mod accounts;
mod destructive;
mod download;
mod install;
mod mining;
mod work;

pub use self::accounts::{privilege, reads_accounts};
pub use self::destructive::{destruction, remover, would_destroy};
pub use self::download::{contacted_host, pipe_role};
pub use self::install::{Installer, installer, undeclared};
pub use self::mining::{is_pool, mining};
pub use self::work::{git_credit, test_runner};

/// The most targets that are taken from one command line.
const MAX_TARGETS: usize = 256;
