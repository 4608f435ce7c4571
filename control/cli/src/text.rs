//! Puts text on a terminal. What a guest wrote must not be able to steer it.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use caged_api::Problem;
use caged_api::narration::{is_unprintable, printable};
use jiff::{Timestamp, ZonedDateTime};

/// Whether a command prints for people or for programs.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn write<W: Write, T: serde::Serialize + ?Sized>(
        &self,
        out: &mut W,
        value: &T,
        for_people: impl FnOnce(&mut W, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.json { write_json(out, &value) } else { for_people(out, value) }
    }

    /// As [`write_list`], for people.
    pub fn list<T: serde::Serialize, const N: usize>(
        &self,
        out: &mut impl Write,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
        when_empty: &str,
    ) -> io::Result<()> {
        self.write(out, items, |out, items| {
            write_list(out, header, items.iter().map(row), when_empty)
        })
    }
}

/// Prints one line about Caged itself, on standard error.
pub fn say(message: &str) {
    // With standard error gone, the exit code is all that is left to speak.
    let _ = writeln!(io::stderr(), "caged: {}", printable(message));
}

/// As [`say`], while a guest may have the terminal: in raw mode, and in the middle of a line.
pub fn interject(message: &str) {
    if !io::stderr().is_terminal() {
        return say(message);
    }
    let _ = write!(io::stderr(), "\r\ncaged: {}\r\n", printable(message));
}

/// Prints a line of a guest's on standard error, set apart from our own.
pub fn quote(line: &str) {
    let _ = writeln!(io::stderr(), "  | {}", printable(&line.replace('\t', "    ")));
}

/// Prints an error, after what the guest printed as it failed.
pub fn report(error: &anyhow::Error) {
    let output = error.downcast_ref::<Problem>().and_then(|problem| problem.output.as_deref());
    output.unwrap_or_default().lines().for_each(quote);
    say(&format!("{error:#}"));
}

/// Prints where the server gave less than was asked for.
pub fn notify(notices: &[String]) {
    if !notices.is_empty() {
        say(&notices.join("; "));
    }
}

/// One of the server's times, in our zone.
pub fn local_time(time: &str) -> String {
    let zoned = instant(time).and_then(|time| ZonedDateTime::try_from(time).ok());
    zoned.map_or_else(|| time.to_owned(), |zoned| zoned.strftime("%F %T").to_string())
}

/// The time between two of the server's.
pub fn between(start: &str, end: &str) -> Option<Duration> {
    instant(end)?.duration_since(instant(start)?).ok()
}

fn instant(time: &str) -> Option<SystemTime> {
    time.parse::<Timestamp>().ok()?.try_into().ok()
}

/// Fills a table's empty cell.
pub fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".into())
}

/// Writes a value as one line of JSON.
pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    write_json_text(out, &serde_json::to_string(value)?)
}

/// JSON leaves some controls and all direction marks as they are, and a terminal obeys those too.
pub fn write_json_text(out: &mut impl Write, line: &str) -> io::Result<()> {
    let mut rest = line;
    while let Some((at, char)) = rest.char_indices().find(|&(_, char)| is_unprintable(char)) {
        write!(out, "{}", &rest[..at])?;
        char.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        rest = &rest[at + char.len_utf8()..];
    }
    writeln!(out, "{rest}")
}

/// Writes one line that came from the server.
pub fn write_line(out: &mut impl Write, line: &str) -> io::Result<()> {
    writeln!(out, "{}", printable(line))
}

/// Writes a guest's lines, each marked so that none can pass for one of ours.
pub fn write_quoted(out: &mut impl Write, text: &str) -> io::Result<()> {
    text.lines()
        .try_for_each(|line| write_line(out, &format!("  | {}", line.replace('\t', "    "))))
}

/// Writes each label that has a value.
pub fn write_fields<'a>(
    out: &mut impl Write,
    fields: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> io::Result<()> {
    let rows = fields.into_iter().filter_map(|(label, value)| Some([label.into(), value?]));
    write_table(out, &Vec::from_iter(rows))
}

/// Writes rows under a header or, if there are none, says `when_empty`.
pub fn write_list<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    when_empty: &str,
) -> io::Result<()> {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        say(when_empty);
        return Ok(());
    }
    write_table(out, &rows)
}

/// Writes rows with their columns aligned.
pub fn write_table<const N: usize>(out: &mut impl Write, rows: &[[String; N]]) -> io::Result<()> {
    // First, since what is spelled out is wider.
    let rows = Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let padded = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        writeln!(out, "{}", row.iter().zip(widths).map(padded).collect::<String>().trim_end())
    })
}

#[cfg(test)]
mod tests {
    use super::{write_json, write_table};

    #[test]
    fn json_holds_no_control_character() {
        let mut out = Vec::new();
        write_json(&mut out, &"é\x1b\u{9b}2J\x7f").unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "\"é\\u001b\\u009b2J\\u007f\"\n");
    }

    #[test]
    fn json_spells_direction_marks_and_tags_out_and_means_the_same() {
        let (text, mut out) = ("a\u{202e}\u{e0041}", Vec::new());
        write_json(&mut out, &text).unwrap();
        assert_eq!(out, b"\"a\\u202e\\udb40\\udc41\"\n");
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }

    #[test]
    fn a_cell_that_is_spelled_out_stays_in_its_column() {
        let mut out = Vec::new();
        write_table(&mut out, &[["a\n", "b"], ["c", "d"]].map(|row| row.map(String::from)))
            .unwrap();
        assert_eq!(out, b"a\\n  b\nc    d\n");
    }
}
