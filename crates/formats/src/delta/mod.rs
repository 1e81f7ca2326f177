//! Delta Lake tables, from their `_delta_log`.

use athena_agent_model::{Metrics, Reason, StorageHealth, Time};
use serde::{Deserialize, Serialize};

use crate::storage::fingerprint;
use crate::{Error, Layout, Numbers, Storage, StoredFile};

mod action;
mod cache;
mod definition;
mod files;
mod footers;
mod listing;
mod log;
mod parquet_guard;
mod parquet_pages;
mod parquet_rows;
pub(crate) mod thrift;

pub use cache::Cache;
pub use footers::{DataFile, FileId, FooterProgress};

use definition::Definition;
use files::{FileTotals, Files};
use listing::Listing;
use log::{LOOK_BACK, Log, Replay};

/// A table that is further behind than this catches up from a checkpoint.
const MAX_CATCH_UP: u64 = 100;
/// How long a log is only probed. A listing also finds the commits beyond a gap.
const LISTING_INTERVAL_HOURS: i64 = 24;

/// A table at one version. Its size does not depend on its files, which are in a [`Cache`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    location: String,
    version: u64,
    /// The log's file of this version. While it is there unchanged, this is the same table.
    last_file: StoredFile,
    listed_at: Time,
    updated_at: Option<Time>,
    definition: Definition,
    totals: FileTotals,
}

impl Table {
    /// Reads the table at `location`, its root folder.
    ///
    /// With `previous` it reads only new commits. If there is none it makes two calls to
    /// [`Storage::stat`], or one listing a day, and leaves the cache alone. It starts from a
    /// checkpoint if the table was recreated, its log was cleaned, or the cache lacks its files.
    pub fn read(
        storage: &dyn Storage,
        cache: Cache<'_>,
        location: &str,
        previous: Option<&Table>,
        now: Time,
    ) -> Result<Table, Error> {
        let log = Log::new(storage, location);
        let previous = previous.filter(|table| table.location == log.location);
        if let Some(previous) = previous
            && let Some(table) = previous.catch_up(&log, cache, now)?
        {
            return Ok(table);
        }
        let listing = Listing::recent(&log, LOOK_BACK, previous.map(Table::version))?;
        let replay = log.replay_from_checkpoint(&listing)?;
        Self::from_replay(&log, cache, &listing, replay, previous, now)
    }

    /// `None` if the table must be read from a checkpoint.
    fn catch_up(&self, log: &Log<'_>, cache: Cache<'_>, now: Time) -> Result<Option<Table>, Error> {
        let may_probe =
            now >= self.listed_at && (now - self.listed_at).num_hours() < LISTING_INTERVAL_HOURS;
        let probed = match may_probe {
            true => Listing::probe(log, self.version, &self.last_file)?,
            false => None,
        };
        let listed_at = if probed.is_some() {
            self.listed_at
        } else {
            now
        };
        let listing = probed.map_or_else(|| Listing::since(log, self.version), Ok)?;
        let Some((newest, _)) = listing.newest().filter(|_| listing.holds(&self.last_file)) else {
            return Ok(None);
        };
        if newest == self.version {
            return Ok(Some(Table {
                listed_at,
                ..self.clone()
            }));
        }
        let checkpoint = listing.checkpoint().map_or(0, |(version, _)| version);
        if checkpoint.saturating_sub(self.version) > MAX_CATCH_UP
            || !listing.is_unbroken(self.version + 1, newest)
        {
            return Ok(None);
        }
        // Another read may have stored a later version. Applying a commit twice does no harm.
        let versions = listing.commits.values().chain([&self.last_file]);
        let stamps: Vec<_> = versions.map(|file| stamp(&self.location, file)).collect();
        let files = Files::load(cache, &stamps, self.totals.files, log.storage.allowance());
        let Some(files) = files.map_err(|fault| fault.at(&log.folder))? else {
            return Ok(None);
        };
        let start = Replay::new(self.definition.clone(), files, Some(self.version));
        let replay = log.replay_commits(&listing, start)?;
        Self::from_replay(log, cache, &listing, replay, Some(self), listed_at).map(Some)
    }

    fn from_replay(
        log: &Log<'_>,
        cache: Cache<'_>,
        listing: &Listing,
        mut replay: Replay,
        previous: Option<&Table>,
        listed_at: Time,
    ) -> Result<Table, Error> {
        let (version, last_file) = log.newest(listing)?;
        let totals = replay
            .files
            .totals()
            .map_err(|fault| fault.at(&log.folder))?;
        let previous = previous.filter(|table| table.is_continued_by(listing, &replay.definition));
        let updated_at = match (replay.changed_at, replay.base) {
            (None, Some(base)) => log.last_change(listing, base, previous)?,
            (changed_at, _) => changed_at,
        };
        replay.files.save(cache, stamp(log.location, last_file));
        Ok(Table {
            location: log.location.to_owned(),
            version,
            last_file: last_file.clone(),
            listed_at,
            updated_at,
            definition: replay.definition,
            totals,
        })
    }

    /// Whether `listing` is of this table's own log, though its last file may have been cleaned up.
    fn is_continued_by(&self, listing: &Listing, definition: &Definition) -> bool {
        let was_cleaned = !listing.commits.contains_key(&self.version)
            && listing
                .newest()
                .is_some_and(|(newest, _)| newest >= self.version);
        let has_same_id = definition.id.is_some() && definition.id == self.definition.id;
        listing.holds(&self.last_file) || was_cleaned && has_same_id
    }

    /// The number of the last commit.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// A value that differs for any other table or version.
    pub fn identity(&self) -> [u8; 16] {
        self.stamp().to_le_bytes()
    }

    fn stamp(&self) -> u128 {
        stamp(&self.location, &self.last_file)
    }

    /// The current schema, partition and clustering columns. `None` until a commit gives a schema.
    pub fn layout(&self) -> Option<&Layout> {
        self.definition.layout.as_ref()
    }

    /// The time from which its log shows it to have had its current columns.
    pub fn columns_since(&self) -> Option<Time> {
        self.definition.since
    }

    /// The layout, so that secrets can be masked before the table is stored.
    pub fn layout_mut(&mut self) -> Option<&mut Layout> {
        self.definition.layout.as_mut()
    }

    /// Whether the row count takes [`Self::footer_progress`], because some files lack `numRecords`.
    pub fn needs_footers(&self) -> bool {
        self.definition.is_supported() && self.totals.are_sound && self.totals.uncounted_files > 0
    }

    /// Every number that the log gives: none if the table needs an unknown reader feature.
    pub fn numbers(&self) -> Numbers {
        if !self.definition.is_supported() {
            return Numbers::absent(Reason::UnsupportedFormat);
        }
        let totals = &self.totals;
        let metrics = Metrics {
            row_count: totals.rows(),
            size_bytes: totals.bytes,
            updated_at: self.updated_at,
            file_count: totals.bytes.and(Some(totals.files)),
        };
        let is_partitioned = self.layout().is_some_and(|it| !it.partitioning.is_empty());
        let health = StorageHealth {
            partitions: if is_partitioned {
                totals.partitions
            } else {
                totals.files.min(1)
            },
            delete_files: totals.deletion_vectors,
            ..StorageHealth::default()
        };
        let no_row_count = match self.needs_footers() {
            true => Reason::FootersOff,
            false => Reason::UnreadableMetadata,
        };
        Numbers::new(metrics, health, no_row_count)
    }
}

/// Says which table and version the files in a cache belong to.
fn stamp(location: &str, last_file: &StoredFile) -> u128 {
    fingerprint(location.as_bytes()) ^ last_file.identity()
}
