//! Tells whether a level of folders is a time, from all of its names, and which time each stands for.

use athena_agent_model::Time;
use chrono::{Datelike, Timelike};
use percent_encoding::percent_decode_str;

/// A year, month, day, hour and so on, as far as they are known. Later times compare as greater.
pub(super) type TimeParts = Vec<u32>;

/// The words of a key under which a bare year, or a count since 1970, is a time. Crawlers name
/// their keys `partition_0` and so on.
const TIME_WORDS: [&str; 15] = [
    "y",
    "yr",
    "yyyy",
    "year",
    "month",
    "day",
    "hour",
    "date",
    "dt",
    "ds",
    "time",
    "ts",
    "timestamp",
    "epoch",
    "partition",
];

/// What can follow a time of so many parts: the last words of its key, and its greatest value.
const FINER_UNITS: [(usize, &[&str], u32); 5] = [
    (1, &["m", "mm", "mo", "mon", "month"], 12),
    (1, &["week"], 53),
    (2, &["d", "dd", "day"], 31),
    (3, &["h", "hh", "hr", "hour"], 24),
    (4, &["mi", "min", "minute"], 59),
];

/// A folder's name without its slash, split into the key that it states, if any, and its value.
pub(super) fn split_name(name: &str) -> (Option<&str>, String) {
    let name = name.trim_end_matches('/');
    let (key, value) =
        (name.split_once('=')).map_or((None, name), |(key, value)| (Some(key), value));
    (key, percent_decode_str(value).decode_utf8_lossy().into())
}

/// Whether the folder holds the rows that have no value for its key.
pub(super) fn is_null_marker(name: &str) -> bool {
    let (_, value) = split_name(name);
    value == "__HIVE_DEFAULT_PARTITION__" || value.eq_ignore_ascii_case("null")
}

pub(super) fn is_time_key(key: &str) -> bool {
    let key = key.to_lowercase();
    // `date_id` is a date, but `time_zone_id` is not, and only the values can tell them apart.
    key.split('_').any(|word| TIME_WORDS.contains(&word))
}

pub(super) fn parts_of(at: Time) -> TimeParts {
    let year = at.year().unsigned_abs();
    vec![
        year,
        at.month(),
        at.day(),
        at.hour(),
        at.minute(),
        at.second(),
    ]
}

/// The time that a folder stands for, within the time `outer`, which is empty at the top.
/// `implied_key` is the key of its level, for a name that states none.
pub(super) fn time_of(name: &str, outer: &[u32], implied_key: Option<&str>) -> Option<TimeParts> {
    let (key, value) = split_name(name);
    let key = key.or(implied_key);
    if outer.is_empty() {
        let has_time_key = key.is_some_and(is_time_key);
        // `shop=2026` is not a year, and an account's twelve digits are not a minute.
        let is_plainly_a_date = value.contains('-') || value.len() == 8;
        let date = date(&value).filter(|_| is_plainly_a_date || has_time_key);
        return date.or_else(|| epoch(&value).filter(|_| has_time_key));
    }
    let whole = date(&value).filter(|parts| parts.len() > outer.len() && parts.starts_with(outer));
    whole.or_else(|| Some([outer, &[finer_unit(key, &value, outer.len())?]].concat()))
}

/// A real date, year first: `2026`, `2026-1-9`, `2026010903` or `2026-01-09 03:00:00`.
fn date(value: &str) -> Option<TimeParts> {
    let mut parts = Vec::new();
    for run in value.split(['-', '_', '/', ':', '.', ' ', 'T', 'Z']) {
        if !run.bytes().all(|byte| byte.is_ascii_digit()) || run.len() > 2 && run.len() % 2 == 1 {
            return None;
        }
        let mut rest = run;
        if parts.is_empty() {
            let (year, after) = run.split_at_checked(4)?;
            parts.push(year.parse().ok()?);
            rest = after;
        }
        for pair in rest.as_bytes().chunks(2) {
            parts.push(str::from_utf8(pair).ok()?.parse().ok()?);
        }
    }
    let ranges = [1900..=2099, 1..=12, 1..=31, 0..=24, 0..=59, 0..=60];
    let is_real = ranges
        .iter()
        .zip(&parts)
        .all(|(range, part)| range.contains(part));
    (is_real && parts.len() <= ranges.len()).then_some(parts)
}

/// Seconds or milliseconds since 1970.
fn epoch(value: &str) -> Option<TimeParts> {
    let number = value.parse().ok()?;
    let at = match value.len() {
        10 => Time::from_timestamp(number, 0),
        13 => Time::from_timestamp_millis(number),
        _ => None,
    };
    at.map(parts_of)
}

/// The month, day, hour or minute that follows a time of `known` parts.
fn finer_unit(key: Option<&str>, value: &str, known: usize) -> Option<u32> {
    let number = value.parse().ok().filter(|_| value.len() <= 2)?;
    let key = key.map(str::to_lowercase);
    let key = key.filter(|key| !key.starts_with("partition_"));
    let mut units = FINER_UNITS.iter().filter(|(parts, ..)| *parts == known);
    let (.., greatest) = match &key {
        Some(key) => {
            let last_word = key.rsplit('_').next()?;
            units.find(|(_, words, _)| words.contains(&last_word))?
        }
        // With no name to go by, only padding sets an hour apart from a shard.
        None => units.next().filter(|_| value.len() == 2)?,
    };
    (number <= *greatest).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_however_it_is_padded() {
        for (name, parts) in [
            ("year=2026/", &[2026][..]),
            ("p=2026-1-9/", &[2026, 1, 9]),
            ("p=20260109/", &[2026, 1, 9]),
            ("partition_0=2026010903/", &[2026, 1, 9, 3]),
            ("dt=2026-01-09 03%3A00/", &[2026, 1, 9, 3, 0]),
            ("ts=1767225600/", &[2026, 1, 1, 0, 0, 0]),
        ] {
            assert_eq!(time_of(name, &[], None).as_deref(), Some(parts), "{name}");
        }
        assert_eq!(time_of("2026/", &[], Some("year")), Some(vec![2026]));
    }

    #[test]
    fn an_id_is_not_taken_for_a_date() {
        for name in [
            "shop=2026/",
            "2026/",
            "candidate_id=2026/",
            "day_of_week=7/",
            "dt=01-09-2026/",
            "dt=2026-31-01/",
            "dt=2041b176-6ef0-48b8-b607-8ed0fbd78e09/",
            "tenant=20410512-1010-4808-8607-123456789012/",
            "account=202601011234/",
            "dt=/",
        ] {
            assert_eq!(time_of(name, &[], None), None, "{name}");
        }
    }

    #[test]
    fn only_the_next_unit_refines_a_time() {
        let day = [2026, 1, 9];
        for hour in ["h=3/", "event_hour=03/", "03/", "at=2026-01-09-03/"] {
            assert_eq!(
                time_of(hour, &day, None),
                Some(vec![2026, 1, 9, 3]),
                "{hour}"
            );
        }
        for other in [
            "shard=3/",
            "3/",
            "terminal_id=3/",
            "minute=3/",
            "h=25/",
            "due=2026-02-01/",
        ] {
            assert_eq!(time_of(other, &day, None), None, "{other}");
        }
        assert_eq!(time_of("03/", &day, Some("shard")), None);
    }
}
