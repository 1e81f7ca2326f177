//! Writes one topic of one connection, so that no row is written twice.
//!
//! A batch takes four steps: save the files' names in the checkpoint, write the files, write the index,
//! and commit. After a failure between them, the next writer reads back the planned files that exist,
//! and leaves their rows out.

use std::collections::HashMap;
use std::io::BufReader;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::Feed;
use athena_agent_model::{HISTORY_KEPT, TableName, Time};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::digest;
use chrono::NaiveDate;
use flate2::read::GzDecoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::batch::Batch;
use super::index::Index;
use super::row::{Archived, Row, WrittenRow};
use super::{ObjectStore, blocking};

const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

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
}

pub(super) struct Writer<'a, R> {
    objects: &'a dyn ObjectStore,
    feed: &'a mut Feed<R>,
    /// Absent only while a blocking thread has it.
    rows: Option<Rows>,
    index_version: Option<String>,
    /// Planned files that do not exist. Their names are used again, so that a write which timed out
    /// cannot land later beside its own retry.
    missing: Vec<PlannedFile>,
    owes_withdrawals: bool,
}

#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error(
        "{0} was written by an earlier try or by another agent: the next try takes that into account"
    )]
    Conflict(String),
    #[error("{0} is damaged: delete it")]
    Damaged(String),
}

impl<'a, R: Archived> Writer<'a, R> {
    /// Learns what earlier writers have left.
    pub async fn open(objects: &'a dyn ObjectStore, feed: &'a mut Feed<R>) -> Result<Self, Error> {
        let state: WriterState = feed.state();
        let mut writer = Self {
            rows: Some(Rows {
                batch: Batch::new(feed.store().scratch_file()),
                index: Index::default(),
                found: Vec::new(),
                found_events: HashMap::new(),
            }),
            objects,
            feed,
            index_version: None,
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
        self.with_rows(move |rows| {
            let now = rows.index.next_archived_at(now);
            let new_rows = page.iter().filter_map(|record| {
                let row = Row::new(record, &origin, now);
                let is_new = match record.state_of() {
                    Some(table) => {
                        rows.index
                            .insert(table, &row.fingerprint, record.has_edges(), now)
                    }
                    None => rows
                        .found_events
                        .remove(&digest(&row.fingerprint))
                        .map(|place| rows.found[place].planned.covered_rows += 1)
                        .is_none(),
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
            let mut state: WriterState = self.feed.state();
            state
                .files
                .retain(|planned| new_files.iter().all(|new| new.name != planned.name));
            state.files.extend(new_files.iter().cloned());
            self.feed.save_state(&state).await?;
        }
        for file in &new_files {
            let day = file.day;
            let content = self.with_rows(move |rows| rows.batch.compress(day)).await?;
            self.write(&file_key::<R>(file), content, None).await?;
        }
        self.write_index().await?;
        let state = WriterState {
            files: self.files_still_needed()?,
            owes_withdrawals: self.owes_withdrawals,
        };
        self.feed.set_state(&state);
        self.feed.commit().await?;
        let next = Batch::new(self.feed.store().scratch_file());
        let written = std::mem::replace(&mut self.rows()?.batch, next);
        self.feed.count_accepted(written.rows());
        Ok(written.bytes())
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
        let key = file_key::<R>(&planned);
        let Some(object) = self.objects.read(&key).await? else {
            self.missing.push(planned);
            return Ok(());
        };
        let place = self.place(&key);
        let holds_state = self.index_key().is_some();
        self.with_rows(move |rows| {
            let lines = BufReader::new(GzDecoder::new(object.content.as_slice()));
            let mut events = 0;
            for row in serde_json::Deserializer::from_reader(lines).into_iter::<WrittenRow>() {
                let row = row.map_err(|_| Error::external(ArchiveError::Damaged(place.clone())))?;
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
        let origin = self.feed.origin();
        let connection = utf8_percent_encode(&origin.connection_id, ESCAPED_IN_KEYS);
        Some(format!(
            "_index/{}/{connection}.{topic}.json.gz",
            origin.instance
        ))
    }

    async fn read_index(&mut self) -> Result<(), Error> {
        let Some(key) = self.index_key() else {
            return Ok(());
        };
        let Some(object) = self.objects.read(&key).await? else {
            return Ok(());
        };
        self.index_version = Some(object.version);
        let place = self.place(&key);
        self.with_rows(move |rows| {
            rows.index = Index::decode(&object.content).unwrap_or_else(|_| {
                tracing::warn!("{place} is damaged and will be replaced, so unchanged tables may get a second row");
                Index::default()
            });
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
            self.index_version = Some(self.write(&key, content, over.as_deref()).await?);
        }
        Ok(())
    }

    /// Gives the file's new version.
    async fn write(
        &self,
        key: &str,
        content: Vec<u8>,
        over: Option<&str>,
    ) -> Result<String, Error> {
        // gzip ends with the checksum and the length of what it holds.
        let trailer = content.last_chunk::<8>().copied();
        if let Some(version) = self.objects.write(key, content, over).await? {
            return Ok(version);
        }
        // A write whose reply was lost conflicts with its own retry.
        match self.objects.read(key).await? {
            Some(object) if object.content.last_chunk().copied() == trailer => Ok(object.version),
            _ => Err(Error::external(ArchiveError::Conflict(self.place(key)))),
        }
    }

    fn place(&self, key: &str) -> String {
        format!("{}/{key}", self.objects.address())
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

fn file_key<R: Archived>(file: &PlannedFile) -> String {
    format!("{}/day={}/{}.jsonl.gz", R::KIND, file.day, file.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_that_release_0_2_saves_stays_readable() {
        let stored = serde_json::json!({
            "files": [{"day": "2026-12-01", "name": "a", "plannedAt": "2026-12-01T12:00:01Z", "coveredRows": 3}],
            "owesWithdrawals": true,
        });
        let read: WriterState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
