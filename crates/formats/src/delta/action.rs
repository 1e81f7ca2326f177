//! The actions of commits and checkpoints, as far as they are needed.

use std::io::{BufRead, Read};

use athena_agent_model::Time;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::files::FileRecord;
use super::parquet_rows::for_each_row;
use crate::error::{Error, Fault};
use crate::json::BUFFER_EXPANSION;
use crate::storage::{Stream, fingerprint, read_version};
use crate::{Allowance, Storage, StoredFile, limits};

/// A long line is read in pieces, so that its memory is claimed as it grows.
const LINE_PIECE_BYTES: u64 = 64 << 10;

/// A Parquet file with none of these columns is not a checkpoint. One part may have just `txn`.
const ACTION_NAMES: [&str; 8] = [
    "add",
    "remove",
    "metaData",
    "protocol",
    "txn",
    "domainMetadata",
    "sidecar",
    "checkpointMetadata",
];

/// The columns of a Parquet checkpoint that hold the fields below.
const CHECKPOINT_COLUMNS: [&str; 14] = [
    "add.path",
    "add.size",
    "add.stats",
    "add.stats_parsed.numRecords",
    "add.deletionVector",
    "metaData.id",
    "metaData.description",
    "metaData.schemaString",
    "metaData.partitionColumns",
    "metaData.configuration",
    "protocol.minReaderVersion",
    "protocol.readerFeatures",
    "domainMetadata",
    "sidecar.path",
];

/// A line of a commit or a row of a checkpoint. At most one field is set.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    pub add: Option<FileAction>,
    pub remove: Option<FileAction>,
    pub meta_data: Option<Metadata>,
    pub protocol: Option<Protocol>,
    pub domain_metadata: Option<DomainMetadata>,
    pub sidecar: Option<Sidecar>,
    /// The protocol lets a writer put any JSON here.
    commit_info: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileAction {
    path: String,
    size: Option<i64>,
    data_change: Option<bool>,
    stats: Option<String>,
    #[serde(rename = "stats_parsed")]
    stats_parsed: Option<Stats>,
    deletion_vector: Option<DeletionVector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    num_records: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeletionVector {
    storage_type: Option<String>,
    path_or_inline_dv: Option<String>,
    offset: Option<i64>,
    cardinality: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: Option<String>,
    pub description: Option<String>,
    pub schema_string: Option<String>,
    pub partition_columns: Option<Vec<String>>,
    pub configuration: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: u32,
    pub reader_features: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct DomainMetadata {
    pub domain: String,
    pub configuration: Option<String>,
    pub removed: Option<bool>,
}

#[derive(Deserialize)]
pub struct Sidecar {
    path: String,
}

/// Passes each action in a JSON or Parquet file of the log to `visit`.
pub fn for_each_action(
    storage: &dyn Storage,
    url: &str,
    file: &StoredFile,
    mut visit: impl FnMut(Action) -> Result<(), Fault>,
) -> Result<(), Error> {
    let is_json = url.ends_with(".json");
    let limit = if is_json {
        limits::FILE
    } else {
        limits::CHECKPOINT
    };
    let within = limit.check(file.size.try_into().unwrap_or(usize::MAX));
    within.map_err(|fault| fault.at(url))?;
    if is_json {
        // A table that is made anew in the same folder has commits of the same names.
        return read_version(storage, url, file.etag.as_deref(), |stream| {
            for_each_line(stream, storage.allowance(), visit)
        });
    }
    for_each_row(
        storage,
        url,
        file,
        &ACTION_NAMES,
        &CHECKPOINT_COLUMNS,
        |mut row| {
            if let Value::Object(actions) = &mut row {
                actions.retain(|_, action| !is_blank(action));
            }
            visit(serde_json::from_value(row)?)
        },
    )
}

fn for_each_line(
    stream: &mut Stream<'_>,
    allowance: &Allowance,
    mut visit: impl FnMut(Action) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut memory = allowance.empty_claim();
    let mut line = Vec::new();
    loop {
        let piece = stream.take(LINE_PIECE_BYTES).read_until(b'\n', &mut line);
        let is_at_end = piece.map_err(|_| Fault::Malformed("it breaks off"))? == 0;
        limits::JSON_VALUE.check(line.len())?;
        memory.resize(line.capacity() + line.len() * BUFFER_EXPANSION)?;
        if is_at_end || line.ends_with(b"\n") {
            if !line.trim_ascii().is_empty() {
                visit(serde_json::from_slice(&line)?)?;
            }
            line.clear();
        }
        if is_at_end {
            return Ok(());
        }
    }
}

/// Some checkpoints fill a row's unused actions with empty fields, where others have a null.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
    }
}

