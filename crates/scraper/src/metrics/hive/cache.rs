//! What one measurement of a Hive table leaves for the next, and the numbers that it amounts to.

use athena_agent_model::{Absences, Metrics, Reason, StorageHealth, Time};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::folders::Histories;
use super::glue_figures::GlueProgress;
use super::history::History;
use super::layout::Layout;
use super::listing::{Outcome, Progress};
use super::{MeasuredTable, with_detail};
use crate::metrics::Measurement;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::metrics) struct HiveCache {
    /// [`MeasuredTable::definition`] at the last measurement.
    pub(super) definition: u64,
    pub(super) last: Option<FinishedListing>,
    /// Whether the reader state holds an unfinished listing.
    pub(super) is_listing: bool,
    /// The latest file that was seen outside the last finished listing.
    pub(super) newest: Option<Time>,
    /// The digest of what a search saw when the last listing finished.
    pub(super) sample_at_listing: Option<u64>,
    /// Whether a later search saw something else.
    pub(super) has_changed_since_listing: bool,
    /// When a search for the newest partitions last came to nothing.
    pub(super) search_failed_at: Option<Time>,
    /// Such partitions are out of a search's sight.
    pub(super) has_partitions_elsewhere: bool,
    pub(super) glue_progress: Option<GlueProgress>,
    pub(super) uses_state: bool,
    pub(super) table_history: History,
    /// Empty if they are too many, and so in the reader state alone.
    pub(super) partition_histories: Histories,
    /// Whether a page that is shared with its neighbours would save it no call.
    pub needs_own_listing: bool,
    /// When its parent prefix was found to be denied, or to hold an excluded table.
    pub parent_unlistable_at: Option<Time>,
}

/// The result of a full listing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct FinishedListing {
    pub metrics: Metrics,
    pub absences: Absences,
    detail: Option<String>,
    health: StorageHealth,
    /// Kept only for a large table, so that a small one's cache stays the same while its files do.
    pub effort: Option<Effort>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Effort {
    pub started_at: Time,
    pub calls: u32,
}

impl HiveCache {
    /// Whether its last listing took many calls, or is not finished.
    pub fn is_large(&self) -> bool {
        self.is_listing || self.effort().is_some()
    }

    pub(super) fn effort(&self) -> Option<Effort> {
        self.last.as_ref()?.effort
    }

    /// Forgets the numbers and the listing. The histories stay, so outdated statistics stay so.
    pub(super) fn reset(&mut self) {
        *self = Self {
            definition: self.definition,
            uses_state: self.uses_state,
            table_history: self.table_history,
            partition_histories: std::mem::take(&mut self.partition_histories),
            parent_unlistable_at: self.parent_unlistable_at,
            ..Self::default()
        };
    }

    pub(super) fn record(&mut self, subject: &MeasuredTable, outcome: &Outcome) {
        let progress = &outcome.progress;
        self.is_listing = !outcome.is_finished;
        self.uses_state = outcome.uses_state;
        self.needs_own_listing = !outcome.fits_in_a_page;
        let is_any_elsewhere = progress.partitions.under_root < progress.partitions.count;
        self.has_partitions_elsewhere =
            is_any_elsewhere || self.has_partitions_elsewhere && self.is_listing;
        if self.is_listing {
            // Before the first finished listing, the latest file so far says nothing of the table.
            if self.last.is_some() {
                self.newest = self.newest.max(progress.folders.totals.files.newest);
            }
            return;
        }
        let mut finished = self.finish(subject, progress);
        // A listing that only confirms the last one leaves the cache as it is.
        if let (Some(last), Some(_)) = (&self.last, finished.effort)
            && last.metrics == finished.metrics
            && (last.effort).is_some_and(|effort| subject.is_recent(effort.started_at))
        {
            finished.effort = last.effort;
        }
        self.last = Some(finished);
        self.newest = None;
        self.has_changed_since_listing = false;
    }

