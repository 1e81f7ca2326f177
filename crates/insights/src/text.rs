//! Writes numbers and lengths of time for people.

use bytesize::ByteSize;
use chrono::TimeDelta;
use itertools::Itertools;

/// Such as `12,345`.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    groups.map(String::from_utf8_lossy).join(",")
}

/// Such as `1 file` or `3,000 files`.
pub(crate) fn count(value: u64, noun: &str) -> String {
    let plural = if value == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", number(value))
}

/// Such as `1.5 GiB`.
pub fn bytes(size: u64) -> String {
    ByteSize(size).to_string()
}

/// A length of time, rounded to the unit that suits it.
pub fn span(length: TimeDelta) -> String {
    let minutes = length.num_seconds().max(0) as f64 / 60.0;
    match minutes {
        ..55.0 => count(minutes.round() as u64, "minute"),
        ..2820.0 => count((minutes / 60.0).round() as u64, "hour"),
        _ => count((minutes / 1440.0).round() as u64, "day"),
    }
}
