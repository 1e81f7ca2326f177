//! Which of a workgroup's queries a destination has dealt with, in Athena's own terms.
//!
//! When a store is lost, history is read into a new one, in another order and under other revisions.
//! This is what keeps a destination from getting those queries a second time.

use std::collections::BTreeMap;
use std::ops::Range;

use athena_agent_model::Time;
use serde::{Deserialize, Serialize};

use crate::HistoryProgress;

/// A set of queries, as periods of submission with exceptions on both sides.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Coverage {
    /// It has every query that was submitted in these periods, apart from those in `open`.
    /// They are in order, and do not touch.
    pub(super) periods: Vec<Range<Time>>,
    /// Further queries that it has, with their times of submission.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) extra: BTreeMap<String, Time>,
    /// Queries that had not finished, each with the time that this was noted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) open: BTreeMap<String, Time>,
    /// Set only by the migration from version 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruption: Option<Interruption>,
}

/// A scan that release 0.1 left unfinished. It sent the queries from one id up to a time, so that
/// id's own time must be asked of Athena before the period can be added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Interruption {
    /// The oldest query that was sent.
    pub last_id: String,
    /// The end of the period that was sent.
    pub until: Time,
}

impl Coverage {
    /// Whether it has this query.
    pub fn contains(&self, id: &str, submitted_at: Time) -> bool {
        !self.open.contains_key(id) && (self.spans(submitted_at) || self.extra.contains_key(id))
    }

    /// Adds one query.
    pub fn add(&mut self, id: &str, submitted_at: Time) {
        self.open.remove(id);
        if !self.spans(submitted_at) {
            self.extra.insert(id.to_owned(), submitted_at);
        }
    }

    /// Takes in a page of history whose queries have all been added, from `since` on.
    pub fn apply(&mut self, progress: &HistoryProgress, since: Time, now: Time) {
        for id in &progress.opened {
            if !self.extra.contains_key(id) {
                self.open.entry(id.clone()).or_insert(now);
            }
        }
        for id in &progress.closed {
            self.open.remove(id);
        }
        if let Some(period) = &progress.complete {
            self.add_period(period.start.max(since)..period.end);
        }
    }

    /// Adds every query that was submitted in `period`, apart from the open ones.
    pub fn add_period(&mut self, mut period: Range<Time>) {
        if period.is_empty() {
            return;
        }
        self.periods.retain(|other| {
            let is_apart = other.end < period.start || period.end < other.start;
            if !is_apart {
                period = period.start.min(other.start)..period.end.max(other.end);
            }
            is_apart
        });
        self.extra
            .retain(|_, submitted_at| !period.contains(submitted_at));
        let place = self
            .periods
            .partition_point(|other| other.start < period.start);
        self.periods.insert(place, period);
    }

    /// Forgets what lies before `cutoff`, which Athena no longer lists. Tells whether anything is left.
    pub fn forget_before(&mut self, cutoff: Time) -> bool {
        self.periods.retain(|period| period.end >= cutoff);
        self.extra.retain(|_, submitted_at| *submitted_at >= cutoff);
        self.open.retain(|_, noted_at| *noted_at >= cutoff);
        *self != Self::default()
    }

    fn spans(&self, time: Time) -> bool {
        self.periods.iter().any(|period| period.contains(&time))
    }
}
