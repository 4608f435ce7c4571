//! Shows the progress of a build on standard error.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use caged::Progress;
use indicatif::{ProgressBar, ProgressStyle};

use crate::text;

const SPINNER: &str = "{spinner} {msg} ({elapsed})";
const BAR: &str = "{spinner} {msg} [{bar:30}] {percent}% ({elapsed})";

/// A bar on a terminal; elsewhere, a line for each step and each tenth of one.
#[derive(Clone, Default)]
pub struct ProgressLine(Arc<Mutex<Step>>);

#[derive(Default)]
struct Step {
    bar: Option<ProgressBar>,
    tenths: u64,
}

impl ProgressLine {
    pub fn reporter(&self) -> impl Fn(Progress<'_>) + Send + Sync + 'static {
        let line = self.clone();
        move |progress| line.with_step(|step| step.show(progress))
    }

    /// Awaits `work`, and then clears the line for other output.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let result = work.await;
        self.with_step(Step::clear);
        result
    }

    fn with_step(&self, action: impl FnOnce(&mut Step)) {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Step {
    fn show(&mut self, progress: Progress<'_>) {
        match (progress, &self.bar) {
            (Progress::Step(name), _) if io::stderr().is_terminal() => {
                self.clear();
                let bar = ProgressBar::no_length().with_style(style(SPINNER));
                bar.set_message(name.to_owned());
                bar.enable_steady_tick(Duration::from_millis(120));
                self.bar = Some(bar);
            }
            (Progress::Step(name), _) => {
                self.clear();
                text::say(name);
            }
            (Progress::Advance { done, total }, Some(bar)) => {
                if bar.length().is_none() {
                    bar.set_style(style(BAR));
                }
                bar.set_length(total);
                bar.set_position(done);
            }
            (Progress::Advance { done, total }, None) => {
                let tenths = done.saturating_mul(10).checked_div(total).unwrap_or(0);
                if tenths > self.tenths {
                    self.tenths = tenths;
                    text::say(&format!("  {tenths}0%"));
                }
            }
            _ => {}
        }
    }

    fn clear(&mut self) {
        if let Some(bar) = std::mem::take(self).bar {
            bar.finish_and_clear();
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ")
}
