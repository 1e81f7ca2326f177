//! The values of a projected column of type `date`.

use athena_agent_model::Time;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta};

/// Java's pattern letters, with chrono's format, a regular expression and the unit for each.
const FIELDS: [(&str, &str, &str, Unit); 12] = [
    ("yyyy", "%Y", r"\d{4}", Unit::Year),
    ("uuuu", "%Y", r"\d{4}", Unit::Year),
    ("yy", "%y", r"\d\d", Unit::Year),
    ("MMM", "%b", "[A-Z][a-z][a-z]", Unit::Month),
    ("MM", "%m", r"\d\d", Unit::Month),
    ("M", "%-m", r"\d\d?", Unit::Month),
    ("dd", "%d", r"\d\d", Unit::Day),
    ("d", "%-d", r"\d\d?", Unit::Day),
    ("HH", "%H", r"\d\d", Unit::Hour),
    ("H", "%-H", r"\d\d?", Unit::Hour),
    ("mm", "%M", r"\d\d", Unit::Minute),
    ("ss", "%S", r"\d\d", Unit::Second),
];

/// From the coarsest to the finest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Year,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
}

const UNITS: [(&str, Unit); 7] = [
    ("year", Unit::Year),
    ("month", Unit::Month),
    ("week", Unit::Week),
    ("day", Unit::Day),
    ("hour", Unit::Hour),
    ("minute", Unit::Minute),
    ("second", Unit::Second),
];

#[derive(Clone, Copy)]
enum Span {
    Months(i64),
    Seconds(i64),
}

impl Unit {
    pub fn name(self) -> &'static str {
        UNITS[self as usize].0
    }

    fn parse(text: &str) -> Option<Self> {
        let name = text.to_lowercase();
        let name = name.strip_suffix('s').unwrap_or(&name);
        (UNITS.iter().find(|(known, _)| *known == name)).map(|(_, unit)| *unit)
    }

    fn times(self, count: i32) -> Span {
        let count = i64::from(count);
        match self {
            Self::Year => Span::Months(count * 12),
            Self::Month => Span::Months(count),
            Self::Week => Span::Seconds(count * 7 * 86_400),
            Self::Day => Span::Seconds(count * 86_400),
            Self::Hour => Span::Seconds(count * 3600),
            Self::Minute => Span::Seconds(count * 60),
            Self::Second => Span::Seconds(count),
        }
    }
}

impl Span {
    /// `start`, moved by `count` of these.
    fn add_to(self, start: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        match self {
            Self::Seconds(seconds) => {
                start.checked_add_signed(TimeDelta::try_seconds(seconds.checked_mul(count)?)?)
            }
            Self::Months(months) => {
                let total = months.checked_mul(count)?;
                let months = Months::new(total.unsigned_abs().try_into().ok()?);
                match total < 0 {
                    true => start.checked_sub_months(months),
                    false => start.checked_add_months(months),
                }
            }
        }
    }

    /// How many of these fit between the two. For months, the days are left out.
    fn count_between(self, start: NaiveDateTime, end: NaiveDateTime) -> i64 {
        let month = |at: NaiveDateTime| i64::from(at.year()) * 12 + i64::from(at.month());
        match self {
            Self::Seconds(seconds) => (end - start).num_seconds() / seconds,
            Self::Months(months) => (month(end) - month(start)) / months,
        }
    }
}

/// A piece of a Java date pattern.
pub(super) enum FormatPiece {
    Literal(char),
    /// A regular expression for the field, and its unit.
    Field(&'static str, Unit),
}

pub(super) struct DateFormat {
    pub pieces: Vec<FormatPiece>,
    chrono: String,
}

impl DateFormat {
    /// `None` for a pattern with letters that are not in [`FIELDS`].
    pub fn parse(java: &str) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut chrono = String::new();
        let mut is_quoted = false;
        let mut rest = java;
        while let Some(c) = rest.chars().next() {
            let mut length = c.len_utf8();
            if rest.starts_with("''") {
                length = 2;
                pieces.push(FormatPiece::Literal(c));
                chrono.push(c);
            } else if c == '\'' {
                is_quoted = !is_quoted;
            } else if is_quoted || !(c.is_ascii_alphabetic() || "[]{}#".contains(c)) {
                pieces.push(FormatPiece::Literal(c));
                chrono.push_str(&c.to_string().replace('%', "%%"));
            } else {
                length = rest.len() - rest.trim_start_matches(c).len();
                let (_, format, pattern, unit) =
                    FIELDS.iter().find(|field| field.0 == &rest[..length])?;
                pieces.push(FormatPiece::Field(pattern, *unit));
                chrono.push_str(format);
            }
            rest = &rest[length..];
        }
        Some(Self { pieces, chrono })
    }

