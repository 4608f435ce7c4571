//! Puts text on a terminal. What a guest wrote must not be able to steer it.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use jiff::ZonedDateTime;

/// Prints one line about Caged itself, on standard error.
pub fn say(message: &str) {
    // With standard error gone, the exit code is all that is left to speak.
    let _ = writeln!(io::stderr(), "caged: {}", printable(message));
}

/// Spells out every character that moves the cursor, reorders text or hides.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for char in text.chars() {
        let invisible = matches!(
            char,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        );
        if char.is_control() || invisible {
            printable.extend(char.escape_default());
        } else {
            printable.push(char);
        }
    }
    printable
}

/// A word as a shell would take it.
pub fn quoted(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and `printable` shows it.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed(word))
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn local_time(time: SystemTime) -> String {
    let zoned = ZonedDateTime::try_from(time).unwrap_or_default();
    zoned.strftime("%F %T").to_string()
}

/// Writes a value as one line of JSON.
pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Writes rows with their columns aligned.
pub fn write_table<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", printable(cells.collect::<String>().trim_end()))
    })
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escape_codes_and_direction_marks_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}'"), r"é\u{1b}[2J\n\u{9b}\u{202e}'");
    }
}
