//! What Glue says of a Hive table's files.

use std::collections::{BTreeMap, HashMap};

use athena_agent_model::Time;
use aws_sdk_glue::types::Column;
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
    /// Its files are manifests, or hold dead rows too: they tell its freshness, and nothing else.
    pub is_indirect: bool,
}

/// What a writer last claimed about a table or partition.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
    /// The claim is no newer than this.
    pub written_at: Option<Time>,
}

impl Statistics {
    pub fn read(parameters: Option<&HashMap<String, String>>, written_at: Option<Time>) -> Self {
        let text = |key: &str| Some(parameters?.get(key)?.trim());
        // -1, for unknown, is no `u64`.
        let number = |key: &str| text(key)?.parse::<u64>().ok();
        // Hive keeps the size current where it knows that the count is not.
        let is_accurate = text("COLUMN_STATS_ACCURATE").is_none_or(|flag| {
            flag.eq_ignore_ascii_case("true")
                || flag.replace(' ', "").contains(r#""BASIC_STATS":"true""#)
        });
        // Any edit moves Glue's own time, so Hive's is the better where it is earlier.
        let last_ddl =
            text("transient_lastDdlTime").and_then(|at| Time::from_timestamp(at.parse().ok()?, 0));
        let hive = Self {
            rows: number("numRows").filter(|_| is_accurate),
            bytes: number("totalSize"),
            files: number("numFiles"),
            written_at: written_at.into_iter().chain(last_ddl).min(),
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

impl Entry {
    pub(super) fn hive_table(&self, address: Address, location: Option<S3Url>) -> HiveTable {
        let key = |key: &Column| {
            (
                key.name.clone(),
                key.r#type().unwrap_or_default().to_lowercase(),
            )
        };
        let projection = (self.parameters())
            .filter(|(name, _)| {
                name.starts_with("projection.") || *name == "storage.location.template"
            })
            .map(|(name, value)| (name.to_lowercase(), value.clone()));
        let written_at = self
            .glue
            .update_time
            .or(self.glue.create_time)
            .and_then(aws::time);
        HiveTable {
            address,
            location,
            keys: self.glue.partition_keys().iter().map(key).collect(),
            statistics: Statistics::read(self.glue.parameters(), written_at),
            projection: self
                .has_parameter("projection.enabled", "true")
                .then(|| projection.collect()),
            is_indirect: self.format() == Format::Symlink
                || self.has_parameter("transactional", "true"),
        }
    }
}
