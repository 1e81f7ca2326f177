//! Writes the Delta logs that delta-rs cannot.

use std::sync::Arc;

use athena_agent_formats::delta::Table;
use parquet::column::writer::ColumnWriter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::lake::Lake;

pub const TABLE: &str = "s3://lake/t";

const CHECKPOINT_SCHEMA: &str = "message checkpoint {
    optional group add {
        optional binary tags (STRING);
        optional binary path (STRING); optional int64 size; optional binary stats (STRING);
        optional group stats_parsed { optional int64 numRecords; }
        optional group deletionVector {
            optional binary storageType (STRING); optional binary pathOrInlineDv (STRING);
            optional int64 cardinality;
        }
    }
    optional group remove { optional binary path (STRING); }
    optional group metaData { optional binary id (STRING); optional binary schemaString (STRING); }
    optional group protocol { optional int64 minReaderVersion; }
    optional group sidecar { optional binary path (STRING); }
}";

pub fn protocol(features: &[&str]) -> Value {
    json!({"protocol": {"minReaderVersion": 3, "readerFeatures": features}})
}

pub fn metadata(fields: Value) -> Value {
    let schema = json!({"type": "struct", "fields": fields});
    json!({"metaData": {"id": "first", "schemaString": schema.to_string()}})
}

/// The actions that define a table, then `more`.
pub fn created(more: &[Value]) -> Vec<Value> {
    [
        &[
            protocol(&[]),
            metadata(json!([{"name": "a", "type": "long"}])),
        ],
        more,
    ]
    .concat()
}

/// Adds a file of 10 bytes.
pub fn add(path: &str, rows: u64) -> Value {
    let stats = json!({"numRecords": rows}).to_string();
    json!({"add": {"path": path, "size": 10, "dataChange": true, "stats": stats}})
}

pub fn remove(path: &str) -> Value {
    json!({"remove": {"path": path, "dataChange": true}})
}

pub fn with(mut action: Value, key: &str, value: impl Into<Value>) -> Value {
    action.as_object_mut().unwrap().values_mut().next().unwrap()[key] = value.into();
    action
}

pub fn with_vector(action: Value, rows: u64) -> Value {
    let vector =
        json!({"storageType": "u", "pathOrInlineDv": rows.to_string(), "cardinality": rows});
    with(action, "deletionVector", vector)
}

pub fn log_url(version: u64, ending: &str) -> String {
    format!("{TABLE}/_delta_log/{version:020}.{ending}")
}

pub fn lines(actions: &[Value]) -> String {
    actions.iter().map(|action| format!("{action}\n")).collect()
}

pub fn parquet(actions: &[Value]) -> Vec<u8> {
    parquet_with(actions, WriterProperties::default())
}

pub fn parquet_with(actions: &[Value], properties: WriterProperties) -> Vec<u8> {
    parquet_of(CHECKPOINT_SCHEMA, actions, properties)
}

pub fn parquet_of(schema: &str, actions: &[Value], properties: WriterProperties) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties.into()).unwrap();
    let columns = file.schema_descr().columns().to_vec();
    let mut group = file.next_row_group().unwrap();
    for column in columns {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        for action in actions {
            let path = column.path().parts();
            let steps = path.iter().scan(action, |at, name| {
                *at = at.get(name)?;
                Some(*at)
            });
            levels.push(steps.clone().count() as i16);
            values.extend(steps.skip(path.len() - 1));
        }
        let mut writer = group.next_column().unwrap().unwrap();
        let written = match writer.untyped() {
            ColumnWriter::Int64ColumnWriter(writer) => {
                let values: Vec<_> = values.iter().filter_map(|value| value.as_i64()).collect();
                writer.write_batch(&values, Some(&levels), None)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let values: Vec<_> = values
                    .iter()
                    .map(|text| text.as_str().unwrap().into())
                    .collect();
                writer.write_batch(&values, Some(&levels), None)
            }
            _ => unreachable!(),
        };
        written.and_then(|_| writer.close()).unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// A table whose commit 0 adds the file `a` of 5 rows.
pub fn started() -> Lake {
    let mut lake = Lake::default();
    lake.commit(0, &created(&[add("a", 5)]));
    lake
}

/// Reads the table, and starts the lake's counts of calls afresh.
pub fn read(lake: &Lake, previous: Option<Table>) -> Table {
    lake.calls();
    lake.stats.take();
    lake.read_delta(TABLE, previous.as_ref()).unwrap()
}

impl Lake {
    /// Commits `actions`, with the version for their time.
    pub fn commit(&mut self, version: u64, actions: &[Value]) {
        let info = json!({"commitInfo": {"timestamp": version}});
        self.put(
            &log_url(version, "json"),
            lines(&[actions, &[info]].concat()),
        );
    }

    pub fn checkpoint(&mut self, version: u64, actions: &[Value]) {
        self.put(
            &log_url(version, "checkpoint.parquet"),
            parquet(&created(actions)),
        );
        let hint = json!({"version": version}).to_string();
        self.put(&format!("{TABLE}/_delta_log/_last_checkpoint"), hint);
    }

    /// Deletes the commits and checkpoints before `version`.
    pub fn clean(&mut self, version: u64) {
        self.objects.retain(|url, _| *url >= log_url(version, ""));
    }
}
