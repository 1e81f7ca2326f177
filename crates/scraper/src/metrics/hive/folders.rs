//! The folders around a listing's position.
//!
//! S3 lists keys in order, and the [`Registry`] gives partitions in the same order. So a folder is
//! loaded when the listing nears it and added to the totals once the listing has passed it, and
//! memory does not grow with the table.

use std::collections::{BTreeMap, HashSet};

use athena_agent_model::Time;
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::layout::end_of;
use super::partitions::{Registration, Registry};
use super::state::{BATCH, Section, TableState};
use super::totals::{FileTotals, TableTotals};
use crate::Error;
use crate::metrics::digest;

/// Up to this many partitions, their histories fit in the cache.
const MAX_HISTORIES_IN_CACHE: usize = 64;
/// How long a writer may take to register the partition that it has written.
const REGISTRATION_DELAY: TimeDelta = TimeDelta::hours(1);

/// Histories by the digest of their folder's path.
pub(super) type Histories = Vec<(u64, History)>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Role {
    /// The folder of this many registered partitions. Athena reads it once for each.
    Registered(u32),
    /// A projected partition, or the location of a table without partitions.
    Implied,
    /// It is named like a partition, but Athena does not read it.
    Unregistered,
    /// Athena does not read it, and that is as intended.
    Ignored,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Folder {
    pub role: Role,
    pub registration: Registration,
    pub totals: FileTotals,
    /// When its earliest file was written.
    pub oldest: Option<Time>,
    history: History,
    stored: Option<FolderRecord>,
}

/// What the reader state holds of a registered folder.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FolderRecord {
    totals: FileTotals,
    history: History,
}

impl Folder {
    pub fn new(role: Role, registration: Registration) -> Self {
        Self {
            role,
            registration,
            totals: FileTotals::default(),
            oldest: None,
            history: History::default(),
            stored: None,
        }
    }

    /// Whether Athena reads its files.
    pub fn is_read(&self) -> bool {
        matches!(self.role, Role::Registered(_) | Role::Implied)
    }

    /// Its stored totals, unless its statistics have changed since, which means that it was written.
    pub fn stored_totals(&self) -> Option<FileTotals> {
        let statistics = &self.registration.statistics;
        let record = self
            .stored
            .filter(|record| record.history.knows(statistics));
        record.map(|record| record.totals)
    }
}

/// All of this is stored when a listing stops, and [`Self::drop_unreached`] first makes it small.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Folders {
    /// The path up to which every file has been added.
    pub position: String,
    /// Those that are loaded and not yet in the totals, by path.
    pub open: BTreeMap<String, Folder>,
    pub totals: TableTotals,
    /// The greatest path among the folders that Athena reads and that are in the totals.
    pub last_closed: String,
    /// Those of the first closed folders, one more than the cache takes.
    histories: Histories,
    /// Every registered folder before this path is loaded. The one at it may have more partitions.
    loaded_until: String,
    is_fully_loaded: bool,
}

/// What loading and closing folders needs beside [`Folders`].
pub(super) struct FolderSource {
    pub registry: Registry,
    pub state: TableState,
    pub histories_in_cache: Histories,
    /// When the listing began to read partitions.
    pub started_at: Time,
}

impl Folders {
    /// The history of every registered folder, if there are few enough for the cache.
    pub fn histories_for_cache(&self) -> Option<Histories> {
        (self.histories.len() <= MAX_HISTORIES_IN_CACHE).then(|| self.histories.clone())
    }

    /// The first folder that is not yet in the totals.
    pub async fn first(&mut self, source: &mut FolderSource) -> Result<Option<String>, Error> {
        loop {
            let first = self.open.keys().next();
            if self.is_fully_loaded || first.is_some_and(|path| *path < self.loaded_until) {
                return Ok(first.cloned());
            }
            self.load_batch(source).await?;
        }
    }

    /// Loads every folder up to `through`. `files` are the sorted paths still to be added up to there.
    pub async fn load_through(
        &mut self,
        through: &str,
        files: &[&str],
        source: &mut FolderSource,
    ) -> Result<(), Error> {
        while !self.is_fully_loaded && self.loaded_until.as_str() <= through {
            // Any number of empty partitions can lie between two files, so those go at once.
            let loaded_until = self.loaded_until.clone();
            let gets_no_file = |folder: &str| {
                let next_file = files.get(files.partition_point(|file| *file < folder));
                folder < loaded_until.as_str()
                    && !through.starts_with(folder)
                    && !next_file.is_some_and(|file| file.starts_with(folder))
            };
            self.close_where(gets_no_file, source).await?;
            self.load_batch(source).await?;
        }
        Ok(())
    }

    /// Moves the position, and adds the folders that it has passed to the totals.
    pub async fn advance(&mut self, to: String, source: &mut FolderSource) -> Result<(), Error> {
        let is_passed = |folder: &str| {
            folder <= to.as_str() && (!to.starts_with(folder) || to >= end_of(folder))
        };
        self.close_where(is_passed, source).await?;
        self.position = to;
        Ok(())
    }

