//! One cell of a result, typed from Athena's text.

use std::fmt;

use athena_agent_model::Time;
use chrono::{FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use jiff::tz::{AmbiguousOffset, TimeZone};

/// One cell of a result.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// SQL's NULL.
    Null,
    /// A `boolean`.
    Boolean(bool),
    /// Any of the integer types.
    Integer(i64),
    /// A `real` or `double`.
    Double(f64),
    /// A `decimal`, in its exact digits.
    Decimal(String),
    /// A `date` or `timestamp`: its moment, read as UTC where it has no zone, and Athena's text.
    Time(Time, String),
    /// A `varbinary`.
    Binary(Vec<u8>),
    /// A string, or Athena's text for any other type.
    Text(String),
}

impl Value {
    /// A cell that does not fit its column's type stays text.
    pub(super) fn read(athena_type: &str, text: Option<String>) -> Self {
        let Some(text) = text else {
            return Self::Null;
        };
        let typed = match athena_type.split(['(', ' ']).next().unwrap_or_default() {
            "boolean" => text.parse().ok().map(Self::Boolean),
            "tinyint" | "smallint" | "integer" | "int" | "bigint" => {
                text.parse().ok().map(Self::Integer)
            }
            "float" | "real" | "double" => text.parse().ok().map(Self::Double),
            "decimal" => Some(Self::Decimal(text.clone())),
            "date" | "timestamp" => parse_time(&text).map(|at| Self::Time(at, text.clone())),
            "varbinary" => hex::decode(text.split_whitespace().collect::<String>())
                .ok()
                .map(Self::Binary),
            _ => None,
        };
        typed.unwrap_or(Self::Text(text))
    }

    /// The string, if it is one.
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// The integer, if it is one.
    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self {
            Some(*number)
        } else {
            None
        }
    }

    /// The moment, if it is one.
    pub fn time(&self) -> Option<Time> {
        if let Self::Time(at, _) = self {
            Some(*at)
        } else {
            None
        }
    }
}

/// Binary values show as `0x0aff`, and NULL as `NULL`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Double(value) if value.is_infinite() => f.write_str(if *value > 0.0 {
                "Infinity"
            } else {
                "-Infinity"
            }),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Binary(bytes) => write!(f, "0x{}", hex::encode(bytes)),
            Self::Decimal(text) | Self::Time(_, text) | Self::Text(text) => f.write_str(text),
        }
    }
}

/// `2026-01-02`, then maybe `03:04:05.678`, then maybe a zone's name or offset.
/// `None` in the hour that a zone repeats, where the text fits two moments.
fn parse_time(text: &str) -> Option<Time> {
    let mut parts = text.split(' ');
    let day: NaiveDate = parts.next()?.parse().ok()?;
    let time = parts.next().map_or(Ok(NaiveTime::MIN), str::parse).ok()?;
    let local = NaiveDateTime::new(day, time);
    let offset = match parts.next() {
        None | Some("UTC") => 0,
        Some(offset) if offset.starts_with(['+', '-']) => {
            offset.parse::<FixedOffset>().ok()?.local_minus_utc()
        }
        Some(zone) => offset_in(zone, local)?,
    };
    local
        .and_utc()
        .checked_sub_signed(TimeDelta::seconds(offset.into()))
}

/// How many seconds a zone is ahead of UTC at a local time.
fn offset_in(zone: &str, local: NaiveDateTime) -> Option<i32> {
    let as_if_utc = jiff::Timestamp::from_second(local.and_utc().timestamp()).ok()?;
    let local = TimeZone::UTC.to_datetime(as_if_utc);
    match TimeZone::get(zone)
        .ok()?
        .to_ambiguous_timestamp(local)
        .offset()
    {
        AmbiguousOffset::Unambiguous { offset } => Some(offset.seconds()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(athena_type: &str, text: &str) -> Value {
        Value::read(athena_type, Some(text.to_owned()))
    }

    #[test]
    fn times_are_read_in_their_zone() {
        let noon: Time = "2026-07-01T12:00:00Z".parse().unwrap();
        for text in [
            "2026-07-01 12:00:00",
            "2026-07-01 12:00:00.000 UTC",
            "2026-07-01 14:00:00.000000 Europe/Berlin",
            "2026-07-01 06:30:00 -05:30",
        ] {
            assert_eq!(
                read("timestamp with time zone", text).time(),
                Some(noon),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_in_a_repeated_hour_is_not_guessed() {
        let text = "2026-10-25 02:30:00.000 Europe/Berlin";
        assert_eq!(read("timestamp with time zone", text).text(), Some(text));
    }

    #[test]
    fn cells_are_typed_and_nothing_is_lost() {
        assert_eq!(read("double", "1.0E20"), Value::Double(1e20));
        assert_eq!(read("float", "-Infinity").to_string(), "-Infinity");
        assert_eq!(read("varbinary", "0a ff"), Value::Binary(vec![10, 255]));
        assert_eq!(read("varchar", ""), Value::Text(String::new()));
        assert_eq!(Value::read("varchar", None), Value::Null);
        assert_eq!(read("bigint", "many"), Value::Text("many".to_owned()));
    }
}
