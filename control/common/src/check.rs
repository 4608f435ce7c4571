//! Checks of what people write. Each error names the mend.

use caged::{Engine, Error, Money};
use serde::Serialize;

use crate::Result;

const MAX_NAME: usize = 63;
const MAX_LINE: usize = 200;

/// A name that is safe in a URL and as a file's, and that cannot pass for an id.
pub fn name(what: &str, name: &str) -> Result<()> {
    let is_plain = |char: char| char.is_ascii_alphanumeric() || "-_.".contains(char);
    if name.starts_with(|char: char| char.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
        && name.len() <= MAX_NAME
        && name.parse::<uuid::Uuid>().is_err()
    {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:.80} cannot name {what}; start with a letter or a digit, and use up to {MAX_NAME} of \
         those, '-', '_' and '.'",
        name = format!("{name:?}")
    )))
}

/// A short label.
pub fn line(what: &str, text: &str) -> Result<()> {
    if (1..=MAX_LINE).contains(&text.trim().chars().count()) && !text.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::Invalid(format!("give {what} as one line of 1 to {MAX_LINE} characters")))
}

/// Returns its length as JSON.
pub fn size(what: &str, value: &impl Serialize, max_kib: usize) -> Result<usize> {
    let bytes = serde_json::to_vec(value).map_or(usize::MAX, |json| json.len());
    if bytes > max_kib << 10 {
        return Err(Error::TooLarge(format!("{what} is over {max_kib} KiB; shorten it")));
    }
    Ok(bytes)
}

/// Reads the wire's dollars, where zero means none.
pub fn money(field: &str, dollars: Option<f64>) -> Result<Option<Money>> {
    let read = crate::given(dollars).map(Money::from_dollars).transpose();
    read.map_err(|mend| Error::Invalid(format!("{field}: {mend}")))
}

/// What an account shares is changed only by its maker and its owners.
pub fn may_change(engine: &Engine, maker: &str, what: &str) -> Result<()> {
    if engine.is_owner() || engine.member() == maker {
        return Ok(());
    }
    Err(Error::Forbidden(format!("only its maker and the account's owners may change {what}")))
}
