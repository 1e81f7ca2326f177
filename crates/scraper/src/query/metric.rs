//! Reads one cell of a monitor's result as a number or a time.

use athena_agent_model::{MetricValue, Time};
use chrono::{DateTime, NaiveDateTime};

use super::Value;

/// Up to this size, a float holds every whole number exactly.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

pub(super) fn metric(cell: &Value) -> MetricValue {
    match cell {
        Value::Null => MetricValue::Null,
        Value::Boolean(value) => MetricValue::Integer(i64::from(*value)),
        Value::Integer(value) => MetricValue::Integer(*value),
        Value::Double(value) => MetricValue::Double(*value),
        Value::Time(at, _) => MetricValue::Time(*at),
        Value::Decimal(text) | Value::Text(text) => parse(text).unwrap_or(MetricValue::Other),
        Value::Binary(_) => MetricValue::Other,
    }
}

/// The cell as a count, if it is one. A sum of decimals or doubles may be.
pub(super) fn whole_number(cell: &Value) -> Option<i64> {
    match metric(cell) {
        MetricValue::Integer(number) => Some(number),
        MetricValue::Double(number) if number.fract() == 0.0 && number.abs() <= MAX_EXACT_FLOAT => {
            Some(number as i64)
        }
        _ => None,
    }
}

/// The order is that of the backend's contract.
fn parse(text: &str) -> Option<MetricValue> {
    integer(text)
        .or_else(|| float(text).map(MetricValue::Double))
        .or_else(|| boolean(text).map(|value| MetricValue::Integer(value.into())))
        .or_else(|| time(text).map(MetricValue::Time))
}

fn integer(text: &str) -> Option<MetricValue> {
    if let Ok(number) = text.parse() {
        return Some(MetricValue::Integer(number));
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let digits = text
        .strip_prefix(['-', '+'])
        .unwrap_or(text)
        .trim_start_matches('0');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| MetricValue::BigInteger(format!("{sign}{digits}")))
}

fn float(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    // Rust reads `1e999` as infinity, which the text does not say.
    let has_overflowed = number.is_infinite() && text.contains(|c: char| c.is_ascii_digit());
    (!has_overflowed).then_some(number)
}

/// The words that Athena's own `CAST` takes.
fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" => Some(true),
        "false" | "f" => Some(false),
        _ => None,
    }
}

fn time(text: &str) -> Option<Time> {
    let with_offset = DateTime::parse_from_rfc3339(text).map(|time| time.to_utc());
    let as_utc =
        |_| NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").map(|time| time.and_utc());
    with_offset.or_else(as_utc).ok()
}

#[cfg(test)]
mod tests {
    use MetricValue::{BigInteger, Double, Integer, Other};

    use super::*;

    #[test]
    fn text_is_tried_as_a_number_a_boolean_and_a_time() {
        let at = |seconds, nanos| MetricValue::Time(Time::from_timestamp(seconds, nanos).unwrap());
        for (text, expected) in [
            ("-007", Integer(-7)),
            ("0", Integer(0)),
            ("9007199254740993", Integer(9_007_199_254_740_993)),
            (
                "+09223372036854775808",
                BigInteger("9223372036854775808".into()),
            ),
            (
                "-9223372036854775809",
                BigInteger("-9223372036854775809".into()),
            ),
            ("12.5", Double(12.5)),
            ("1.0E3", Double(1000.0)),
            ("-Infinity", Double(f64::NEG_INFINITY)),
            ("TRUE", Integer(1)),
            ("f", Integer(0)),
            ("2026-01-02T04:04:05+01:00", at(1_767_323_045, 0)),
            ("2026-01-02 03:04:05", at(1_767_323_045, 0)),
            ("2026-01-02 03:04:05.25", at(1_767_323_045, 250_000_000)),
            ("2026-10-25 02:30:00.000 Europe/Berlin", Other),
            ("99999999999999999999 apples", Other),
            ("1e999", Other),
            ("1,5", Other),
            ("-", Other),
            ("", Other),
        ] {
            assert_eq!(metric(&Value::Text(text.into())), expected, "{text}");
        }
    }

    #[test]
    fn a_count_is_a_whole_number_of_any_type() {
        for (cell, expected) in [
            (Value::Decimal("7.00".into()), Some(7)),
            (Value::Text("7".into()), Some(7)),
            (Value::Double(7.5), None),
            (Value::Double(1e300), None),
            (Value::Null, None),
        ] {
            assert_eq!(whole_number(&cell), expected, "{cell:?}");
        }
    }
}
