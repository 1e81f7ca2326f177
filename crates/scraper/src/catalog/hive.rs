//! What Glue says of a Hive table's files.

use std::collections::{BTreeMap, HashMap};

use athena_agent_formats::footer::FileFormat;
use aws_sdk_glue::types::{Column, StorageDescriptor};
use serde::{Deserialize, Serialize};

use super::entry::Format;
use super::{Address, Entry};
use crate::S3Url;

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
#[derive(Debug, Clone, Copy, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
}

impl Statistics {
    pub fn read(parameters: Option<&HashMap<String, String>>) -> Self {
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
        };
        match number("spark.sql.statistics.numRows") {
            Some(rows) if hive.rows.is_none_or(|rows| rows == 0) => Self {
                rows: Some(rows),
                bytes: number("spark.sql.statistics.totalSize").or(hive.bytes),
                ..hive
            },
            _ => hive,
        }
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
            statistics: Statistics::read(self.glue.parameters()),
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
