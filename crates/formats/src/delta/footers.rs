//! Completes a row count with the footers of the files that lack `numRecords`.
//!
//! The caller reads the footers. Their counts are cached by the hash of each path. The paths
//! themselves are not kept, and are looked up in the log when they are needed.

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::files::{FileRecord, Files};
use super::listing::Listing;
use super::log::{LOOK_BACK, Log};
use super::{Cache, Table};
use crate::allowance::Claim;
use crate::error::Fault;
use crate::storage::fingerprint;
use crate::{Error, Storage};

const CACHE_NAME: &str = "delta/footers/1/";

/// Stands for a data file, whatever its deletion vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    path: [u8; 12],
    /// The low bits of its size, in case a path is used again.
    size: u32,
}

/// A file and its row count, as the cache keeps them.
type StoredFileCount = (FileId, u64);

impl FileId {
    fn of(record: &FileRecord) -> Self {
        Self {
            path: record.path,
            size: record.size as u32,
        }
    }
}

/// A Parquet file whose footer is needed.
#[derive(Debug, Clone)]
pub struct DataFile {
    /// What to report its count under.
    pub id: FileId,
    /// Where it is. This may hold partition values, so it must not be logged.
    pub url: String,
    /// Its size, as the log states it.
    pub size: u64,
}

/// How far the count of a table has come.
#[derive(Debug, Default)]
pub struct FooterProgress {
    /// The table's rows, once every footer is read.
    pub row_count: Option<u64>,
    /// The live files that lack `numRecords`.
    pub files: u64,
    /// Those of them whose count is known.
    pub counted: u64,
    /// Some of those that have not been tried.
    pub next: Vec<DataFile>,
}

impl Table {
    /// Caches the counts in `tried`, and finds up to `limit` more files to read.
    ///
    /// `tried` has each file that this measurement has read so far, with `None` for one that failed.
    pub fn footer_progress(
        &self,
        storage: &dyn Storage,
        cache: Cache<'_>,
        tried: &[(FileId, Option<u64>)],
        limit: usize,
    ) -> Result<FooterProgress, Error> {
        let log = Log::new(storage, &self.location);
        let at_log = |fault: Fault| fault.at(&log.folder);
        let mut memory = storage.allowance().empty_claim();
        let mut counts = self.uncounted_files(&log, cache, &mut memory)?;

        let table_id = self.definition.id.as_deref().unwrap_or_default();
        let stamp = fingerprint(format!("{} {table_id}", self.location).as_bytes());
        let loaded = cache.load(CACHE_NAME, &[stamp], |(id, rows): StoredFileCount| {
            counts.set(id, Count::Known(rows));
            Ok(())
        });
        loaded.map_err(at_log)?;
        for (id, rows) in tried {
            counts.set(*id, rows.map_or(Count::Taken, Count::Known));
        }
        if !tried.is_empty() {
            cache.save(CACHE_NAME, stamp, counts.known());
        }
        Ok(FooterProgress {
            row_count: counts.total(self.totals.stated_rows),
            files: counts.0.len() as u64,
            counted: counts.known().count() as u64,
            next: self.find_files(&log, &mut counts, limit, &mut memory)?,
        })
    }

    /// Takes the files of this version from the cache, or else from the log.
    fn uncounted_files(
        &self,
        log: &Log<'_>,
        cache: Cache<'_>,
        memory: &mut Claim,
    ) -> Result<Counts, Error> {
        let at_log = |fault: Fault| fault.at(&log.folder);
        let allowance = log.storage.allowance();
        let cached = Files::load(cache, &[self.stamp()], self.totals.files, allowance);
        if let Some(mut files) = cached.map_err(at_log)? {
            return Counts::new(files.live(), memory).map_err(at_log);
        }
        let listing = Listing::until(log, LOOK_BACK, self.version)?;
        if !listing.holds(&self.last_file) {
            return Err(at_log(Fault::Malformed("it was replaced during the read")));
        }
        let mut files = log.replay_from_checkpoint(&listing)?.files;
        let counts = Counts::new(files.live(), memory).map_err(at_log)?;
        files.save(cache, self.stamp());
        Ok(counts)
    }

