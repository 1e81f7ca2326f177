//! What the current snapshot's ancestors say, carried from read to read so that it outlives them.

use std::iter;

use athena_agent_model::Time;
use serde::{Deserialize, Serialize};

use super::snapshot::{Effect, Snapshot};

/// What is known of a table's past, as of one snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(super) current: Snapshot,
    updated_at: Option<Time>,
    /// No commit from this sequence number on has removed a data file.
    pub(super) files_kept_since: Option<i64>,
    /// No commit from this sequence number on has deleted a row that was already deleted.
    pub(super) deletes_checked_since: Option<i64>,
}

impl History {
    /// Follows the ancestors of the snapshot `current_id`. `None` if it is not among `snapshots`.
    ///
    /// `previous` continues the ancestry only if its snapshot is an ancestor and no commit since
    /// has expired unseen. Otherwise a missed change would leave an old time standing as current.
    pub fn trace(
        snapshots: &mut [Snapshot],
        current_id: i64,
        previous: Option<&History>,
    ) -> Option<History> {
        let mut ancestors = ancestors(snapshots, current_id);
        let current = (*ancestors.first()?).clone();
        let previous = previous.filter(|previous| previous.is_continued_by(&ancestors));
        if let Some(previous) = previous {
            let seen = ancestors.iter().position(|it| it.id == previous.current.id);
            ancestors.truncate(seen.unwrap_or(ancestors.len()));
        }
        let ancestry = Ancestry {
            ancestors,
            previous,
        };
        Some(History {
            current,
            updated_at: ancestry.last_change(),
            files_kept_since: ancestry.start_of_run(keeps_files, |past| past.files_kept_since),
            deletes_checked_since: ancestry.start_of_run(
                |snapshot, _| snapshot.summary.has_checked_deletes,
                |past| past.deletes_checked_since,
            ),
        })
    }

    /// When the data last changed.
    pub fn updated_at(&self) -> Option<Time> {
        self.updated_at
    }

    fn is_continued_by(&self, ancestors: &[&Snapshot]) -> bool {
        let known = &self.current;
        let follows_directly = |oldest: &&Snapshot| match oldest.parent_id {
            Some(parent_id) => parent_id == known.id,
            // PyIceberg erases the id of a parent that it expires.
            None => {
                known.sequence_number > 0
                    && known.sequence_number.checked_add(1) == Some(oldest.sequence_number)
            }
        };
        ancestors.iter().any(|snapshot| snapshot.id == known.id)
            || ancestors.last().is_some_and(follows_directly)
    }
}

/// A snapshot and its ancestors that have not expired, newest first.
fn ancestors(snapshots: &mut [Snapshot], id: i64) -> Vec<&Snapshot> {
    // A map of them would take up to three times the memory.
    snapshots.sort_unstable_by_key(|snapshot| snapshot.id);
    let snapshots = &*snapshots;
    let find = |id| {
        let index = snapshots.binary_search_by_key(&id, |snapshot| snapshot.id);
        snapshots.get(index.ok()?)
    };
    iter::successors(find(id), |child| find(child.parent_id?))
        .take(snapshots.len()) // Parents may form a cycle.
        .collect()
}

/// The commits since `previous`, or without it all that have not expired. The newest is first.
struct Ancestry<'a> {
    ancestors: Vec<&'a Snapshot>,
    previous: Option<&'a History>,
}

impl Ancestry<'_> {
    fn with_parents(&self) -> impl Iterator<Item = (&Snapshot, Option<&Snapshot>)> {
        let parents = self.ancestors.iter().skip(1).map(|parent| Some(*parent));
        let oldest_parent = self.previous.map(|previous| &previous.current);
        self.ancestors
            .iter()
            .copied()
            .zip(parents.chain([oldest_parent]))
    }

    fn last_change(&self) -> Option<Time> {
        for (snapshot, parent) in self.with_parents() {
            if changes_data(snapshot, parent)? {
                return Time::from_timestamp_millis(snapshot.timestamp_ms);
            }
        }
        self.previous?.updated_at
    }

    /// The sequence number since which every commit has passed `test`.
    fn start_of_run(
        &self,
        test: fn(&Snapshot, Option<&Snapshot>) -> bool,
        earlier_start: fn(&History) -> Option<i64>,
    ) -> Option<i64> {
        let mut start = None;
        for (snapshot, parent) in self.with_parents() {
            if !test(snapshot, parent) {
                return start;
            }
            start = Some(snapshot.sequence_number);
        }
        self.previous.and_then(earlier_start).or(start)
    }
}

/// `None` where the summaries do not tell.
fn changes_data(snapshot: &Snapshot, parent: Option<&Snapshot>) -> Option<bool> {
    let summary = &snapshot.summary;
    match (summary.effect, parent) {
        (Effect::Unknown, _) => None,
        (Effect::Compaction, _) => Some(false),
        (Effect::KeptFiles | Effect::RemovedFiles, _) => Some(true),
        (Effect::Uncounted, Some(parent)) => summary.differs_from(&parent.summary),
        (Effect::Uncounted, None) => {
            Some(snapshot.sequence_number == 1 && summary.total_records? > 0)
        }
    }
}

fn keeps_files(snapshot: &Snapshot, parent: Option<&Snapshot>) -> bool {
    let summary = &snapshot.summary;
    match (summary.effect, parent) {
        (Effect::KeptFiles, _) => true,
        // Such as a `DELETE` that matched nothing.
        (Effect::Uncounted, Some(parent)) => {
            summary.total_size.is_some() && summary.differs_from(&parent.summary) == Some(false)
        }
        _ => false,
    }
}
