//! Checks of what a caller asks for. Each error names the mend.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};
use crate::record::LAST;

const MAX_NAME_LEN: usize = 63;

/// Paths are matched in their plainest form, so any other would silently match nothing.
pub fn glob(glob: &str) -> Result<()> {
    let path = glob.strip_prefix("./").or(glob.strip_prefix('/')).unwrap_or(glob);
    let unbalanced = |(open, close)| glob.matches(open).count() != glob.matches(close).count();
    let mend = if glob.ends_with('/') {
        "for a whole folder, end it in /**"
    } else if path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
        "write it without '..', '/./' or '//'"
    } else if [('[', ']'), ('{', '}')].into_iter().any(unbalanced) {
        "close its brackets"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the sensitive path {glob:?} matches no file; {mend}")))
}

pub fn range<T: PartialOrd + Display + Copy>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    let (low, high) = range.into_inner();
    if low <= value && value <= high {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} must be from {low} to {high}, not {value}")))
}

pub fn size(cpus: u8, memory_mib: u32) -> Result<()> {
    range("the number of CPUs", cpus, 1..=8)?;
    range("the memory, in MiB,", memory_mib, 128..=8192)
}

/// A name that is safe as a host's, a file's and in a URL.
pub fn name(name: &str) -> Result<()> {
    let allowed = |char: char| char.is_ascii_alphanumeric() || "-_.".contains(char);
    if name.starts_with(|char: char| char.is_ascii_alphanumeric())
        && name.chars().all(allowed)
        && name.len() <= MAX_NAME_LEN
    {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:?} is not a valid name; start with a letter or a digit, and use up to \
         {MAX_NAME_LEN} of those, '-', '_' and '.'"
    )))
}

pub fn sandbox_name(text: &str) -> Result<()> {
    if text == LAST || text.starts_with("cage_") || text.starts_with("ses_") {
        return Err(Error::Invalid(format!(
            "the name {text:?} would read as an id; choose another"
        )));
    }
    name(text)
}

pub fn env(env: &[(OsString, OsString)]) -> Result<()> {
    env.iter().try_for_each(|(name, value)| {
        if name.is_empty() || name.as_bytes().iter().any(|byte| b"= \t\n\0".contains(byte)) {
            return Err(Error::Invalid(format!(
                "{name:?} is not a variable's name; give one with no '=' or white space"
            )));
        }
        text(&format!("the value of {}", name.display()), value)
    })
}

/// The kernel ends a string at its first NUL, so it would take less than was recorded.
pub fn text(what: &str, text: impl AsRef<OsStr>) -> Result<()> {
    if text.as_ref().as_bytes().contains(&0) {
        return Err(Error::Invalid(format!("{what} holds a NUL byte; remove it")));
    }
    Ok(())
}
