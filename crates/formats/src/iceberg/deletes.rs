//! Counts a snapshot's rows, less those that its delete files remove, without opening any of them.
//!
//! A manifest says how many rows a position delete file names, but not which. Two commits that race
//! can name the same row, so counts are added up only where that is ruled out: the later file is
//! *checked*, which means that its writer refuses conflicting deletes, or their positions lie apart.

use std::collections::HashMap;

use itertools::Itertools;

use super::History;
use super::manifest::{Content, File, Partition};

/// Takes all the delete files first, and then the data files.
#[derive(Default)]
pub struct RowCounter {
    files_kept_since: Option<i64>,
    deletes_checked_since: Option<i64>,
    /// Deletes that name their one data file, by its path.
    by_data_file: HashMap<u128, Vec<Delete>>,
    /// Deletes that may apply to any data file of a partition.
    by_partition: HashMap<Partition, PartitionDeletes>,
    newest_global_equality: Option<i64>,
    /// The rows of the data files, less the deletes in `by_data_file`.
    rows: u128,
    rows_are_unknown: bool,
}

/// A position delete file or a deletion vector.
struct Delete {
    sequence_number: i64,
    rows: u64,
    is_vector: bool,
    is_checked: bool,
    first_and_last: Option<(u64, u64)>,
}

#[derive(Default)]
struct PartitionDeletes {
    newest_equality: Option<i64>,
    positions: Vec<Delete>,
    has_vector: bool,
    /// Of the data files without a deletion vector: the lowest sequence number, and the rows.
    oldest_data: Option<i64>,
    rows: u128,
    /// Of the deletes that name one of those files: the lowest sequence number, and the highest of
    /// any that is unchecked.
    oldest_named: Option<i64>,
    newest_unchecked_named: Option<i64>,
}

impl RowCounter {
    pub fn new(history: &History) -> Self {
        Self {
            files_kept_since: history.files_kept_since,
            deletes_checked_since: history.deletes_checked_since,
            ..Self::default()
        }
    }

    pub fn add(&mut self, file: &File) {
        let sequence_number = file.sequence_number;
        let mut delete = Delete {
            sequence_number,
            rows: file.records,
            is_vector: false,
            is_checked: self
                .deletes_checked_since
                .is_some_and(|since| since <= sequence_number),
            first_and_last: None,
        };
        match file.content {
            Content::Data { path } => self.add_data(path, file),
            Content::DeletionVector { target } => {
                delete.is_vector = true;
                push_exact(self.by_data_file.entry(target).or_default(), delete);
            }
            Content::PositionDeletes {
                target,
                first_and_last,
                is_from_trino,
            } => {
                delete.first_and_last = first_and_last;
                delete.is_checked |= is_from_trino;
                let deletes = match target {
                    Some(target) => self.by_data_file.entry(target).or_default(),
                    None => {
                        &mut self
                            .by_partition
                            .entry(file.partition)
                            .or_default()
                            .positions
                    }
                };
                push_exact(deletes, delete);
            }
            Content::EqualityDeletes { is_global: true } => {
                self.newest_global_equality =
                    self.newest_global_equality.max(Some(sequence_number));
            }
            Content::EqualityDeletes { is_global: false } => {
                let partition = self.by_partition.entry(file.partition).or_default();
                partition.newest_equality = partition.newest_equality.max(Some(sequence_number));
            }
        }
    }

    fn add_data(&mut self, path: u128, file: &File) {
        let sequence = file.sequence_number;
        let named = self.by_data_file.get(&path).into_iter().flatten();
        let (vectors, positions): (Vec<_>, Vec<_>) = named
            .filter(|delete| delete.sequence_number >= sequence)
            .partition(|delete| delete.is_vector);
        let deleted = match vectors[..] {
            [] => distinct_rows(&positions),
            // A vector holds all earlier position deletes of its file.
            [vector] => Some(vector.rows),
            _ => None,
        };
        let rows = deleted.and_then(|deleted| file.records.checked_sub(deleted));
        self.rows_are_unknown |= rows.is_none() || self.newest_global_equality > Some(sequence);
        let rows = u128::from(rows.unwrap_or(0));
        self.rows += rows;

        let Some(partition) = self.by_partition.get_mut(&file.partition) else {
            return;
        };
        self.rows_are_unknown |= partition.newest_equality > Some(sequence);
        if !vectors.is_empty() {
            partition.has_vector = true;
            return;
        }
        partition.rows += rows;
        partition.oldest_data = partition.oldest_data.into_iter().chain([sequence]).min();
        let sequences = positions.iter().map(|delete| delete.sequence_number);
        partition.oldest_named = sequences.chain(partition.oldest_named).min();
        partition.newest_unchecked_named =
            newest_unchecked(&positions).max(partition.newest_unchecked_named);
    }

