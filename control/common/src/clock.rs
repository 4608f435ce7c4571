//! Times, as they are stored and as they are sent.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;

/// A fixed precision makes the text sort as the time does.
pub fn rfc3339(time: SystemTime) -> String {
    format!("{:.6}", Timestamp::try_from(time).unwrap_or_default())
}

/// Unix time.
pub fn now_millis() -> i64 {
    Timestamp::now().as_millisecond()
}

/// The same, of another time.
pub fn to_millis(time: SystemTime) -> i64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// A length of time, to add to that.
pub fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// How long it is until a Unix time, if that is yet to come.
pub fn until(time: i64) -> Duration {
    Duration::from_millis(time.saturating_sub(now_millis()).try_into().unwrap_or(0))
}

/// A Unix time, as [`rfc3339`] writes it.
pub fn from_millis(time: i64) -> String {
    format!("{:.6}", Timestamp::from_millisecond(time).unwrap_or_default())
}
