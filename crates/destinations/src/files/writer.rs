//! Writes one topic of one connection, so that no row is written twice.
//!
//! A batch takes four steps: save the files' names in the checkpoint, write the files, write the index,
//! and commit. After a failure between them, the next writer reads back the planned files that exist,
//! and leaves their rows out. Files of queries and changes are also [logged](super::file_log) in the
//! archive, in case the checkpoint is lost.

use std::collections::{HashMap, HashSet};

use athena_agent_engine::Error;
use athena_agent_engine::delivery::Feed;
use athena_agent_model::{HISTORY_KEPT, TableName, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::digest;
use chrono::{NaiveDate, TimeDelta};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::batch::Batch;
use super::file_log::{FileLog, LogPosition};
use super::index::Index;
use super::row::{Archived, Row};
use super::{ObjectStore, blocking, layout};

/// A restored store gives its changes again, and keeps them for `state.retention`: 90 days by default.
const CHANGES_LOGGED_FOR: TimeDelta = TimeDelta::days(366);

/// What the checkpoint holds for one topic.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WriterState {
    /// Files that may hold rows which the position does not cover, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<PlannedFile>,
    /// Whether the archive may hold edges that are gone, and that could not be withdrawn yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub owes_withdrawals: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<LogPosition>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlannedFile {
    day: NaiveDate,
    name: String,
    planned_at: Time,
    /// How many of its rows the position has since come to cover.
    covered_rows: usize,
}

/// A planned file that turned out to exist.
struct FoundFile {
    planned: PlannedFile,
    rows: usize,
}

/// The part of a writer that works on rows, and so moves to a thread that may block.
struct Rows {
    batch: Batch,
    index: Index,
    found: Vec<FoundFile>,
    /// The events in the files that were found: a digest of each fingerprint, and its place in `found`.
    found_events: HashMap<i64, usize>,
    /// The same digests for the events in logged files that the checkpoint may not cover.
    logged_events: HashSet<i64>,
}

pub(super) struct Writer<'a, R> {
    objects: &'a dyn ObjectStore,
    feed: &'a mut Feed<R>,
    /// Absent only while a blocking thread has it.
    rows: Option<Rows>,
    index_version: Option<String>,
    /// Only queries and changes have one.
    log: Option<FileLog<'a>>,
    /// Planned files that do not exist. Their names are used again, so that a write which timed out
    /// cannot land later beside its own retry.
    missing: Vec<PlannedFile>,
    owes_withdrawals: bool,
}

impl<'a, R: Archived> Writer<'a, R> {
    /// Learns what earlier writers have left.
    pub async fn open(objects: &'a dyn ObjectStore, feed: &'a mut Feed<R>) -> Result<Self, Error> {
        let state: WriterState = feed.state();
        let log = match feed.topic() {
            Topic::Queries | Topic::Changes => {
                let position = state.log.unwrap_or_default();
                Some(FileLog::open::<R>(objects, feed.origin(), position).await?)
            }
            _ => None,
        };
        let mut writer = Self {
            rows: Some(Rows {
                batch: Batch::new(feed.store().scratch_file()),
                index: Index::default(),
                found: Vec::new(),
                found_events: HashMap::new(),
                logged_events: HashSet::new(),
            }),
            objects,
            feed,
            index_version: None,
            log,
            missing: Vec::new(),
            owes_withdrawals: state.owes_withdrawals,
        };
        writer.read_index().await?;
        for planned in state.files {
            writer.read_back(planned).await?;
        }
        Ok(writer)
    }

    pub fn feed(&mut self) -> &mut Feed<R> {
        self.feed
    }

    pub fn set_owes_withdrawals(&mut self, owes_withdrawals: bool) {
        self.owes_withdrawals = owes_withdrawals;
    }

    /// The tables whose last row in the archive holds edges.
    pub async fn tables_with_edges(&mut self) -> Result<Vec<TableName>, Error> {
        self.with_rows(|rows| Ok(rows.index.tables_with_edges()))
            .await
    }

    /// Adds the records that the archive lacks to the batch, and gives the batch's size.
    pub async fn add(&mut self, page: Vec<R>) -> Result<u64, Error> {
        let origin = self.feed.origin().clone();
        let now = self.feed.now();
        let mut logged = Vec::new();
        if let Some(log) = &mut self.log {
            for record in &page {
                logged.extend(
                    log.uncovered_rows(record.filed_at(now).date_naive())
                        .await?,
                );
            }
        }
        self.with_rows(move |rows| {
            rows.logged_events.extend(logged);
            let now = rows.index.next_archived_at(now);
            let new_rows = page.iter().filter_map(|record| {
                let row = Row::new(record, &origin, now);
                let is_new = match record.state_of() {
                    Some(table) => {
                        rows.index
                            .insert(table, &row.fingerprint, record.has_edges(), now)
                    }
                    None => {
                        let event = digest(&row.fingerprint);
                        let found = rows.found_events.remove(&event);
                        if let Some(place) = found {
                            rows.found[place].planned.covered_rows += 1;
                        }
                        !rows.logged_events.remove(&event) && found.is_none()
                    }
                };
                is_new.then_some(row)
            });
            rows.batch.add(new_rows)?;
            Ok(rows.batch.bytes())
        })
        .await
    }

