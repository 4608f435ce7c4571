//! `caged diff`: exact bytes into a pipe, and harmless ones onto a terminal.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use caged_api::narration::printable;

use super::guest::Guest;

/// A longer line is broken, so that a guest cannot make us hold an endless one.
const MAX_LINE: usize = 64 << 10;

pub async fn diff(guest: &Guest, is_stat: bool) -> Result<()> {
    let out = BufWriter::new(io::stdout());
    let mut out: Box<dyn Write + Send> = match io::stdout().is_terminal() {
        true => {
            let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            Box::new(Screen { out, line: Vec::new(), has_colour })
        }
        false => Box::new(out),
    };
    let diff =
        guest.with_workspace(move |workspace| workspace.diff(is_stat, &mut out).map(|()| out));
    Ok(diff.await?.flush()?)
}

/// Spells out the guest's control characters, and adds colours of our own.
struct Screen<W> {
    out: W,
    line: Vec<u8>,
    has_colour: bool,
}

impl<W: Write> Screen<W> {
    fn end_line(&mut self) -> io::Result<()> {
        let line = String::from_utf8_lossy(&self.line);
        let line = line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        self.line.clear();
        let styles = [("diff ", 1), ("+++ ", 1), ("--- ", 1), ("@@", 36), ("+", 32), ("-", 31)];
        match styles.iter().find(|(start, _)| self.has_colour && line.starts_with(start)) {
            Some((_, style)) => writeln!(self.out, "\x1b[{style}m{line}\x1b[m"),
            None => writeln!(self.out, "{line}"),
        }
    }
}

impl<W: Write> Write for Screen<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if byte != b'\n' {
                self.line.push(byte);
            }
            if byte == b'\n' || self.line.len() == MAX_LINE {
                self.end_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.line.is_empty() {
            self.end_line()?;
        }
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_escape_codes_reach_the_terminal() {
        let mut screen = Screen { out: Vec::new(), line: Vec::new(), has_colour: true };
        for piece in [&b"+\ta\x1b[2J\xc2"[..], b"\x9b\r\n b"] {
            screen.write_all(piece).unwrap();
        }
        screen.flush().unwrap();
        assert_eq!(screen.out, b"\x1b[32m+\ta\\u{1b}[2J\\u{9b}\\r\x1b[m\n b\n");
    }
}
