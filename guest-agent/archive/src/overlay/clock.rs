//! Files get their times from a clock that ticks every few milliseconds, so a second change within
//! a tick leaves no trace.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::entry::NANOS_PER_SECOND;

/// A time this far ahead is from before the clock was set back, and will not come soon.
const HORIZON: i128 = 2 * NANOS_PER_SECOND;

#[derive(Default)]
pub struct Clock {
    has_waited: bool,
}

impl Clock {
    /// Whether any change from now on will be later than `changed`. It waits to make that so, but
    /// only once: whatever is that new afterwards has changed during this run.
    pub fn settle(&mut self, changed: i128) -> bool {
        // Some file systems keep whole seconds.
        let tick_end = changed + if changed % NANOS_PER_SECOND == 0 { NANOS_PER_SECOND } else { 0 };
        let is_current = |time: i128| (0..HORIZON).contains(&(time - now(ClockId::RealtimeCoarse)));
        if is_current(tick_end) && !std::mem::replace(&mut self.has_waited, true) {
            let until = tick_end.max(now(ClockId::Realtime));
            while is_current(until) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        !is_current(tick_end)
    }
}

fn now(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    i128::from(time.tv_sec) * NANOS_PER_SECOND + i128::from(time.tv_nsec)
}
