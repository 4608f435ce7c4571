//! Shows the progress of long work on standard error.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use caged_api::narration::printable;
use indicatif::{ProgressBar, ProgressStyle};

use crate::text;

const SPINNER: &str = "{spinner} {prefix} ({elapsed}) {wide_msg:.dim}";
const BAR: &str = "{spinner} {prefix} [{bar:30}] {percent}% ({elapsed}) {wide_msg:.dim}";

/// A bar on a terminal; elsewhere, a line for each step, each tenth of one, and all that it prints.
#[derive(Clone, Default)]
pub struct ProgressLine(Arc<Mutex<Step>>);

#[derive(Default)]
struct Step {
    bar: Option<ProgressBar>,
    tenths: u64,
    has_kept_output: bool,
}

impl ProgressLine {
    /// Begins a step, and ends the one before it.
    pub fn step(&self, name: &str) {
        self.clear();
        if !io::stderr().is_terminal() {
            return text::say(name);
        }
        let bar = ProgressBar::no_length().with_style(style(SPINNER)).with_prefix(printable(name));
        bar.enable_steady_tick(Duration::from_millis(120));
        self.current().bar = Some(bar);
    }

    pub fn advance(&self, done: u64, total: u64) {
        let mut step = self.current();
        let tenths = done.saturating_mul(10).checked_div(total).unwrap_or(0);
        if let Some(bar) = &step.bar {
            if bar.length().is_none() {
                bar.set_style(style(BAR));
            }
            bar.set_length(total);
            bar.set_position(done);
        } else if tenths > step.tenths {
            step.tenths = tenths;
            text::say(&format!("  {tenths}0%"));
        }
    }

    /// Shows a line that the step printed. A bar keeps only the latest.
    pub fn output(&self, line: &str) {
        let mut step = self.current();
        match &step.bar {
            Some(bar) => bar.set_message(printable(line)),
            None => {
                step.has_kept_output = true;
                text::quote(line);
            }
        }
    }

    /// Whether what the step printed can still be read.
    pub fn has_kept_output(&self) -> bool {
        self.current().has_kept_output
    }

    /// Awaits `work`, and then clears the line for other output.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let result = work.await;
        self.clear();
        result
    }

    fn clear(&self) {
        if let Some(bar) = std::mem::take(&mut *self.current()).bar {
            bar.finish_and_clear();
        }
    }

    fn current(&self) -> MutexGuard<'_, Step> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ")
}
