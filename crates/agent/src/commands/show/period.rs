//! Says what period an answer covers.

use athena_agent_engine::Counts;
use athena_agent_insights::{Coverage, Period};
use athena_agent_model::Time;
use chrono::TimeDelta;

use super::Viewer;

/// A collection starts a moment after the period that it was asked for was worked out.
const SLACK: TimeDelta = TimeDelta::minutes(1);

impl Viewer<'_> {
    /// Keeps `text` for [`super::Viewers::print_notes`], with what could not be read.
    pub(super) fn note(&self, text: &str, known: &Coverage) {
        let mut text = text.to_owned();
        if !known.unreadable.is_empty() {
            self.counters.add(Counts {
                unreadable: 1,
                ..Counts::default()
            });
        }
        let missing = known.missing_history();
        if !missing.is_empty() {
            text += &format!(
                " It lacks the history of {}, which cannot be read.",
                missing.join(", ")
            );
        }
        _ = self.note.set(text);
    }
}

pub(super) fn moment(at: Time) -> String {
    at.format("%F %R UTC").to_string()
}

pub(super) fn describe(period: &Period) -> String {
    format!("{} to {}", period.start.format("%F %R"), moment(period.end))
}

/// How much of the queries that were `asked` for the store holds.
pub(super) fn covers_queries(known: &Coverage, asked: &Period) -> String {
    match known.complete_part(asked) {
        Some(part) if part.start <= asked.start + SLACK => format!("Covers {}.", describe(&part)),
        Some(part) => format!(
            "Covers {} in full. Earlier history is still being read, or lies past `query_logs.lookback` or what Athena keeps.",
            describe(&part)
        ),
        None => "Covers no period in full: its history is still being read, or lies past `query_logs.lookback`.".to_owned(),
    }
}
