//! Runs contenders in turn, so that whatever disturbs the host disturbs them all alike.

use std::num::NonZeroUsize;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The kernel finishes tearing down one run before the next is timed.
const SETTLE: Duration = Duration::from_millis(50);

/// What one run measured.
pub struct Sample {
    pub time: Duration,
    pub phases: Vec<(&'static str, Duration)>,
    pub memory_kib: Option<u64>,
}

impl From<Duration> for Sample {
    fn from(time: Duration) -> Self {
        Self { time, phases: Vec::new(), memory_kib: None }
    }
}

pub fn timed(work: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let began = Instant::now();
    work().map(|()| began.elapsed().into())
}

pub struct Contender<'a> {
    name: String,
    run: Box<dyn FnMut() -> Result<Sample> + 'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: impl Into<String>, run: impl FnMut() -> Result<Sample> + 'a) -> Self {
        Self { name: name.into(), run: Box::new(run) }
    }
}

/// Returns each contender's name and samples. A first round, which fills the caches, is dropped.
pub fn race(contenders: Vec<Contender>, runs: NonZeroUsize) -> Result<Vec<(String, Vec<Sample>)>> {
    let mut results: Vec<_> = contenders.into_iter().map(|c| (c, Vec::new())).collect();
    for round in 0..=runs.get() {
        for turn in 0..results.len() {
            // Each round begins with the next contender.
            let index = (round + turn) % results.len();
            let (contender, samples) = &mut results[index];
            thread::sleep(SETTLE);
            let sample = (contender.run)().with_context(|| format!("{} failed", contender.name))?;
            samples.extend((round > 0).then_some(sample));
        }
    }
    Ok(results.into_iter().map(|(contender, samples)| (contender.name, samples)).collect())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn runs_are_interleaved_and_the_first_round_is_dropped() {
        let order = RefCell::new(String::new());
        let contender = |name: &'static str| {
            let order = &order;
            Contender::new(name, move || {
                order.borrow_mut().push_str(name);
                Ok(Duration::from_secs(order.borrow().len() as u64).into())
            })
        };
        let results = race(vec![contender("a"), contender("b")], 2.try_into().unwrap()).unwrap();
        assert_eq!(*order.borrow(), "abbaab");
        let times: Vec<_> = results[0].1.iter().map(|sample| sample.time.as_secs()).collect();
        assert_eq!(times, [4, 5]);
    }
}
