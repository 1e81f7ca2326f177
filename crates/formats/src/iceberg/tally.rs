//! Counts live rows and bytes from manifests.
//!
//! Delete files are gathered first, so that data files can stream past them. Position delete files
//! are taken not to name a row twice, which only racing commits can cause, unless their counts or
//! bounds show that they do.

use std::collections::HashMap;

use athena_agent_model::Metrics;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::manifest::{Content, File, Manifests, Partition};
use crate::{Error, Storage, limits};

/// What it takes to count a snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub manifests: Manifests,
    /// No commit from this sequence number on has removed a data file.
    pub files_kept_since: Option<i64>,
}

impl Pending {
    pub fn count(&self, storage: &dyn Storage) -> Result<Metrics, Error> {
        let mut manifests = self.manifests.read(storage)?;
        manifests.sort_by_key(|manifest| !manifest.holds_deletes);
        let mut tally = Tally::default();
        for manifest in &manifests {
            manifest.for_each_file(storage, |file| {
                tally.add(&file);
                limits::DELETE_FILES.check(tally.delete_files)
            })?;
        }
        Ok(Metrics {
            row_count: tally.rows(self.files_kept_since),
            size_bytes: tally.bytes.try_into().ok(),
            updated_at: None,
            file_count: None,
        })
    }
}

#[derive(Default)]
struct Tally {
    delete_files: usize,
    /// Deletes that name their data file, by its path.
    targeted: HashMap<u128, Vec<Delete>>,
    /// Deletes that may touch any data file of a partition.
    partitions: HashMap<Partition, PartitionDeletes>,
    newest_global_equality: Option<i64>,
    /// Rows less targeted deletes.
    rows: u128,
    bytes: u128,
    rows_are_unknown: bool,
}

struct Delete {
    sequence_number: i64,
    rows: u64,
    is_vector: bool,
    first_and_last: Option<(u64, u64)>,
}

#[derive(Default)]
struct PartitionDeletes {
    newest_equality: Option<i64>,
    positions: Vec<Delete>,
    /// Of the live data files without a deletion vector: the lowest sequence number, and the rows.
    oldest_data: Option<i64>,
    rows: u128,
    has_vector: bool,
}

impl Tally {
    fn add(&mut self, file: &File) {
        let delete = |is_vector, first_and_last| Delete {
            sequence_number: file.sequence_number,
            rows: file.records,
            is_vector,
            first_and_last,
        };
        match file.content {
            Content::Data { path } => return self.add_data(path, file),
            Content::DeletionVector { target } => {
                let deletes = self.targeted.entry(target).or_default();
                deletes.push(delete(true, None));
            }
            Content::PositionDeletes {
                target,
                first_and_last,
            } => {
                let deletes = match target {
                    Some(target) => self.targeted.entry(target).or_default(),
                    None => &mut self.partitions.entry(file.partition).or_default().positions,
                };
                deletes.push(delete(false, first_and_last));
            }
            Content::EqualityDeletes { is_global } => {
                let newest = if is_global {
                    &mut self.newest_global_equality
                } else {
                    &mut self
                        .partitions
                        .entry(file.partition)
                        .or_default()
                        .newest_equality
                };
                *newest = Some(file.sequence_number).max(*newest);
            }
        }
        self.delete_files += 1;
    }

    fn add_data(&mut self, path: u128, file: &File) {
        self.bytes += u128::from(file.size);
        let sequence = file.sequence_number;
        let (vectors, positions): (Vec<_>, Vec<_>) = (self.targeted.get(&path).into_iter())
            .flatten()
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

        if let Some(partition) = self.partitions.get_mut(&file.partition) {
            self.rows_are_unknown |= partition.newest_equality > Some(sequence);
            if vectors.is_empty() {
                partition.oldest_data =
                    Some(partition.oldest_data.unwrap_or(sequence).min(sequence));
                partition.rows += rows;
            } else {
                partition.has_vector = true;
            }
        }
    }

    fn rows(&self, files_kept_since: Option<i64>) -> Option<u64> {
        let deleted: Option<u128> = (self.partitions.values())
            .map(|partition| partition.deleted_rows(files_kept_since))
            .sum();
        let rows = self.rows.checked_sub(deleted?)?;
        rows.try_into().ok().filter(|_| !self.rows_are_unknown)
    }
}

impl PartitionDeletes {
    /// A file that names no single target counts for nothing if it is older than all live data, and
    /// in full if no data file has gone since it was written. Between the two, only its rows tell.
    fn deleted_rows(&self, files_kept_since: Option<i64>) -> Option<u128> {
        let mut deleted = 0;
        for delete in &self.positions {
            if self
                .oldest_data
                .is_none_or(|oldest| oldest > delete.sequence_number)
            {
                continue;
            }
            if self.has_vector || delete.sequence_number < files_kept_since? {
                return None;
            }
            deleted += u128::from(delete.rows);
        }
        (deleted <= self.rows).then_some(deleted)
    }
}

/// The rows that position delete files take from one data file, unless they are seen to overlap.
fn distinct_rows(deletes: &[&Delete]) -> Option<u64> {
    let rows = (deletes.iter()).try_fold(0u64, |sum, delete| sum.checked_add(delete.rows))?;
    let bounds: Option<Vec<_>> = deletes.iter().map(|delete| delete.first_and_last).collect();
    let Some(bounds) = bounds.filter(|bounds| bounds.len() > 1) else {
        return Some(rows);
    };
    // A bound is itself a deleted position.
    let ends = bounds
        .iter()
        .flat_map(|&(first, last)| [first, last].into_iter().dedup());
    let (first, last) = ends.clone().minmax().into_option()?;
    (rows.saturating_sub(1) <= last - first && ends.into_iter().all_unique()).then_some(rows)
}
