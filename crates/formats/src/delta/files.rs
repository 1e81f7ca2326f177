//! The live files of a table, in 40 bytes each.

use std::collections::HashSet;
use std::mem;

use serde::{Deserialize, Serialize};

use super::Cache;
use crate::allowance::Claim;
use crate::error::Fault;
use crate::{Allowance, limits};

/// Change this name whenever the encoding of [`FileRecord`] changes.
const CACHE_NAME: &str = "delta/files/1/";
/// Sorting and growing one shard at a time keeps the spare memory that both need small.
const SHARDS: usize = 16;
/// Past this many, a table's partitions are not counted.
const MAX_PARTITIONS: usize = 200_000;

/// An `add` or `remove` action, with its texts replaced by their hashes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct FileRecord {
    pub path: [u8; 12],
    /// Its deletion vector, or 0. The protocol tells files apart by path and vector together.
    pub vector: u32,
    /// Its folder if that is named like a partition, or 0.
    pub partition: u32,
    /// Negative if the log states none.
    pub size: i64,
    /// Its `numRecords`, if it has one, less the rows of its deletion vector.
    pub rows: i64,
    pub has_num_records: bool,
    /// False if its counts are impossible.
    pub is_sound: bool,
    pub is_removed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileTotals {
    pub files: u64,
    pub bytes: Option<u64>,
    /// The sum of [`FileRecord::rows`].
    pub stated_rows: i128,
    pub uncounted_files: u64,
    pub are_sound: bool,
    pub deletion_vectors: u64,
    /// 0 if the folders do not show them.
    pub partitions: u64,
}

impl FileTotals {
    pub fn rows(&self) -> Option<u64> {
        let is_whole = self.are_sound && self.uncounted_files == 0;
        self.stated_rows.try_into().ok().filter(|_| is_whole)
    }
}

/// Each shard holds its actions in order. Compacting it leaves the live files alone, sorted.
pub struct Files {
    shards: [Vec<FileRecord>; SHARDS],
    allowance: Allowance,
    memory: Claim,
}

impl Files {
    pub fn new(allowance: &Allowance) -> Self {
        Self {
            shards: Default::default(),
            allowance: allowance.clone(),
            memory: allowance.empty_claim(),
        }
    }

    /// The files that were saved with one of `stamps`, of which there are about `expected`.
    pub fn load(
        cache: Cache<'_>,
        stamps: &[u128],
        expected: u64,
        allowance: &Allowance,
    ) -> Result<Option<Self>, Fault> {
        let mut files = Self::new(allowance);
        let per_shard = (expected as usize).min(limits::LIVE_FILES.0) / SHARDS;
        let capacity = per_shard + per_shard / 16;
        files
            .memory
            .grow(SHARDS * capacity * size_of::<FileRecord>())?;
        files
            .shards
            .iter_mut()
            .for_each(|shard| shard.reserve_exact(capacity));
        let is_whole = cache.load(CACHE_NAME, stamps, |record| files.push(record))?;
        Ok(is_whole.then_some(files))
    }

    /// Each shard is freed as it is encoded, so this takes little more memory.
    pub fn save(mut self, cache: Cache<'_>, stamp: u128) {
        self.compact();
        cache.save(
            CACHE_NAME,
            stamp,
            mem::take(&mut self.shards).into_iter().flatten(),
        );
    }

    pub fn push(&mut self, record: FileRecord) -> Result<(), Fault> {
        let shard = &mut self.shards[usize::from(record.path[0]) % SHARDS];
        if shard.len() == shard.capacity() {
            compact(shard);
            // A small shard doubles, and a large one grows by an eighth.
            let room = (shard.len() / 8).max(shard.len().clamp(16, 4096));
            let growth = (shard.len() + room).saturating_sub(shard.capacity());
            self.memory.grow(growth * size_of::<FileRecord>())?;
            shard.reserve_exact(room);
        }
        shard.push(record);
        Ok(())
    }

    pub fn live(&mut self) -> impl Iterator<Item = &FileRecord> + Clone {
        self.compact();
        self.shards.iter().flatten()
    }

    pub fn totals(&mut self) -> Result<FileTotals, Fault> {
        let mut memory = self.allowance.empty_claim();
        let mut totals = FileTotals {
            files: 0,
            bytes: Some(0),
            stated_rows: 0,
            uncounted_files: 0,
            are_sound: true,
            deletion_vectors: 0,
            partitions: 0,
        };
        let mut partitions = Some(HashSet::new());
        for file in self.live() {
            totals.files += 1;
            totals.bytes = totals
                .bytes
                .and_then(|sum| sum.checked_add(file.size.try_into().ok()?));
            totals.stated_rows += i128::from(file.rows);
            totals.uncounted_files += u64::from(!file.has_num_records);
            totals.are_sound &= file.is_sound;
            totals.deletion_vectors += u64::from(file.vector != 0);
            partitions.take_if(|seen| file.partition == 0 || seen.len() > MAX_PARTITIONS);
            if partitions
                .as_mut()
                .is_some_and(|seen| seen.insert(file.partition))
            {
                memory.grow(4 * size_of::<u32>())?;
            }
        }
        totals.partitions = partitions.map_or(0, |seen| seen.len() as u64);
        limits::LIVE_FILES.check(totals.files as usize)?;
        Ok(totals)
    }

    fn compact(&mut self) {
        self.shards.iter_mut().for_each(compact);
    }
}

/// Keeps the last action on each file, unless it is a removal.
fn compact(shard: &mut Vec<FileRecord>) {
    let key = |record: &FileRecord| (record.path, record.vector);
    shard.sort_by_key(key);
    shard.dedup_by(|later, kept| {
        let is_same_file = key(later) == key(kept);
        if is_same_file {
            *kept = *later;
        }
        is_same_file
    });
    shard.retain(|record| !record.is_removed);
}