    pub fn live_rows(&self) -> Option<u64> {
        let partitions = self.by_partition.values();
        let deleted: Option<u128> = partitions
            .map(|partition| partition.deleted_rows(self.files_kept_since))
            .sum();
        let rows = self.rows.checked_sub(deleted?)?;
        rows.try_into().ok().filter(|_| !self.rows_are_unknown)
    }
}

/// Most data files have one delete file, for which a plain `push` would reserve four places.
fn push_exact(deletes: &mut Vec<Delete>, delete: Delete) {
    if deletes.is_empty() {
        deletes.reserve_exact(1);
    }
    deletes.push(delete);
}

impl PartitionDeletes {
    /// The rows removed by the delete files that name no single data file.
    ///
    /// One that is older than all live data removes nothing. One counts in full if no data file has
    /// gone since it was written. Otherwise only its content would tell.
    fn deleted_rows(&self, files_kept_since: Option<i64>) -> Option<u128> {
        let applies = |delete: &&Delete| {
            self.oldest_data
                .is_some_and(|oldest| oldest <= delete.sequence_number)
        };
        let deletes: Vec<_> = self.positions.iter().filter(applies).collect();
        let Some(oldest) = deletes.iter().map(|delete| delete.sequence_number).min() else {
            return Some(0);
        };
        if self.has_vector || oldest < files_kept_since? || self.may_overlap(&deletes, oldest) {
            return None;
        }
        let deleted = deletes.iter().map(|delete| u128::from(delete.rows)).sum();
        (deleted <= self.rows).then_some(deleted)
    }

    /// Whether one of `deletes` may share a row with another delete file of the partition.
    fn may_overlap(&self, deletes: &[&Delete], oldest: i64) -> bool {
        let follows_named = (self.oldest_named.zip(newest_unchecked(deletes)))
            .is_some_and(|(named, unchecked)| named <= unchecked);
        let precedes_named = self.newest_unchecked_named >= Some(oldest);
        follows_named || precedes_named || !are_disjoint(deletes)
    }
}

fn newest_unchecked(deletes: &[&Delete]) -> Option<i64> {
    let unchecked = deletes.iter().filter(|delete| !delete.is_checked);
    unchecked.map(|delete| delete.sequence_number).max()
}

/// Files after the last unchecked one overlap nothing. The others must have positions that lie apart.
fn are_disjoint(deletes: &[&Delete]) -> bool {
    let newest_unchecked = newest_unchecked(deletes);
    let mut bounds: Vec<_> = deletes
        .iter()
        .filter(|delete| Some(delete.sequence_number) <= newest_unchecked)
        .map(|delete| delete.first_and_last)
        .collect();
    bounds.sort_unstable();
    bounds.windows(2).all(|pair| match pair {
        [Some((_, last)), Some((first, _))] => last < first,
        _ => false,
    })
}

/// The rows that position delete files remove from one data file, unless they may overlap.
fn distinct_rows(deletes: &[&Delete]) -> Option<u64> {
    let mut counts = deletes.iter().map(|delete| delete.rows);
    let rows = counts.try_fold(0, u64::checked_add)?;
    (are_disjoint(deletes) && !bounds_show_overlap(deletes, rows)).then_some(rows)
}

/// Catches a writer that was trusted in error. Each bound is itself a deleted position, so none may
/// come twice, and all the rows must fit between the outermost two.
fn bounds_show_overlap(deletes: &[&Delete], rows: u64) -> bool {
    let bounds: Option<Vec<_>> = deletes.iter().map(|delete| delete.first_and_last).collect();
    let Some(bounds) = bounds.filter(|bounds| bounds.len() > 1) else {
        return false;
    };
    let mut ends = bounds
        .iter()
        .flat_map(|&(first, last)| [first, last].into_iter().dedup());
    let outermost = ends.clone().minmax().into_option();
    outermost.is_some_and(|(first, last)| rows.saturating_sub(1) > last - first)
        || !ends.all_unique()
}
