//! Root images and guest kernels, pulled or built once and cached.
//!
//! Everything here blocks, so async code must call it from a blocking thread. Nothing needs root.
//! Builds may run at once in any number of processes and may be killed at any moment: a [`Cache`]
//! only ever shows whole entries.
//!
//! ```no_run
//! use caged_images::{Cache, Progress};
//!
//! let cache = Cache::new("/var/cache/caged");
//! let report = |progress: Progress<'_>| eprintln!("{progress:?}");
//! let kernel = cache.build_kernel(None, &report)?;
//! let image = cache.image("minimal", &report)?;
//! println!("boot {} with {}", kernel.display(), image.erofs().display());
//! # Ok::<(), caged_images::Error>(())
//! ```

mod build;
mod cache;
mod catalog;
mod erofs;
mod error;
mod ext4;
mod fuzzing;
mod image;
mod initramfs;
mod janitor;
mod kernel;
mod names;
mod oci;
mod registry;
mod rootfs;
mod template;
#[cfg(test)]
mod testing;
mod tools;
mod upkeep;

pub use cache::{Cache, default_cache_dir};
pub use error::Error;
pub use ext4::format_blank_disk;
pub use fuzzing::convert_layers;
pub use image::Image;
pub use initramfs::initramfs;
pub use kernel::has_embedded_kernel;
pub use template::{is_desktop, is_template};
pub use tools::{missing_kernel_tools, missing_template_tools};
pub use upkeep::Listed;

/// What a build is doing, for a person who waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress<'a> {
    /// A step begins, and the one before it is over.
    Step(&'a str),
    /// The current step has come this far. Not every step can tell.
    Advance {
        /// The work that is done, in a unit of the step's choosing.
        done: u64,
        /// All of the step's work.
        total: u64,
    },
}
