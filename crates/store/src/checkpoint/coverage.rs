//! Which of a workgroup's queries a destination has dealt with, in Athena's own terms.
//!
//! When a store is lost, history is read into a new one, in another order and under other revisions.
//! This is what keeps a destination from getting those queries a second time.

use std::collections::{BTreeMap, BTreeSet};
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
    /// Queries that were listed and could not be stored yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) open: Vec<OpenQueries>,
    /// Set only by the migration from version 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interruption: Option<Interruption>,
}

/// The queries of one page that had not finished, or that Athena did not answer for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct OpenQueries {
    pub ids: BTreeSet<String>,
    pub listed_at: Time,
    /// The periods that were covered until then. An id does not tell when its query was submitted,
    /// so a new store can hold open one that turns out to have been delivered.
    pub covered_before: Vec<Range<Time>>,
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
        match self.open.iter().find(|open| open.ids.contains(id)) {
            Some(open) => spans(&open.covered_before, submitted_at),
            None => spans(&self.periods, submitted_at) || self.extra.contains_key(id),
        }
    }

    /// Adds one query.
    pub fn add(&mut self, id: &str, submitted_at: Time) {
        self.close(id);
        if !spans(&self.periods, submitted_at) {
            self.extra.insert(id.to_owned(), submitted_at);
        }
    }

    /// Takes in a page of history whose queries have all been added, from `since` on.
    pub fn apply(&mut self, progress: &HistoryProgress, since: Time, now: Time) {
        let is_new = |id: &&String| {
            !self.extra.contains_key(*id) && !self.open.iter().any(|open| open.ids.contains(*id))
        };
        let ids: BTreeSet<_> = progress.opened.iter().filter(is_new).cloned().collect();
        if !ids.is_empty() {
            self.open.push(OpenQueries {
                ids,
                listed_at: now,
                covered_before: self.periods.clone(),
            });
        }
        for id in &progress.closed {
            self.close(id);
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
        self.open.retain(|open| open.listed_at >= cutoff);
        *self != Self::default()
    }

    fn close(&mut self, id: &str) {
        self.open.retain_mut(|open| {
            open.ids.remove(id);
            !open.ids.is_empty()
        });
    }
}

fn spans(periods: &[Range<Time>], time: Time) -> bool {
    periods.iter().any(|period| period.contains(&time))
}
