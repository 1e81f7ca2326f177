//! A snapshot's rows, bytes and files: from its summary where that is confirmed, else from its manifests.

use std::collections::HashSet;

use super::deletes::RowCounter;
use super::manifest::{Content, Manifest};
use super::{History, Snapshot};
use crate::error::Fault;
use crate::{Error, Storage, limits};

/// Past this many, a table's partitions are not counted.
const MAX_PARTITIONS: usize = 200_000;
/// The memory for one partition or delete file, with the spare room of the map that holds it.
const PARTITION_BYTES: usize = 32;
const DELETE_FILE_BYTES: usize = 320;

pub struct Totals {
    /// `None` where the delete files leave it open.
    pub rows: Option<u64>,
    pub bytes: u64,
    pub data_files: u64,
    pub delete_files: u64,
    pub partitions: Option<u64>,
}

impl Totals {
    pub const EMPTY: Self = Self {
        rows: Some(0),
        bytes: 0,
        data_files: 0,
        delete_files: 0,
        partitions: Some(0),
    };

    /// The summary's totals, if the manifest list has the same rows and files.
    ///
    /// Each commit adds to its parent's totals, so one writer's mistake stays in all later summaries.
    /// The list states no sizes, so the size is believed when the other two are right.
    pub fn from_summary(snapshot: &Snapshot, manifests: &[Manifest]) -> Option<Self> {
        let summary = &snapshot.summary;
        // The totals include deleted rows, and the bytes of delete files.
        if summary.claims_delete_files || manifests.iter().any(|it| it.holds_deletes) {
            return None;
        }
        let sum = |count: fn(&Manifest) -> Option<u64>| {
            let mut counts = manifests.iter().map(count);
            counts.try_fold(0u64, |sum, count| sum.checked_add(count?))
        };
        let rows = sum(|manifest| manifest.live_rows)?;
        let data_files = sum(|manifest| manifest.live_files)?;
        let bytes = summary.total_size?;
        let is_confirmed = summary.total_records == Some(rows)
            && summary.total_data_files == Some(data_files)
            && (bytes == 0) == (data_files == 0);
        is_confirmed.then_some(Self {
            rows: Some(rows),
            bytes,
            data_files,
            delete_files: 0,
            partitions: None,
        })
    }

    pub fn from_manifests(
        storage: &dyn Storage,
        mut manifests: Vec<Manifest>,
        history: &History,
    ) -> Result<Self, Error> {
        // With the delete files known first, the data files need not be kept.
        manifests.sort_by_key(|manifest| !manifest.holds_deletes);
        let mut totals = Self::EMPTY;
        let mut counter = RowCounter::new(history);
        let mut partitions = HashSet::new();
        let mut memory = storage.allowance().empty_claim();
        for manifest in &manifests {
            manifest.for_each_file(storage, |file| {
                if let Content::Data { .. } = file.content {
                    let bytes = totals.bytes.checked_add(file.size);
                    totals.bytes = bytes.ok_or(Fault::Malformed("its sizes are impossible"))?;
                    totals.data_files += 1;
                    if partitions.len() <= MAX_PARTITIONS && partitions.insert(file.partition) {
                        memory.grow(PARTITION_BYTES)?;
                    }
                } else {
                    totals.delete_files += 1;
                    limits::DELETE_FILES.check(totals.delete_files as usize)?;
                    memory.grow(DELETE_FILE_BYTES)?;
                }
                counter.add(&file);
                Ok(())
            })?;
        }
        totals.rows = counter.live_rows();
        totals.partitions = (partitions.len() <= MAX_PARTITIONS).then_some(partitions.len() as u64);
        Ok(totals)
    }
}
