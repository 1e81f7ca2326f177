//! When a cycle runs.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use athena_agent_model::Time;
use croner::Cron;
use croner::parser::{CronParser, Seconds};

use super::Span;
use super::values::{is_off, written_as_text};

#[derive(Debug, Clone, PartialEq)]
pub enum Schedule {
    Off,
    Every(Duration),
    /// Six fields, seconds first, as the scheduler takes them.
    Cron(String),
}
written_as_text!(Schedule, "schedule");

impl Schedule {
    /// The first run after one at `last`.
    pub fn after(&self, last: Time) -> Option<Time> {
        match self {
            Self::Off => None,
            Self::Every(period) => Some(last + *period),
            Self::Cron(line) => cron(line).ok()?.find_next_occurrence(&last, false).ok(),
        }
    }

    /// The longest of the next few gaps between runs.
    pub fn period(&self, now: Time) -> Option<Duration> {
        let runs: Vec<_> = std::iter::successors(self.after(now), |run| self.after(*run))
            .take(32)
            .collect();
        runs.windows(2)
            .filter_map(|pair| (pair[1] - pair[0]).to_std().ok())
            .max()
    }
}

fn cron(line: &str) -> Result<Cron, croner::errors::CronError> {
    CronParser::builder()
        .seconds(Seconds::Required)
        .dom_and_dow(true)
        .build()
        .parse(line)
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fields: Vec<_> = text.split_whitespace().collect();
        let line = match fields.as_slice() {
            [word] if is_off(word) => {
                return Ok(Self::Off);
            }
            // Classic cron runs on either day where both are given; the scheduler, only on both.
            [.., day, _, weekday]
                if (5..=6).contains(&fields.len())
                    && [day, weekday]
                        .iter()
                        .all(|field| !field.starts_with(['*', '?'])) =>
            {
                return Err(format!(
                    "`{text}` names both a day of the month and a weekday: make one of them `*`"
                ));
            }
            [_, _, _, _, _] => format!("0 {}", fields.join(" ")),
            [_, _, _, _, _, _] => fields.join(" "),
            _ => {
                let span = text.parse::<Span>().map_err(|cause| {
                    format!("{cause}; or a cron line of 5 or 6 fields, or `off`")
                })?;
                return Ok(Self::Every(span.0));
            }
        };
        cron(&line).map_err(|cause| format!("`{text}` is no cron line: {cause}"))?;
        let schedule = Self::Cron(line);
        schedule
            .after(chrono::Utc::now())
            .ok_or_else(|| format!("`{text}` never comes: correct its date"))?;
        Ok(schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Every(period) => Span(*period).fmt(f),
            Self::Cron(line) => f.write_str(line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(schedule: &str) -> Option<String> {
        let after = schedule
            .parse::<Schedule>()
            .unwrap()
            .after("2026-03-04T05:06:07Z".parse().unwrap());
        after.map(|time| time.format("%d %T").to_string())
    }

    #[test]
    fn a_schedule_is_a_duration_a_cron_line_or_off() {
        assert_eq!(next("5MIN").unwrap(), "04 05:11:07");
        assert_eq!(next("0 3 * * *").unwrap(), "05 03:00:00");
        assert_eq!(next("*/2 * * * * *").unwrap(), "04 05:06:08");
        assert_eq!(next("0 0 * * mon").unwrap(), "09 00:00:00");
        assert_eq!(next("OFF"), None);
        for bad in [
            "60",
            "5M",
            "0s",
            "61 * * * *",
            "0 0 30 2 *",
            "0 0 1 * MON",
            "* * *",
        ] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
