//! A snapshot, and what its summary says that the commit did.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A snapshot as the metadata file spells it.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct SnapshotJson {
    pub snapshot_id: i64,
    parent_snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    pub timestamp_ms: i64,
    pub schema_id: Option<i64>,
    summary: Option<SummaryJson>,
    manifest_list: Option<String>,
    manifests: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SummaryJson {
    operation: Option<String>,
    #[serde(rename = "trino_query_id")]
    trino_query_id: Option<IgnoredAny>,
    #[serde(rename = "spark.app.id")]
    spark_app_id: Option<IgnoredAny>,
    added_data_files: Count,
    deleted_data_files: Count,
    added_delete_files: Count,
    removed_delete_files: Count,
    added_records: Count,
    deleted_records: Count,
    added_position_deletes: Count,
    added_equality_deletes: Count,
    total_records: Count,
    total_files_size: Count,
    total_data_files: Count,
    total_delete_files: Count,
}

/// A number in a summary. One that is negative or not a number is unknown.
#[derive(Default, Clone, Copy)]
struct Count(Option<u64>);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse().ok(),
            other => other.as_u64(),
        }))
    }
}

/// Where a snapshot's manifests are named.
pub enum ManifestSource {
    /// In the manifest list at this URL.
    List(String),
    /// In the metadata file, as version 1 allows.
    Inline(Vec<String>),
}

/// What is kept of each snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its id.
    pub id: i64,
    /// The id of the snapshot that it was made from.
    pub parent_id: Option<i64>,
    /// Its sequence number, or 0 if it has none.
    pub sequence_number: i64,
    /// When it was committed.
    pub timestamp_ms: i64,
    /// What its writer claims.
    pub summary: Summary,
}

/// What a writer claims of its commit. The default claims nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub(super) effect: Effect,
    /// Whether the commit is known to have deleted no row that an earlier commit deleted.
    pub(super) has_checked_deletes: bool,
    pub(super) total_records: Option<u64>,
    pub(super) total_size: Option<u64>,
    pub(super) total_data_files: Option<u64>,
    pub(super) claims_delete_files: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    /// It has no summary.
    #[default]
    Unknown,
    /// It rewrote files and changed no data.
    Compaction,
    /// It counts no added or removed file: either it is empty, or its writer keeps only totals.
    Uncounted,
    /// It changed data, and removed no data file.
    KeptFiles,
    /// It changed data, and may have removed data files.
    RemovedFiles,
}

impl Summary {
    /// A summary of which only this is known. `counts_files` is whether it counts any added or
    /// removed file.
    pub fn new(operation: Option<&str>, counts_files: bool, total_records: Option<u64>) -> Self {
        let effect = match operation {
            None => Effect::Unknown,
            Some("replace") => Effect::Compaction,
            Some(_) if counts_files => Effect::RemovedFiles,
            Some(_) => Effect::Uncounted,
        };
        Self {
            effect,
            total_records,
            ..Self::default()
        }
    }

    /// Whether the totals differ from those of `parent`, if both have them.
    pub(super) fn differs_from(&self, parent: &Self) -> Option<bool> {
        let sizes = self.total_size.zip(parent.total_size);
        Some(self.total_records? != parent.total_records? || sizes.is_some_and(|(a, b)| a != b))
    }
}

impl SnapshotJson {
    pub fn split(self) -> (Snapshot, Option<ManifestSource>) {
        let snapshot = Snapshot {
            id: self.snapshot_id,
            parent_id: self.parent_snapshot_id,
            sequence_number: self.sequence_number.unwrap_or(0),
            timestamp_ms: self.timestamp_ms,
            summary: self.summary.unwrap_or_default().interpret(),
        };
        let list = self.manifest_list.map(ManifestSource::List);
        (
            snapshot,
            list.or(self.manifests.map(ManifestSource::Inline)),
        )
    }
}

impl SummaryJson {
    fn interpret(&self) -> Summary {
        Summary {
            effect: self.effect(),
            has_checked_deletes: self.writer_refuses_conflicts() || self.adds_no_deletes(),
            total_records: self.total_records.0,
            total_size: self.total_files_size.0,
            total_data_files: self.total_data_files.0,
            claims_delete_files: any_positive(&[self.total_delete_files]),
        }
    }

    fn effect(&self) -> Effect {
        let removes_data = any_positive(&[self.deleted_data_files, self.deleted_records]);
        let changes_data = any_positive(&[
            self.added_data_files,
            self.added_records,
            self.added_delete_files,
            self.added_position_deletes,
            self.added_equality_deletes,
            self.removed_delete_files,
        ]);
        match self.operation.as_deref() {
            None => Effect::Unknown,
            Some("replace") => Effect::Compaction,
            Some(_) if removes_data => Effect::RemovedFiles,
            Some(_) if changes_data => Effect::KeptFiles,
            Some(_) => Effect::Uncounted,
        }
    }

    /// Trino, and so Athena, refuses a commit whose deletes conflict with one made meanwhile. Spark
    /// does so for `MERGE` and `UPDATE`. Its `DELETE` does not, and adds no data file.
    fn writer_refuses_conflicts(&self) -> bool {
        let is_spark_update = self.spark_app_id.is_some()
            && self.operation.as_deref() == Some("overwrite")
            && any_positive(&[self.added_data_files]);
        self.trino_query_id.is_some() || is_spark_update
    }

    /// A summary that counts no file at all may only be leaving its delete files out.
    fn adds_no_deletes(&self) -> bool {
        let counts_data_files = any_positive(&[self.added_data_files, self.deleted_data_files]);
        let counts_deletes = any_positive(&[self.added_delete_files, self.added_position_deletes]);
        (counts_data_files || self.operation.as_deref() == Some("append")) && !counts_deletes
    }
}

fn any_positive(counts: &[Count]) -> bool {
    counts.iter().any(|count| count.0 > Some(0))
}
