//! What Glue says of a Hive table's files.

use std::collections::{BTreeMap, HashMap};

use athena_agent_formats::footer::FileFormat;
use athena_agent_model::Time;
use aws_sdk_glue::types::{Column, Partition, StorageDescriptor};
use aws_smithy_types::DateTime;
use serde::{Deserialize, Serialize};

use super::entry::Format;
use super::{Address, Entry};
use crate::{S3Url, aws};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HiveTable {
    pub address: Address,
    /// A folder. `None` where the data is not in S3.
    pub location: Option<S3Url>,
    /// Each partition key's name and Hive type.
    pub keys: Vec<(String, String)>,
    pub statistics: Statistics,
    /// The parameters of partition projection, where it is on.
    pub projection: Option<BTreeMap<String, String>>,
    /// `None` for a format whose files state no row count.
    pub format: Option<FileFormat>,
    /// Whether Athena reads the archived files that have been restored.
    pub reads_restored_files: bool,
    /// A symlink or ACID table. Its files are manifests, or hold dead rows too, so they tell only its freshness.
    pub is_indirect: bool,
}

/// What a writer last claimed about a table or partition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
    /// The latest time on Glue's entry, if it states a row count. A comment moves it too.
    pub saved_at: Option<Time>,
}

impl Statistics {
    pub fn of_partition(partition: &Partition) -> Self {
        let times = [partition.creation_time, partition.last_analyzed_time];
        Self::read(partition.parameters(), times)
    }

    fn read(parameters: Option<&HashMap<String, String>>, times: [Option<DateTime>; 2]) -> Self {
        let text = |key: &str| Some(parameters?.get(key)?.trim());
        // Writers store -1 for an unknown number, which does not parse.
        let number = |key: &str| text(key)?.parse::<u64>().ok();
        // Hive keeps the size current even where it knows that the count is not.
        let is_accurate = text("COLUMN_STATS_ACCURATE").is_none_or(|flag| {
            flag.eq_ignore_ascii_case("true")
                || flag.replace(' ', "").contains(r#""BASIC_STATS":"true""#)
        });
        let hive = Self {
            rows: number("numRows").filter(|_| is_accurate),
            bytes: number("totalSize"),
            files: number("numFiles"),
            saved_at: None,
        };
        let mut statistics = match number("spark.sql.statistics.numRows") {
            Some(rows) if hive.rows.is_none_or(|rows| rows == 0) => Self {
                rows: Some(rows),
                bytes: number("spark.sql.statistics.totalSize").or(hive.bytes),
                ..hive
            },
            _ => hive,
        };
        if statistics.rows.is_some() {
            // Glue keeps no time of a partition's last update, but Hive and Spark set this.
            let last_ddl = text("transient_lastDdlTime")
                .and_then(|seconds| Time::from_timestamp(seconds.parse().ok()?, 0));
            let times = times.into_iter().flatten().filter_map(aws::time);
            statistics.saved_at = times.chain(last_ddl).max();
        }
        statistics
    }
}

/// The class that reads a table's or partition's files: its SerDe, or else its input format.
pub(crate) fn reader_class(descriptor: &StorageDescriptor) -> Option<&str> {
    let serde = (descriptor.serde_info()).and_then(|serde| serde.serialization_library());
    (serde.into_iter().chain(descriptor.input_format())).find(|class| !class.is_empty())
}

/// The format that a class reads, if its files state their row count.
pub(crate) fn format_read_by(class: &str) -> Option<FileFormat> {
    let name = class.rsplit('.').next()?;
    if name.contains("Parquet") {
        Some(FileFormat::Parquet)
    } else {
        name.starts_with("Orc").then_some(FileFormat::Orc)
    }
}

impl Entry {
    pub(super) fn hive_table(&self, address: Address, location: Option<S3Url>) -> HiveTable {
        let key = |key: &Column| {
            (
                key.name.to_lowercase(),
                key.r#type().unwrap_or_default().to_lowercase(),
            )
        };
        let projection = (self.parameters())
            .filter(|(name, _)| {
                name.starts_with("projection.") || *name == "storage.location.template"
            })
            .map(|(name, value)| (name.to_lowercase(), value.clone()));
        HiveTable {
            address,
            location,
            keys: self.glue.partition_keys().iter().map(key).collect(),
            statistics: Statistics::read(
                self.glue.parameters(),
                [self.glue.create_time, self.glue.update_time],
            ),
            projection: self
                .has_parameter("projection.enabled", "true")
                .then(|| projection.collect()),
            format: (self.descriptor().and_then(reader_class)).and_then(format_read_by),
            reads_restored_files: self.has_parameter("read_restored_glacier_objects", "true"),
            is_indirect: self.format() == Format::Symlink
                || self.has_parameter("transactional", "true"),
        }
    }
}
