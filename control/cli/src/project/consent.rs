//! Asks the user before a file takes something of theirs, or work is lost.

use std::io::{self, BufRead, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::origin::ledger;
use crate::text;

/// In a longer list, a harmful request could scroll off a small terminal before the question.
const MAX_ROWS: usize = 20;
const COLUMNS: usize = 76;

/// Returns once the user has agreed to the requests of a project's file, now or before.
pub fn obtain(project: &Path, file: &Path, requests: &[String], is_given: bool) -> Result<()> {
    let ledger = ledger()?;
    if ledger.is_trusted(project, requests) {
        return Ok(());
    }
    text::say(&format!("{} asks for:", file.display()));
    for request in requests {
        writeln!(io::stderr(), "  - {request}")?;
    }
    if !is_given {
        let rows: usize = requests.iter().map(|line| line.len().div_ceil(COLUMNS)).sum();
        ensure!(
            rows <= MAX_ROWS,
            "that is more than fits on a screen; read all {} lines, and to allow them add --trust",
            requests.len()
        );
        let Some(is_allowed) = ask("Allow this, until the list changes?")? else {
            bail!("there is no terminal to ask on; to allow this, add --trust");
        };
        ensure!(is_allowed, "it was not allowed, so nothing was read or made");
    }
    Ok(ledger.trust(project, requests)?)
}

/// The answer to a question, or `None` if there is no terminal to ask it on.
pub fn ask(question: &str) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(None);
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer).context("cannot read from the terminal")?;
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}
