//! Writes the Iceberg tables that PyIceberg cannot.

use apache_avro::types::Value as Avro;
use apache_avro::{Codec, Schema, Writer};
use athena_agent_formats::Error;
use serde_json::{Value, json};

use crate::lake::Lake;

pub const METADATA: &str = "s3://lake/t/metadata/1.metadata.json";

/// Snapshot `id` follows `id - 1`, and has `id` for its time and sequence number.
pub fn snapshot(id: i64, summary: Value) -> Value {
    json!({
        "snapshot-id": id, "parent-snapshot-id": id - 1, "sequence-number": id, "timestamp-ms": id,
        "summary": summary, "manifest-list": "s3://lake/t/list.avro",
    })
}

/// A table whose last snapshot is the current one, with `changes` to its members.
pub fn table(snapshots: &[Value], changes: Value) -> Lake {
    let mut metadata = json!({
        "format-version": 2,
        "snapshots": snapshots,
        "current-snapshot-id": snapshots.last().map_or(&json!(-1), |last| &last["snapshot-id"]),
        "schemas": [{"schema-id": 0, "fields": [{"id": 1, "name": "a", "type": "int"}]}],
        "current-schema-id": 0,
    });
    for (key, value) in changes.as_object().unwrap() {
        metadata[key] = value.clone();
    }
    let mut lake = Lake::default();
    lake.put(METADATA, metadata.to_string());
    lake
}

fn record(name: &str, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().iter();
    let fields: Value = fields
        .map(|(name, kind)| json!({"name": name, "type": kind}))
        .collect();
    json!({"type": "record", "name": name, "fields": fields})
}

fn avro(schema: &Value, codec: Codec, records: impl IntoIterator<Item = Value>) -> Vec<u8> {
    fn convert(json: &Value) -> Avro {
        match json {
            Value::Object(fields) => Avro::Record(
                fields
                    .iter()
                    .map(|(k, v)| (k.clone(), convert(v)))
                    .collect(),
            ),
            Value::Array(items) => Avro::Array(items.iter().map(convert).collect()),
            Value::String(text) => Avro::String(text.clone()),
            other => other.as_i64().map_or(Avro::Null, Avro::Long),
        }
    }
    // Avro's settings are process-wide and fixed by their first use, which must be the reader's.
    let without_list = table(&[snapshot(1, json!({}))], json!({}));
    assert!(matches!(
        without_list.read(METADATA),
        Err(Error::Storage(_))
    ));
    let schema = Schema::parse(schema.clone()).unwrap();
    let mut writer = Writer::with_codec(&schema, Vec::new(), codec).unwrap();
    for record in records {
        writer
            .append_value(convert(&record).resolve(&schema).unwrap())
            .unwrap();
    }
    writer.into_inner().unwrap()
}

pub fn manifest(entries: &[&Entry], codec: Codec) -> Vec<u8> {
    let pair = |name| record(name, json!({"key": "int", "value": "bytes"}));
    let file = json!({
        "content": "int", "file_path": "string", "file_format": "string",
        "partition": record("r102", json!({"day": ["null", "int"]})),
        "record_count": "long", "file_size_in_bytes": "long",
        "lower_bounds": {"type": "array", "items": pair("lower")},
        "upper_bounds": {"type": "array", "items": pair("upper")},
        "referenced_data_file": ["null", "string"],
    });
    let entry = json!({"status": "int", "sequence_number": ["null", "long"], "data_file": record("r2", file)});
    avro(
        &record("entry", entry),
        codec,
        entries.iter().map(|entry| entry.0.clone()),
    )
}

/// An entry of a manifest. It is in partition 1 and has 10 bytes.
#[derive(Debug)]
pub struct Entry(Value);

impl Entry {
    pub fn new(content: u8, sequence: i64, rows: u64) -> Self {
        // The manifests' own sequence number is 5, and such entries inherit it.
        Self(
            json!({"status": 1, "sequence_number": (sequence != 5).then_some(sequence), "data_file": {
                "content": content, "file_path": "deletes", "file_format": "PARQUET",
                "partition": {"day": 1}, "record_count": rows, "file_size_in_bytes": 10,
                "lower_bounds": [], "upper_bounds": [], "referenced_data_file": null,
            }}),
        )
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0["data_file"][key] = value.into();
        self
    }

    pub fn on_day(self, day: Option<i32>) -> Self {
        self.with("partition", json!({"day": day}))
    }

    fn bounded(mut self, column: i32, lower: Value, upper: Value) -> Self {
        for (side, value) in [("lower_bounds", lower), ("upper_bounds", upper)] {
            let bounds = self.0["data_file"][side].as_array_mut().unwrap();
            bounds.push(json!({"key": column, "value": value}));
        }
        self
    }

    pub fn between(self, first: u64, last: u64) -> Self {
        self.bounded(
            2147483545,
            json!(first.to_le_bytes()),
            json!(last.to_le_bytes()),
        )
    }

    pub fn removed(mut self) -> Self {
        self.0["status"] = json!(2);
        self
    }
}

/// A data file of 100 rows.
pub fn data(path: &str, sequence: i64) -> Entry {
    Entry::new(0, sequence, 100).with("file_path", path)
}

pub fn spanning(lower: &str, upper: &str, sequence: i64, rows: u64) -> Entry {
    Entry::new(1, sequence, rows).bounded(2147483546, json!(lower), json!(upper))
}

pub fn positions(path: &str, sequence: i64, rows: u64) -> Entry {
    spanning(path, path, sequence, rows)
}

pub fn vector(path: &str, sequence: i64, rows: u64) -> Entry {
    let entry = Entry::new(1, sequence, rows).with("file_format", "PUFFIN");
    entry.with("referenced_data_file", path)
}

pub fn equality(sequence: i64) -> Entry {
    Entry::new(2, sequence, 1)
}

/// A table with one manifest of data files and one of delete files.
pub fn lake_with(snapshots: &[Value], entries: &[Entry]) -> Lake {
    let mut lake = table(snapshots, json!({"format-version": 3}));
    let listed = [0, 1].map(|content| {
        let is_held = |entry: &&Entry| (entry.0["data_file"]["content"] == 0) == (content == 0);
        let held: Vec<_> = entries.iter().filter(is_held).collect();
        let url = format!("s3://lake/t/{content}.avro");
        lake.put(&url, manifest(&held, Codec::Null));
        let live = held.iter().filter(|entry| entry.0["status"] == 1);
        let rows = live.clone().map(|entry| entry.0["data_file"]["record_count"].as_u64().unwrap());
        json!({
            "manifest_path": url, "content": content, "sequence_number": 5, "existing_files_count": 0,
            "added_files_count": live.count(), "added_rows_count": rows.sum::<u64>(), "existing_rows_count": 0,
        })
    });
    let fields = json!({
        "manifest_path": "string", "content": "int", "sequence_number": "long",
        "existing_files_count": "int", "added_files_count": "int",
        "existing_rows_count": "long", "added_rows_count": "long",
    });
    lake.put(
        "s3://lake/t/list.avro",
        avro(&record("manifest", fields), Codec::Null, listed),
    );
    lake
}
