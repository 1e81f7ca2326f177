//! What earlier listings showed of a table or partition, and whether its statistics still hold.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::totals::FileTotals;
use crate::catalog::Statistics;
use crate::metrics::digest;

/// How far the clocks of S3, Glue and a writer may differ.
const CLOCK_TOLERANCE: TimeDelta = TimeDelta::seconds(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    had_data: bool,
    /// The digest of its statistics, and how they have fared. `None` if they state no row count.
    statistics: Option<(u32, Validity)>,
}

/// The numbers are digests of the files at the time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Validity {
    Confirmed(u32),
    /// They have not matched yet. The files may have been listed in the middle of the write
    /// that they describe, so they get until the files' next change.
    Unconfirmed(u32),
    /// The files changed and the statistics did not. Only new statistics are believed again.
    Outdated,
}

impl History {
    /// The history after a listing that found these files beside these statistics.
    pub fn after(self, statistics: &Statistics, totals: &FileTotals) -> Self {
        let files = totals.digest as u32;
        let is_match = matches(statistics, totals);
        // With no earlier listing to compare, only the times can show a rewrite of the same size.
        let was_rewritten_unseen = self == Self::default() && has_newer_file(statistics, totals);
        let validity = |claim: u32| {
            let before = self.statistics.filter(|(known, _)| *known == claim);
            match before.map(|(_, validity)| validity) {
                None if was_rewritten_unseen => Validity::Outdated,
                None | Some(Validity::Unconfirmed(_)) if is_match => Validity::Confirmed(files),
                None => Validity::Unconfirmed(files),
                Some(same @ (Validity::Confirmed(seen) | Validity::Unconfirmed(seen)))
                    if seen == files =>
                {
                    same
                }
                Some(_) => Validity::Outdated,
            }
        };
        Self {
            had_data: self.had_data || totals.bytes > 0,
            statistics: claim_of(statistics).map(|claim| (claim, validity(claim))),
        }
    }

    /// Whether it was last brought up to date with these very statistics.
    pub fn knows(&self, statistics: &Statistics) -> bool {
        self.statistics.map(|(claim, _)| claim) == claim_of(statistics)
    }

    /// The row count of the statistics that were given to [`Self::after`], if the files bear it out.
    pub fn confirmed_rows(&self, statistics: &Statistics) -> Option<u64> {
        let is_confirmed = matches!(self.statistics, Some((_, Validity::Confirmed(_))));
        statistics.rows.filter(|_| is_confirmed)
    }

    /// Whether it once had data, and now has no file at all.
    pub fn is_emptied(&self, totals: &FileTotals) -> bool {
        self.had_data && totals.files == 0 && totals.archived_files == 0
    }
}

/// Glue's times are left out: they move with a comment, which would make old statistics look new.
fn claim_of(statistics: &Statistics) -> Option<u32> {
    let rows = statistics.rows?;
    Some(digest(&(rows, statistics.bytes, statistics.files)) as u32)
}

fn has_newer_file(statistics: &Statistics, totals: &FileTotals) -> bool {
    let times = totals.newest.zip(statistics.saved_at);
    times.is_some_and(|(newest, saved_at)| newest - saved_at > CLOCK_TOLERANCE)
}

fn matches(statistics: &Statistics, totals: &FileTotals) -> bool {
    statistics.bytes == Some(totals.bytes)
        // Spark states no number of files.
        && statistics.files.is_none_or(|files| files == totals.files)
        // Hive leaves a count of 0 on a filled table, beside the right size.
        && (statistics.rows == Some(0)) == (totals.bytes == 0)
}