    /// Adds the first folder to the totals without listing it.
    pub async fn skip_first(
        &mut self,
        totals: FileTotals,
        source: &mut FolderSource,
    ) -> Result<(), Error> {
        if let Some((path, folder)) = self.open.pop_first() {
            if folder.is_read() {
                self.position.clone_from(&path);
            }
            self.close(&path, Folder { totals, ..folder }, source);
        }
        source.state.write_if_full().await
    }

    /// The outermost folder that Athena reads and that the position lies in.
    pub fn partly_listed(&self) -> Option<&str> {
        let mut open = self.open.iter();
        let found =
            open.find(|(path, folder)| folder.is_read() && self.position.starts_with(*path));
        found.map(|(path, _)| path.as_str())
    }

    /// Moves back to the start of the partly listed folder. That fails if a partition within it is
    /// already in the totals.
    pub fn rewind(&mut self) -> bool {
        let partly_listed = self.partly_listed().map(str::to_owned);
        let Some(path) = partly_listed.filter(|path| self.last_closed < *path) else {
            return false;
        };
        if let Some(folder) = self.open.get_mut(&path) {
            folder.totals = FileTotals::default();
        }
        self.position = path;
        self.drop_unreached();
        true
    }

    /// Forgets the folders after the position. A resumed listing loads them again.
    pub fn drop_unreached(&mut self) {
        self.open.retain(|path, _| *path <= self.position);
        self.loaded_until.clone_from(&self.position);
        self.is_fully_loaded = false;
    }

    async fn load_batch(&mut self, source: &mut FolderSource) -> Result<(), Error> {
        let batch = source.registry.next_batch(&source.state).await?;
        self.is_fully_loaded = batch.len() < BATCH;
        let last = batch.last().filter(|_| !self.is_fully_loaded);
        let through = last.map_or_else(|| end_of(""), |(path, _)| path.clone());
        let registered = batch.iter().filter(|(_, partition)| partition.is_some());
        let paths: HashSet<_> = registered.map(|(path, _)| path.as_str()).collect();
        let is_registered = |path: &str| paths.contains(path);
        let mut records = (source.state)
            .retain(
                Section::Folders,
                &self.loaded_until,
                &through,
                is_registered,
            )
            .await?;
        for (path, registration) in batch {
            let stored: Option<FolderRecord> = records.remove(&path);
            let history = stored.map(|record| record.history);
            let history = history.or_else(|| source.history_in_cache(&path));
            let folder = self.open.entry(path).or_insert_with(|| Folder {
                history: history.unwrap_or_default(),
                stored,
                ..Folder::new(Role::Ignored, Registration::default())
            });
            match (registration, &mut folder.role) {
                (None, _) => {}
                (Some(_), Role::Registered(partitions)) => *partitions += 1,
                (Some(registration), role) => {
                    *role = Role::Registered(1);
                    folder.registration = registration;
                }
            }
        }
        self.loaded_until = through;
        Ok(())
    }

    async fn close_where(
        &mut self,
        is_done: impl Fn(&str) -> bool,
        source: &mut FolderSource,
    ) -> Result<(), Error> {
        let done: Vec<_> = self.open.extract_if(.., |path, _| is_done(path)).collect();
        for (path, folder) in done {
            self.close(&path, folder, source);
        }
        source.state.write_if_full().await
    }

    fn close(&mut self, path: &str, folder: Folder, source: &mut FolderSource) {
        if folder.is_read() && self.last_closed.as_str() < path {
            path.clone_into(&mut self.last_closed);
        }
        if folder.is_read() && folder.totals.bytes > 0 {
            (self.totals.first_folder).get_or_insert_with(|| path.to_owned());
        }
        let TableTotals { files, health, .. } = &mut self.totals;
        let has_data = u64::from(folder.totals.bytes > 0);
        match folder.role {
            Role::Registered(partitions) => {
                let statistics = &folder.registration.statistics;
                let history = folder.history.after(statistics, &folder.totals);
                let totals = folder.totals.or_claimed(history.confirmed_rows(statistics));
                for _ in 0..partitions {
                    files.add(&totals);
                    health.partitions += has_data;
                    health.emptied_partitions += u64::from(history.is_emptied(&totals));
                }
                let record = FolderRecord {
                    totals: folder.totals,
                    history,
                };
                if folder.stored != Some(record) {
                    source.state.put(Section::Folders, path, &record);
                }
                if self.histories.len() <= MAX_HISTORIES_IN_CACHE {
                    self.histories.push((digest(&path), history));
                }
            }
            Role::Implied => {
                files.add(&folder.totals);
                health.partitions += has_data;
            }
            Role::Unregistered => {
                let is_overdue = |oldest: Time| source.started_at - oldest > REGISTRATION_DELAY;
                if folder.oldest.is_some_and(is_overdue) {
                    health.unregistered_folders += 1;
                    health.unregistered_bytes =
                        (health.unregistered_bytes).saturating_add(folder.totals.bytes);
                }
            }
            Role::Ignored => {}
        }
    }
}

impl FolderSource {
    fn history_in_cache(&self, path: &str) -> Option<History> {
        let wanted = digest(&path);
        let found = self
            .histories_in_cache
            .iter()
            .find(|(key, _)| *key == wanted);
        found.map(|(_, history)| *history)
    }
}