    fn finish(&mut self, subject: &MeasuredTable, progress: &Progress) -> FinishedListing {
        let mut finished = FinishedListing {
            metrics: Metrics::default(),
            absences: Absences::default(),
            detail: None,
            health: StorageHealth::default(),
            effort: progress.is_large().then_some(Effort {
                started_at: progress.started_at,
                calls: progress.calls,
            }),
        };
        if progress.partitions.has_unlocated {
            finished.detail = Some("one of its partitions has no location in S3".to_owned());
            return finished;
        }
        if subject.root.is_none() && progress.partitions.count == 0 {
            finished.detail = Some("it has no location in S3".to_owned());
            return finished;
        }
        let totals = &progress.folders.totals;
        finished.metrics.updated_at = totals.files.newest;
        finished.absences.updated_at = totals.files.newest.is_none().then_some(Reason::NoData);
        if subject.table.is_indirect {
            return finished;
        }
        let mut files = totals.files;
        // A projection's range moves with the clock, so no statistics can describe it.
        if !matches!(subject.layout, Layout::Projected(_)) {
            let statistics = &subject.table.statistics;
            self.table_history = self.table_history.after(statistics, &files);
            files = files.or_claimed(self.table_history.confirmed_rows(statistics));
        }
        self.partition_histories = progress.folders.histories_for_cache().unwrap_or_default();
        finished.metrics.row_count = files.rows.ok();
        finished.metrics.size_bytes = Some(files.bytes);
        finished.metrics.file_count = Some(files.files);
        finished.absences.row_count = files.rows.err();
        finished.health = totals.health.clone();
        finished.detail = match (&progress.uncounted_file, files.rows) {
            (Some(file), Err(reason)) if file.reason == reason => Some(file.description.clone()),
            (_, Err(Reason::FootersPending)) => Some(format!(
                "the footers of {} of {} files are read",
                files.counted_files, files.files
            )),
            _ => None,
        };
        finished
    }

    /// The numbers for a cycle that finished a listing.
    ///
    /// A listing that took several cycles can miss a file that the search has seen. Its size is still
    /// given, or a busy table would never have one, but not beside the time of a file that it lacks.
    pub(super) fn measurement_after_listing(&self) -> Measurement {
        let mut measured = self.last_listed();
        if self.newest > measured.metrics.updated_at {
            measured.metrics.updated_at = None;
            measured.absences.updated_at = Some(Reason::ListingPending);
        }
        measured
    }

    /// The numbers for a cycle that finished no listing.
    ///
    /// The last listing's size and counts hold until a change is seen. From then on only the latest
    /// file's time is given.
    pub(super) fn measurement_between_listings(&self) -> Measurement {
        let mut measured = self.last_listed();
        let listed = measured.metrics;
        if self.newest > listed.updated_at || self.has_changed_since_listing {
            measured.metrics = Metrics {
                updated_at: self.newest.max(listed.updated_at),
                ..Metrics::default()
            };
            // A number that the listing lacked too keeps its own reason.
            let pending = |number: Option<u64>| number.map(|_| Reason::ListingPending);
            let absences = &mut measured.absences;
            absences.row_count = pending(listed.row_count).or(absences.row_count);
            absences.size_bytes = pending(listed.size_bytes).or(absences.size_bytes);
        }
        with_detail(measured, self.last.as_ref().map(FinishedListing::summary))
    }

    fn last_listed(&self) -> Measurement {
        match self.last.clone() {
            Some(last) => Measurement {
                metrics: last.metrics,
                absences: last.absences,
                detail: last.detail,
                health: last.health,
                ..Measurement::default()
            },
            None => Measurement::absent(Reason::ListingPending),
        }
    }
}

impl FinishedListing {
    /// Says when it began and what it found, since the numbers beside it are that old, or absent.
    fn summary(&self) -> String {
        let began = self.effort.map(|effort| {
            let started_at = effort.started_at.format("%Y-%m-%d %H:%M UTC");
            format!(", begun at {started_at},")
        });
        let rows = self.metrics.row_count.map(|rows| format!("{rows} rows"));
        let bytes = (self.metrics.size_bytes).map(|bytes| format!("{bytes} bytes"));
        let found = match rows.into_iter().chain(bytes).join(" and ") {
            found if found.is_empty() => "no size".to_owned(),
            found => found,
        };
        format!(
            "its last full listing{} found {found}",
            began.unwrap_or_default()
        )
    }
}