    /// Searches the log from its end, where the files of a table that was counted before are.
    fn find_files(
        &self,
        log: &Log<'_>,
        counts: &mut Counts,
        limit: usize,
        memory: &mut Claim,
    ) -> Result<Vec<DataFile>, Error> {
        let unread = counts.0.iter().filter(|file| file.count == Count::Unread);
        let wanted = unread.count().min(limit);
        let mut found = Vec::new();
        if wanted == 0 {
            return Ok(found);
        }
        let mut collect = |action: Action, found: &mut Vec<DataFile>| {
            let Some(add) = action.add.filter(|_| found.len() < wanted) else {
                return Ok(());
            };
            let record = add.as_added(&self.location);
            let id = FileId::of(&record);
            if let Ok(size) = record.size.try_into()
                && counts.set(id, Count::Taken)
            {
                let url = add.url(&self.location);
                memory.grow(2 * size_of::<DataFile>() + url.len())?;
                found.push(DataFile { id, url, size });
            }
            Ok(())
        };
        let listing = Listing::until(log, LOOK_BACK, self.version)?;
        let checkpoint = listing.checkpoint();
        let first = checkpoint.map_or(0, |(version, _)| version);
        for (_, commit) in listing.commits.range(first..).rev() {
            log.read_commit(commit, |action| collect(action, &mut found))?;
            if found.len() == wanted {
                return Ok(found);
            }
        }
        if let Some((_, parts)) = checkpoint {
            log.read_checkpoint(parts, |action| collect(action, &mut found))?;
        }
        Ok(found)
    }
}

/// The live files that lack `numRecords`, sorted by id.
struct Counts(Vec<UncountedFile>);

struct UncountedFile {
    id: FileId,
    deleted_rows: u64,
    count: Count,
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    Unread,
    /// It is about to be read, or has failed in this measurement.
    Taken,
    Known(u64),
}

impl Counts {
    fn new<'a>(
        live: impl Iterator<Item = &'a FileRecord> + Clone,
        memory: &mut Claim,
    ) -> Result<Self, Fault> {
        let uncounted = live.filter(|record| !record.has_num_records);
        let length = uncounted.clone().count();
        memory.grow(length * size_of::<UncountedFile>())?;
        let mut files = Vec::with_capacity(length);
        files.extend(uncounted.map(|record| UncountedFile {
            id: FileId::of(record),
            deleted_rows: record.rows.unsigned_abs(),
            count: Count::Unread,
        }));
        files.sort_unstable_by_key(|file| file.id);
        Ok(Self(files))
    }

    /// Returns whether the file is live and was unread. Any other is left as it is.
    fn set(&mut self, id: FileId, count: Count) -> bool {
        let start = self.0.partition_point(|file| file.id < id);
        let matching = self.0[start..].iter_mut().take_while(|file| file.id == id);
        let mut was_unread = false;
        for file in matching.filter(|file| file.count == Count::Unread) {
            file.count = count;
            was_unread = true;
        }
        was_unread
    }

    fn known(&self) -> impl Iterator<Item = StoredFileCount> {
        self.0.iter().filter_map(|file| match file.count {
            Count::Known(rows) => Some((file.id, rows)),
            _ => None,
        })
    }

    /// `stated_rows` already has every deletion vector subtracted.
    fn total(&self, stated_rows: i128) -> Option<u64> {
        let total = self
            .0
            .iter()
            .try_fold(stated_rows, |sum, file| match file.count {
                Count::Known(rows) if rows >= file.deleted_rows => Some(sum + i128::from(rows)),
                _ => None,
            });
        total?.try_into().ok()
    }
}
