//! Reports on long work.

use std::sync::Arc;

/// What the engine is doing while it builds a kernel or an image, or sets a sandbox up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    /// A step of set-up printed this line. It comes from the guest, and may be hostile.
    Output(&'a str),
}

pub(crate) type Reporter = Arc<dyn Fn(Progress<'_>) + Send + Sync>;

/// Adapts a reporter to the image builder.
pub(crate) fn for_images(report: Reporter) -> impl Fn(caged_images::Progress<'_>) {
    move |progress| match progress {
        caged_images::Progress::Step(step) => report(Progress::Step(step)),
        caged_images::Progress::Advance { done, total } => {
            report(Progress::Advance { done, total })
        }
    }
}