    fn finest_unit(&self) -> Option<Unit> {
        let units = self.pieces.iter().filter_map(|piece| match piece {
            FormatPiece::Field(_, unit) => Some(*unit),
            FormatPiece::Literal(_) => None,
        });
        units.max()
    }

    fn write(&self, at: NaiveDateTime) -> String {
        at.format(&self.chrono).to_string()
    }

    /// The start of the period that `text` names.
    fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parts = Parsed::new();
        chrono::format::parse(&mut parts, text, StrftimeItems::new(&self.chrono)).ok()?;
        let year = parts
            .year()
            .or(parts.year_mod_100().map(|year| 2000 + year))?;
        let day =
            NaiveDate::from_ymd_opt(year, parts.month().unwrap_or(1), parts.day().unwrap_or(1))?;
        let hour = parts.hour_div_12().unwrap_or(0) * 12 + parts.hour_mod_12().unwrap_or(0);
        day.and_hms_opt(
            hour,
            parts.minute().unwrap_or(0),
            parts.second().unwrap_or(0),
        )
    }

    /// A date in this format, or one such as `NOW` or `NOW - 3 YEARS`, cut to the format's precision.
    fn read_bound(&self, text: &str, now: Time) -> Option<NaiveDateTime> {
        let Some(offset) = offset_from_now(text) else {
            return self.read(text);
        };
        let mut at = now.naive_utc();
        if !offset.is_empty() {
            let (count, unit) = offset.split_at(offset.find(char::is_alphabetic)?);
            at = Unit::parse(unit)?
                .times(count.parse().ok()?)
                .add_to(at, 1)?;
        }
        self.read(&self.write(at))
    }
}

fn offset_from_now(bound: &str) -> Option<String> {
    let bound: String = bound.split_whitespace().collect();
    Some(bound.to_uppercase().strip_prefix("NOW")?.to_owned())
}

/// The dates from a first one to a last, in equal steps.
pub(super) struct Dates {
    pub format: DateFormat,
    first: NaiveDateTime,
    last: NaiveDateTime,
    step: Span,
    /// Whether `first` moves with the clock.
    is_rolling: bool,
}

impl Dates {
    pub fn new(
        format: DateFormat,
        (first, last): (&str, &str),
        interval: i32,
        unit: Option<&str>,
        now: Time,
    ) -> Option<Self> {
        let unit = unit.map_or(format.finest_unit(), Unit::parse)?;
        Some(Self {
            first: format.read_bound(first, now)?,
            last: format.read_bound(last, now)?,
            step: unit.times(Some(interval).filter(|count| *count > 0)?),
            is_rolling: offset_from_now(first).is_some(),
            format,
        })
    }

    /// Whether one of the dates is written as `value`.
    pub fn contains(&self, value: &str) -> bool {
        let Some(period) = self.format.read(value) else {
            return false;
        };
        // Only the first step at or after the period's start can be the first within it.
        let steps = self.step.count_between(self.first, period).max(0);
        let mut near = (steps..=steps + 1).filter_map(|steps| self.step.add_to(self.first, steps));
        near.any(|date| date <= self.last && self.format.write(date) == value)
    }

    /// Whether `value` is a date that a rolling range has left behind.
    pub fn has_passed(&self, value: &str) -> bool {
        self.is_rolling && self.format.read(value).is_some_and(|at| at < self.first)
    }
}
