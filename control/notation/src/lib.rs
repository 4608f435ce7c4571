//! Reads text, sizes, times and money as people write them, so that flags and files agree.
//!
//! An error is the mend, to follow the name of the flag or the line.

mod money;

use std::time::Duration;

pub use self::money::{Money, MoneyError};

/// Reads text as editors and shells save it: with a byte order mark, or in UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

/// An amount of memory, in MiB unless it has a unit.
pub fn memory_mib(text: &str) -> Result<u32, &'static str> {
    mebibytes(text, 1).ok_or("give a whole number of MiB, or one with a unit as in 512MB or 2GB")
}

/// A disk's size, in GiB unless it has a unit.
pub fn disk_gib(text: &str) -> Result<u32, &'static str> {
    let mib = mebibytes(text, 1024).filter(|mib| mib % 1024 == 0);
    mib.map(|mib| mib / 1024).ok_or("give a whole number of GiB, as in 5 or 5GB")
}

/// As for memory everywhere, MB and GB mean the powers of two.
fn mebibytes(text: &str, default_unit: u64) -> Option<u32> {
    let text = text.trim();
    let end = text.find(|char: char| !char.is_ascii_digit() && char != '.');
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" => default_unit,
        "m" | "mb" | "mi" | "mib" => 1,
        "g" | "gb" | "gi" | "gib" => 1024,
        _ => return None,
    };
    whole(number, unit)?.try_into().ok()
}

/// A time above zero, in seconds unless it has units.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    duration.filter(|time| !time.is_zero()).ok_or("give a time above zero, as in 90, 5m or 1h30m")
}

/// A whole number, as in `120000`, `120,000`, `120k` or `1.5M`.
pub fn count(text: &str) -> Result<u64, &'static str> {
    const MEND: &str = "give a whole number, as in 20000, 120k or 1.5M";
    let text = text.trim().to_ascii_lowercase();
    let units = [('k', 1_000), ('m', 1_000_000), ('b', 1_000_000_000)];
    let with_unit = units.iter().find_map(|&(name, unit)| Some((text.strip_suffix(name)?, unit)));
    let (number, unit) = with_unit.unwrap_or((&text, 1));
    // In some places `1,5k` is 1500, and `120.000` is 120000. Neither is guessed at.
    let is_grouped = number.split([',', '_']).skip(1).all(|group| group.len() == 3);
    if !is_grouped || number.contains(if unit == 1 { '.' } else { ',' }) {
        return Err(MEND);
    }
    whole(&number.trim().replace([',', '_'], ""), unit).ok_or(MEND)
}

/// A decimal number times `unit`, if that comes out whole.
fn whole(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scale = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
    let scaled = [whole, fraction].concat().parse::<u64>().ok()?.checked_mul(unit)?;
    scaled.is_multiple_of(scale).then_some(scaled / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units() {
        let memory = ["512", "512 MiB", "2gb", "1.5GB"].map(memory_mib);
        assert_eq!(memory, [Ok(512), Ok(512), Ok(2048), Ok(1536)]);
        assert_eq!(["5", "5G", "2048M"].map(disk_gib), [Ok(5), Ok(5), Ok(2)]);
        let wrong = ["0.5", "-1", "", "9999999G", "1.2.3G"];
        assert_eq!(wrong.map(|size| memory_mib(size).ok()), [None; 5]);
        assert_eq!(disk_gib("500MB").ok(), None);
    }

    #[test]
    fn counts_take_units_and_separators() {
        let counts = ["120000", "120,000", "120_000", "120k", "120 K", "0.12M"];
        assert_eq!(counts.map(count), [Ok(120_000); 6]);
        let wrong = ["1,5k", "1,500k", "120.000", "1.0001k", "-1", "k", "", "99999999999b"];
        assert_eq!(wrong.map(|text| count(text).ok()), [None; 8]);
    }

    #[test]
    fn times_take_units() {
        let millis = |text| duration(text).ok().map(|time| time.as_millis());
        assert_eq!(["0.5", "90", "1m30s"].map(millis), [Some(500), Some(90_000), Some(90_000)]);
        assert_eq!(["0", "-1", "-5m", "inf", "soon"].map(millis), [None; 5]);
    }
}