impl Action {
    pub fn commit_time(&self) -> Option<Time> {
        let info = self.commit_info.as_ref()?;
        let millis = info["inCommitTimestamp"]
            .as_i64()
            .or(info["timestamp"].as_i64());
        Time::from_timestamp_millis(millis?)
    }

    pub fn changes_data(&self) -> bool {
        let mut files = self.add.iter().chain(&self.remove);
        files.any(|file| file.data_change != Some(false))
    }
}

impl FileAction {
    pub fn as_removed(&self, table_location: &str) -> FileRecord {
        FileRecord {
            is_removed: true,
            ..self.identify(table_location)
        }
    }

    pub fn as_added(&self, table_location: &str) -> FileRecord {
        let written = self.num_records();
        let deleted = self.vector().map_or(Some(0), |vector| vector.cardinality);
        let deleted = deleted.filter(|rows| *rows >= 0 && written.is_none_or(|all| *rows <= all));
        FileRecord {
            size: self.size.unwrap_or(-1),
            rows: written.unwrap_or(0) - deleted.unwrap_or(0),
            has_num_records: written.is_some(),
            is_sound: deleted.is_some(),
            ..self.identify(table_location)
        }
    }

    pub fn url(&self, table_location: &str) -> String {
        let path = percent_decode_str(&self.path).decode_utf8_lossy();
        match without_scheme(&self.path) {
            Some(_) => path.into_owned(),
            None => format!("{table_location}/{path}"),
        }
    }

    /// A record with only the hashes set.
    fn identify(&self, table_location: &str) -> FileRecord {
        let path = percent_decode_str(&self.path).decode_utf8_lossy();
        let relative = without_scheme(&path)
            .zip(without_scheme(table_location))
            .and_then(|(path, root)| path.strip_prefix(root)?.strip_prefix('/'));
        let path = relative.unwrap_or(&path);
        let folder = path.rsplit_once('/').map(|(folder, _)| folder);
        let vector = self.vector().map(|vector| {
            let place = vector.path_or_inline_dv.as_deref().unwrap_or_default();
            format!("{place}@{}", vector.offset.unwrap_or(0))
        });
        FileRecord {
            path: short_hash(path),
            vector: vector.as_deref().map_or(0, nonzero_hash),
            partition: folder
                .filter(|folder| folder.contains('='))
                .map_or(0, nonzero_hash),
            ..FileRecord::default()
        }
    }

    fn num_records(&self) -> Option<i64> {
        let from_text = || {
            serde_json::from_str::<Stats>(self.stats.as_ref()?)
                .ok()?
                .num_records
        };
        let parsed = self
            .stats_parsed
            .as_ref()
            .and_then(|stats| stats.num_records);
        parsed.or_else(from_text).filter(|rows| *rows >= 0)
    }

    /// Some checkpoints hold a blank vector in place of none.
    fn vector(&self) -> Option<&DeletionVector> {
        let vector = self.deletion_vector.as_ref()?;
        (!vector.storage_type.as_ref()?.is_empty()).then_some(vector)
    }
}

impl Sidecar {
    /// The path may be a whole URL, but a sidecar always lies in the log's `_sidecars` folder.
    pub fn file_name(&self) -> String {
        let path = percent_decode_str(&self.path).decode_utf8_lossy();
        path.rsplit('/').next().unwrap_or_default().to_owned()
    }
}

fn without_scheme(url: &str) -> Option<&str> {
    Some(url.split_once("://")?.1)
}

/// Folds a fingerprint into fewer bytes, so that all of its bits count.
fn short_hash<const N: usize>(text: &str) -> [u8; N] {
    let mut folded = [0; N];
    for (index, byte) in fingerprint(text.as_bytes())
        .to_le_bytes()
        .into_iter()
        .enumerate()
    {
        folded[index % N] ^= byte;
    }
    folded
}

fn nonzero_hash(text: &str) -> u32 {
    u32::from_le_bytes(short_hash(text)).max(1)
}
