//! Reads a Hive table's partitions from Glue, and gives them back in the order of their folders.

use std::collections::BTreeMap;
use std::ops::Bound;

use athena_agent_formats::footer::FileFormat;
use athena_agent_sql::{quote_hive_identifier, quote_literal};
use aws_sdk_glue::types::Partition;
use serde::{Deserialize, Serialize};

use super::MeasuredTable;
use super::layout::{path_of, usual_folder};
use super::state::{BATCH, Section, TableState};
use super::time_levels::split_name;
use crate::catalog::{Statistics, format_read_by, reader_class};
use crate::metrics::digest;
use crate::{Error, ErrorKind, Operation, S3Url};

const PAGE_SIZE: i32 = 1000;
/// About 1 MiB. More partitions than this are sorted in the reader state.
const MAX_IN_MEMORY: usize = 5000;
const MAX_REPEATED_PAGES: usize = 5;

pub(super) struct PartitionPage {
    pub partitions: Vec<Partition>,
    /// `None` after the last page.
    pub next_token: Option<String>,
}

impl MeasuredTable<'_> {
    /// One page of the partitions that match `filter`, or of all.
    pub(super) async fn partition_page(
        &self,
        filter: Option<&str>,
        token: Option<String>,
    ) -> Result<PartitionPage, Error> {
        let at = &self.table.address;
        let request = (self.scraper.glue_for(at).get_partitions())
            .catalog_id(&at.catalog_id)
            .database_name(&at.database)
            .table_name(&at.table)
            .exclude_column_schema(true)
            .max_results(PAGE_SIZE)
            .set_expression(filter.map(str::to_owned))
            .set_next_token(token.clone());
        let caller = &self.scraper.0.caller;
        for _ in 0..MAX_REPEATED_PAGES {
            let send = || request.clone().send();
            let reply = caller
                .call(Operation::GetPartitions, self.name, send)
                .await?;
            let next_token = reply.next_token.filter(|next| !next.is_empty());
            // A page that repeats its own token would be counted twice.
            if next_token.is_none() || next_token != token {
                return Ok(PartitionPage {
                    partitions: reply.partitions.unwrap_or_default(),
                    next_token,
                });
            }
        }
        let cause = "Glue keeps sending the same page of partitions";
        Err(Error::new(ErrorKind::Unavailable, self.name, cause))
    }
}

/// The path of a partition's folder. `None` if its data is not in S3.
pub(super) fn folder_of(partition: &Partition) -> Option<String> {
    let url = S3Url::parse(partition.storage_descriptor()?.location()?)?;
    Some(path_of(&url.into_folder()))
}

/// Glue's expression for the partitions under a path such as `y=2026/m=1/` or `2026/01/`.
pub(super) fn filter_for(within: &str, keys: &[(String, String)]) -> Option<String> {
    let condition = |(position, name): (usize, &str)| {
        let (stated, value) = split_name(name);
        let (key, kind) = match stated {
            Some(stated) => keys
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(stated))?,
            None => keys.get(position)?,
        };
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && key != "key";
        let key = match is_plain {
            true => key.clone(),
            false => quote_hive_identifier(key),
        };
        Some(match value.parse::<i64>() {
            Ok(number) if kind.contains("int") => format!("{key} = {number}"),
            _ => format!("{key} = {}", quote_literal(&value)),
        })
    };
    let conditions = within.split_terminator('/').enumerate().map(condition);
    Some(conditions.collect::<Option<Vec<_>>>()?.join(" AND "))
}

/// What Glue says of one partition's files.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Registration {
    pub statistics: Statistics,
    pub format: Option<FileFormat>,
}

/// What holds for the partitions read so far.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct PartitionSummary {
    pub count: u64,
    /// Those whose folders lie under the table's own.
    pub under_root: u64,
    /// Some partition's data is not in S3, so no sum would be the table's.
    pub has_unlocated: bool,
}

/// A folder's path and its partition. Without one, it is the usual folder of a partition that lies
/// elsewhere: Athena does not read it, but it is not waiting to be registered either.
pub(super) type RegistryEntry = (String, Option<Registration>);

/// The partitions of one listing, sorted by folder.
#[derive(Default)]
pub(super) struct Registry {
    /// Each key is a path, a zero byte and a digest of the values, since partitions can share a folder.
    in_memory: BTreeMap<String, Option<Registration>>,
    is_stored: bool,
    /// The last key that was given out.
    cursor: String,
}

impl Registry {
    /// The registry of an unfinished listing, from the first folder after `position`.
    pub fn stored(position: &str) -> Self {
        Self {
            in_memory: BTreeMap::new(),
            is_stored: true,
            cursor: format!("{position}\u{1}"),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn add(
        &mut self,
        subject: &MeasuredTable,
        partition: &Partition,
        summary: &mut PartitionSummary,
    ) {
        summary.count += 1;
        let Some(folder) = folder_of(partition) else {
            summary.has_unlocated = true;
            return;
        };
        let key = |path: &str| format!("{path}\0{:x}", digest(&partition.values()));
        if let Some(root) = &subject.root {
            summary.under_root += u64::from(folder.starts_with(root));
            let usual = format!("{root}{}", usual_folder(subject.table, partition.values()));
            if usual != folder {
                self.in_memory.insert(key(&usual), None);
            }
        }
        let class = partition.storage_descriptor().and_then(reader_class);
        let registration = Registration {
            statistics: Statistics::of_partition(partition),
            format: class.map_or(subject.table.format, format_read_by),
        };
        self.in_memory.insert(key(&folder), Some(registration));
    }

    /// Stores what memory should not hold. Call it after each page.
    pub async fn store_if_large(&mut self, state: &mut TableState) -> Result<(), Error> {
        if self.is_stored || self.in_memory.len() > MAX_IN_MEMORY {
            self.store(state);
            state.write().await?;
        }
        Ok(())
    }

    pub fn store(&mut self, state: &mut TableState) {
        if !self.is_stored {
            // An earlier listing's progress is valid only with that listing's partitions.
            state.clear(Section::Progress);
            state.clear(Section::Partitions);
            self.is_stored = true;
        }
        for (key, registration) in std::mem::take(&mut self.in_memory) {
            state.put(Section::Partitions, &key, &registration);
        }
    }

    /// The next folders in order. A batch of fewer than [`BATCH`] is the last.
    pub async fn next_batch(&mut self, state: &TableState) -> Result<Vec<RegistryEntry>, Error> {
        let mut batch: Vec<RegistryEntry> = if self.is_stored {
            state.batch_after(Section::Partitions, &self.cursor).await?
        } else {
            let keys = (Bound::Excluded(self.cursor.as_str()), Bound::Unbounded);
            let entries = self.in_memory.range::<str, _>(keys).take(BATCH);
            entries.map(|(key, value)| (key.clone(), *value)).collect()
        };
        if let Some((last, _)) = batch.last() {
            self.cursor.clone_from(last);
        }
        for (key, _) in &mut batch {
            key.truncate(key.rfind('\0').unwrap_or(key.len()));
        }
        Ok(batch)
    }
}