    /// Writes the batch and commits it. Gives its size before compression.
    pub async fn flush(&mut self) -> Result<u64, Error> {
        let days = self.rows()?.batch.days();
        let new_files: Vec<_> = days.into_iter().map(|day| self.name_file(day)).collect();
        if !new_files.is_empty() {
            self.plan(&new_files).await?;
        }
        for file in &new_files {
            let day = file.day;
            let content = self.with_rows(move |rows| rows.batch.compress(day)).await?;
            let key = layout::file_key(R::KIND, day, &file.name);
            layout::write(self.objects, &key, content, None).await?;
        }
        self.write_index().await?;
        let state = WriterState {
            files: self.files_still_needed()?,
            owes_withdrawals: self.owes_withdrawals,
            log: self.log.as_ref().map(|log| log.position),
        };
        self.feed.set_state(&state);
        self.feed.commit().await?;
        let next = Batch::new(self.feed.store().scratch_file());
        let written = std::mem::replace(&mut self.rows()?.batch, next);
        self.feed.count_accepted(written.rows());
        Ok(written.bytes())
    }

    /// Saves the names of the files that are about to be written.
    async fn plan(&mut self, new_files: &[PlannedFile]) -> Result<(), Error> {
        let mut state: WriterState = self.feed.state();
        state
            .files
            .retain(|planned| new_files.iter().all(|new| new.name != planned.name));
        state.files.extend_from_slice(new_files);
        let Some(log) = &mut self.log else {
            return self.feed.save_state(&state).await;
        };
        for file in new_files {
            log.add(file.day, &file.name);
        }
        state.log = Some(log.position);
        self.feed.save_state(&state).await?;
        let logged_for = match self.feed.topic() {
            Topic::Changes => CHANGES_LOGGED_FOR,
            _ => HISTORY_KEPT,
        };
        log.save(self.feed.now() - logged_for).await
    }

    /// A new store reads history in pieces, so the rows of a file that was found can come many
    /// deliveries later, for as long as Athena keeps them. State needs no file once the index has it.
    fn files_still_needed(&mut self) -> Result<Vec<PlannedFile>, Error> {
        let cutoff = self.feed.now() - HISTORY_KEPT;
        let is_needed = |file: &&FoundFile| {
            file.planned.covered_rows < file.rows && file.planned.planned_at > cutoff
        };
        let found = self.rows()?.found.iter();
        Ok(found
            .filter(is_needed)
            .map(|file| file.planned.clone())
            .collect())
    }

    fn name_file(&mut self, day: NaiveDate) -> PlannedFile {
        if let Some(place) = self.missing.iter().position(|file| file.day == day) {
            return self.missing.swap_remove(place);
        }
        let now = self.feed.now();
        PlannedFile {
            day,
            name: format!(
                "{}-{}",
                now.format("%Y%m%dT%H%M%SZ"),
                Uuid::new_v4().simple()
            ),
            planned_at: now,
            covered_rows: 0,
        }
    }

    async fn read_back(&mut self, planned: PlannedFile) -> Result<(), Error> {
        let key = layout::file_key(R::KIND, planned.day, &planned.name);
        let Some(object) = self.objects.read(&key).await? else {
            self.missing.push(planned);
            return Ok(());
        };
        let place = layout::place(self.objects, &key);
        let holds_state = self.index_key().is_some();
        self.with_rows(move |rows| {
            let mut events = 0;
            for row in layout::rows_of(&object.content, place) {
                let row = row?;
                if let Some(table) = row.table().filter(|_| holds_state) {
                    rows.index
                        .insert(&table, &row.fingerprint, row.has_edges(), row.archived_at);
                } else {
                    rows.found_events
                        .insert(digest(&row.fingerprint), rows.found.len());
                    events += 1;
                }
            }
            rows.found.push(FoundFile {
                planned,
                rows: events,
            });
            Ok(())
        })
        .await
    }

    /// Only the topics of current state have an index.
    fn index_key(&self) -> Option<String> {
        let topic = match self.feed.topic() {
            Topic::Tables => "tables",
            Topic::Metrics => "metrics",
            Topic::ViewLineage => "view-lineage",
            Topic::WriteLineage => "write-lineage",
            Topic::Catalog | Topic::Changes | Topic::Queries => return None,
        };
        Some(layout::index_key(self.feed.origin(), topic))
    }

    async fn read_index(&mut self) -> Result<(), Error> {
        let Some(key) = self.index_key() else {
            return Ok(());
        };
        let Some(object) = self.objects.read(&key).await? else {
            return Ok(());
        };
        self.index_version = Some(object.version);
        let place = layout::place(self.objects, &key);
        self.with_rows(move |rows| {
            rows.index = layout::decode_index(&object.content, &place);
            Ok(())
        })
        .await
    }

    async fn write_index(&mut self) -> Result<(), Error> {
        let Some(key) = self.index_key() else {
            return Ok(());
        };
        let store = self.feed.store().clone();
        let encode = move |rows: &mut Rows| {
            store.blocking_read(|store| rows.index.prune(store))?;
            rows.index.encode_if_changed()
        };
        if let Some(content) = self.with_rows(encode).await? {
            let over = self.index_version.take();
            self.index_version =
                Some(layout::write(self.objects, &key, content, over.as_deref()).await?);
        }
        Ok(())
    }

    fn rows(&mut self) -> Result<&mut Rows, Error> {
        self.rows.as_mut().ok_or(Error::Internal)
    }

    async fn with_rows<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Rows) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let mut rows = self.rows.take().ok_or(Error::Internal)?;
        let (answer, rows) = blocking(move || Ok((work(&mut rows)?, rows))).await?;
        self.rows = Some(rows);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_that_release_0_2_saves_stays_readable() {
        let stored = serde_json::json!({
            "files": [{"day": "2026-12-01", "name": "a", "plannedAt": "2026-12-01T12:00:01Z", "coveredRows": 3}],
            "owesWithdrawals": true,
            "log": {"last": 7, "checkThrough": 5},
        });
        let read: WriterState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
