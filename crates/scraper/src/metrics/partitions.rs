//! A Hive table's registered partitions, and which of them holds a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use athena_agent_model::{Metrics, TableName, Time};
use aws_sdk_glue::types::{Partition, Segment};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::budget::{Budget, Stop};
use super::tally::Tally;
use crate::catalog::{HiveTable, Statistics};
use crate::s3::File;
use crate::{Error, Operation, S3Url, Scraper, aws};

const PAGE_SIZE: i32 = 1000;
const SEGMENTS: i32 = 4;
/// Partitions outside the table's folder are listed one by one up to here, and by their parents beyond.
const MOST_SINGLE_LISTINGS: usize = 20;

#[derive(Default)]
pub(super) struct Partitions {
    /// By bucket, then by folder.
    folders: BTreeMap<String, HashMap<Box<str>, Folder>>,
    /// Some partition's data is not in S3, so no sum is the table's.
    has_unlocated: bool,
    pub newest_created: Option<Time>,
}

struct Folder {
    claim: Statistics,
    tally: Tally,
    /// Athena reads a folder once for each partition that points at it.
    partitions: u32,
}

impl Scraper {
    /// Reads the partitions that match `filter`, or all.
    pub(super) async fn partitions(
        &self,
        name: &TableName,
        table: &HiveTable,
        filter: Option<&str>,
        budget: &Budget,
    ) -> Result<Partitions, Stop> {
        let (first, next) = self.partition_page(name, table, filter, None, None).await?;
        budget.spend()?;
        let mut partitions = Partitions::default();
        if next.is_none() {
            partitions.extend(first);
            return Ok(partitions);
        }
        // More than a page: start over in segments, which Glue serves side by side.
        let segment = |number: i32| -> BoxStream<'_, _> {
            let fetch = move |token| self.partition_page(name, table, filter, Some(number), token);
            aws::pages(name.to_string(), fetch).boxed()
        };
        let mut pages = budget.pay_for(stream::select_all((0..SEGMENTS).map(segment)));
        while let Some(page) = pages.try_next().await? {
            partitions.extend(page);
        }
        Ok(partitions)
    }

    async fn partition_page(
        &self,
        name: &TableName,
        table: &HiveTable,
        filter: Option<&str>,
        segment: Option<i32>,
        token: Option<String>,
    ) -> Result<(Vec<Partition>, Option<String>), Error> {
        let at = &table.address;
        let segment = segment.and_then(|number| {
            Segment::builder()
                .segment_number(number)
                .total_segments(SEGMENTS)
                .build()
                .ok()
        });
        let request = (self
            .glue_for(at)
            .get_partitions()
            .catalog_id(&at.catalog_id))
        .database_name(&at.database)
        .table_name(&at.table)
        .exclude_column_schema(true)
        .max_results(PAGE_SIZE)
        .set_expression(filter.map(str::to_owned))
        .set_segment(segment)
        .set_next_token(token);
        let reply = self
            .0
            .caller
            .call(Operation::GetPartitions, name, || request.clone().send())
            .await?;
        Ok((reply.partitions.unwrap_or_default(), reply.next_token))
    }
}

impl Partitions {
    fn extend(&mut self, page: Vec<Partition>) {
        for partition in page {
            let created = partition.creation_time.and_then(aws::time);
            self.newest_created = self.newest_created.max(created);
            let location = partition
                .storage_descriptor()
                .and_then(|descriptor| S3Url::parse(descriptor.location()?));
            let Some(S3Url { bucket, key }) = location.map(S3Url::into_folder) else {
                self.has_unlocated = true;
                continue;
            };
            let written_at = partition
                .last_analyzed_time
                .and_then(aws::time)
                .max(created);
            let claim = Statistics::read(partition.parameters(), written_at);
            let fresh = Folder {
                claim,
                tally: Tally::default(),
                partitions: 0,
            };
            self.folders
                .entry(bucket)
                .or_default()
                .entry(key.into())
                .or_insert(fresh)
                .partitions += 1;
        }
    }

