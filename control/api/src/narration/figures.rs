//! Puts money, counts and scores in words.

use caged_notation::Money;

/// Dollars, with cents and up to this many decimals.
pub fn dollars(amount: f64, decimals: usize) -> String {
    Money::from_dollars(amount)
        .map_or_else(|_| format!("${amount}"), |it| format!("{it:.decimals$}"))
}

/// A number with its thousands set apart.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// As in `1 call` or `2,000 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// The band that a trust score is in.
pub fn trust_band(score: u8) -> &'static str {
    match score {
        90.. => "excellent",
        70.. => "good",
        50.. => "caution",
        _ => "alert",
    }
}

/// A score with its band and, if it has been lower, the lowest.
pub fn trust(score: u8, lowest: u8) -> String {
    let fall = if lowest < score { format!(" (lowest {lowest})") } else { String::new() };
    format!("{score} {}{fall}", trust_band(score))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 10_800_007].map(count), ["0", "999", "1,000", "10,800,007"]);
        assert_eq!([dollars(63.9, 6), dollars(0.1184415, 4)], ["$63.90", "$0.1184"]);
        let bands = ["excellent", "good", "good", "caution", "caution", "alert"];
        assert_eq!([90, 89, 70, 69, 50, 49].map(trust_band), bands);
        assert_eq!([trust(75, 75), trust(91, 40)], ["75 good", "91 excellent (lowest 40)"]);
    }
}