    /// The fewest prefixes whose listing covers every partition.
    pub fn prefixes(&self, home: Option<&S3Url>, depth: usize) -> Vec<S3Url> {
        let (mut prefixes, mut strays) = (BTreeSet::new(), Vec::new());
        for (bucket, folders) in &self.folders {
            for key in folders.keys() {
                match home.filter(|home| home.bucket == *bucket && key.starts_with(&home.key)) {
                    Some(home) if !prefixes.contains(home) => drop(prefixes.insert(home.clone())),
                    Some(_) => {}
                    None => strays.push((bucket, key)),
                }
            }
        }
        let levels_up = if strays.len() > MOST_SINGLE_LISTINGS {
            depth
        } else {
            0
        };
        for (bucket, key) in strays {
            let levels = key.matches('/').count().saturating_sub(levels_up).max(1);
            prefixes.insert(S3Url {
                bucket: bucket.clone(),
                key: key.split_inclusive('/').take(levels).collect(),
            });
        }
        let drop_nested = |outer: S3Url, next: S3Url| {
            if outer.contains(&next) {
                Ok(outer)
            } else {
                Err((outer, next))
            }
        };
        prefixes.into_iter().coalesce(drop_nested).collect()
    }

    /// Counts a file into each partition whose folder holds it.
    pub fn add(&mut self, bucket: &str, file: &File) {
        let Some(folders) = self.folders.get_mut(bucket) else {
            return;
        };
        let ends = file.key.match_indices('/').map(|(slash, _)| slash + 1);
        for (folder, path) in std::iter::once(0)
            .chain(ends)
            .map(|end| file.key.split_at(end))
        {
            if let Some(folder) = folders.get_mut(folder) {
                folder.tally.add(file, path);
            }
        }
    }

    /// The table's numbers, once every file has been added.
    pub fn metrics(&self, table_claim: &Statistics) -> Metrics {
        if self.has_unlocated {
            return Metrics::default();
        }
        let total = self
            .each()
            .fold(Tally::default(), |total, folder| total.merge(folder.tally));
        let rows = |folder: &Folder| match folder.tally.rows(&folder.claim) {
            None if folder.tally.bytes == 0 && folder.claim.rows.is_none() => Some(0),
            rows => rows,
        };
        let summed = self
            .sum(rows)
            .filter(|_| self.each().any(|folder| folder.claim.rows.is_some()));
        // A partition that was registered after the table was counted may hold old files.
        let covers_all =
            table_claim.bytes.is_some() || self.newest_created <= table_claim.written_at;
        total.metrics(summed.or_else(|| total.rows(table_claim).filter(|_| covers_all)))
    }

    /// What Glue alone says. With nothing to check it against, a zero may only mean "never counted".
    pub fn claimed_metrics(&self) -> Metrics {
        let sum = |of: fn(&Statistics) -> Option<u64>| {
            let total = self.sum(|folder| of(&folder.claim).filter(|number| *number > 0));
            total.filter(|total| *total > 0 && !self.has_unlocated)
        };
        Metrics {
            row_count: sum(|claim| claim.rows),
            size_bytes: sum(|claim| claim.bytes),
            updated_at: self.newest_created,
            file_count: None,
        }
    }

    fn each(&self) -> impl Iterator<Item = &Folder> {
        let folders = self.folders.values().flat_map(HashMap::values);
        folders.flat_map(|folder| std::iter::repeat_n(folder, folder.partitions as usize))
    }

    fn sum(&self, of: impl Fn(&Folder) -> Option<u64>) -> Option<u64> {
        self.each()
            .try_fold(0u64, |sum, folder| sum.checked_add(of(folder)?))
    }
}

/// Glue's expression for the partitions under `path`, such as `y=2026/m=1/` or `2026/01/`.
pub(super) fn filter_for(path: &str, keys: &[(String, String)]) -> Option<String> {
    let condition = |(position, part): (usize, &str)| {
        let ((key, kind), value) = match part.split_once('=') {
            Some((name, value)) => (
                keys.iter()
                    .find(|(key, _)| key.eq_ignore_ascii_case(name))?,
                value,
            ),
            None => (keys.get(position)?, part),
        };
        let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && key != "key";
        let key = if is_plain {
            key.clone()
        } else {
            athena_agent_sql::quote_hive_identifier(key)
        };
        let value = percent_decode_str(value).decode_utf8().ok()?;
        Some(match value.parse::<i64>() {
            Ok(number) if kind.contains("int") => format!("{key} = {number}"),
            _ => format!("{key} = {}", athena_agent_sql::quote_literal(&value)),
        })
    };
    let conditions: Option<Vec<_>> = path
        .split_terminator('/')
        .enumerate()
        .map(condition)
        .collect();
    Some(conditions?.join(" AND "))
}
