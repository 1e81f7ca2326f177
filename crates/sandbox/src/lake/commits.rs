//! Appends to Iceberg and Delta tables, written as their engines would record them.

use std::io::Read;

use chrono::{DateTime, Utc};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Lake, epoch, hive_table, items, merge, text};

const COLUMNS: [(&str, &str); 2] = [("id", "bigint"), ("note", "string")];

impl Lake {
    /// Appends one file of `rows` and `bytes` to an Iceberg table. A table that does not exist is
    /// made, at `s3://lake/DATABASE/NAME`, with the columns `id` and `note`.
    ///
    /// The snapshot has a summary and a manifest list that agree, but no manifests, so the table must
    /// have no delete files.
    pub fn append_iceberg(
        &mut self,
        database: &str,
        name: &str,
        rows: u64,
        bytes: u64,
        at: DateTime<Utc>,
    ) {
        let location = format!("s3://lake/{database}/{name}");
        let existing = self.table(database, name);
        let mut table = existing.unwrap_or_else(|| hive_table(name, &location, &COLUMNS));
        let previous = table["Parameters"]["metadata_location"].clone();
        let metadata = self.iceberg_metadata(text(&previous));
        let mut metadata = metadata.unwrap_or_else(|| empty_iceberg(&location));
        let location = text(&metadata["location"]).to_owned();

        let mut snapshots = items(&metadata["snapshots"]).to_vec();
        let is_current =
            |snapshot: &&Value| snapshot["snapshot-id"] == metadata["current-snapshot-id"];
        let parent = snapshots.iter().find(is_current).unwrap_or(&Value::Null);
        let before = |key: &str| text(&parent["summary"][key]).parse::<u64>().unwrap_or(0);
        let total = |key: &str, added: u64| before(key).saturating_add(added).to_string();
        let sequence = metadata["last-sequence-number"].as_u64().unwrap_or(0) + 1;
        let id = fastrand::i64(1..);
        let millis = at.timestamp_millis();
        let list_url = format!("{location}/metadata/snap-{id}.avro");
        let counts = [1, before("total-data-files"), rows, before("total-records")];
        let list = manifest_list(&format!("{location}/metadata/{id}-m0.avro"), counts);
        self.put_object(&list_url, list.into(), at);
        let mut snapshot = json!({
            "sequence-number": sequence,
            "snapshot-id": id,
            "timestamp-ms": millis,
            "manifest-list": list_url,
            "schema-id": metadata["current-schema-id"],
            "summary": {
                "operation": "append",
                "added-data-files": "1",
                "added-records": rows.to_string(),
                "added-files-size": bytes.to_string(),
                "total-data-files": total("total-data-files", 1),
                "total-records": total("total-records", rows),
                "total-files-size": total("total-files-size", bytes),
                "total-delete-files": "0",
                "total-position-deletes": "0",
                "total-equality-deletes": "0",
            },
        });
        merge(
            &mut snapshot,
            json!({"parent-snapshot-id": parent["snapshot-id"]}),
        );
        snapshots.push(snapshot);
        let mut log = items(&metadata["snapshot-log"]).to_vec();
        log.push(json!({"snapshot-id": id, "timestamp-ms": millis}));
        let commit = json!({
            "last-sequence-number": sequence,
            "last-updated-ms": millis,
            "current-snapshot-id": id,
            "refs": {"main": {"snapshot-id": id, "type": "branch"}},
            "snapshots": snapshots,
            "snapshot-log": log,
        });
        merge(&mut metadata, commit);

        let file = Uuid::new_v4();
        let url = format!("{location}/metadata/{sequence:05}-{file}.metadata.json");
        self.put_object(&url, metadata.to_string().into(), at);
        self.put_data_file(&format!("{location}/data/{file}.parquet"), bytes, at);
        let parameters = json!({
            "table_type": "ICEBERG",
            "metadata_location": url,
            "previous_metadata_location": previous,
            "classification": null,
        });
        merge(
            &mut table,
            json!({"UpdateTime": epoch(at), "Parameters": parameters}),
        );
        self.put_table(database, table);
    }

    fn iceberg_metadata(&self, url: &str) -> Option<Value> {
        let mut body = self.object(url)?.to_vec();
        if url.contains(".gz") {
            let packed = std::mem::take(&mut body);
            GzDecoder::new(&*packed).read_to_end(&mut body).ok()?;
        }
        serde_json::from_slice(&body).ok()
    }

    /// Appends one file of `rows` and `bytes` to an unpartitioned Delta table, leaving Glue alone. A
    /// table that does not exist is made as by [`Self::append_iceberg`].
    pub fn append_delta(
        &mut self,
        database: &str,
        name: &str,
        rows: u64,
        bytes: u64,
        at: DateTime<Utc>,
    ) {
        let table = self.table(database, name).unwrap_or_else(|| {
            let mut table = hive_table(name, &format!("s3://lake/{database}/{name}"), &COLUMNS);
            table["Parameters"] =
                json!({"table_type": "DELTA", "spark.sql.sources.provider": "delta"});
            self.put_table(database, table.clone());
            table
        });
        let location = text(&table["StorageDescriptor"]["Location"]).trim_end_matches('/');
        let log = format!("{location}/_delta_log/");
        let commits = self.object_urls(&log);
        let version_of = |url: &String| url.strip_prefix(&log)?.strip_suffix(".json")?.parse().ok();
        let last: Option<u64> = commits.iter().filter_map(version_of).max();
        let version = last.map_or(0, |last| last + 1);

        let file = format!("part-{}.parquet", Uuid::new_v4());
        let millis = at.timestamp_millis();
        let mut actions = vec![json!({"commitInfo": {"timestamp": millis, "operation": "WRITE"}})];
        if version == 0 {
            let field =
                |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
            let schema =
                json!({"type": "struct", "fields": [field("id", "long"), field("note", "string")]});
            actions.push(json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}));
            actions.push(json!({"metaData": {
                "id": Uuid::new_v4().to_string(),
                "format": {"provider": "parquet", "options": {}},
                "schemaString": schema.to_string(),
                "partitionColumns": [],
                "configuration": {},
                "createdTime": millis,
            }}));
        }
        actions.push(json!({"add": {
            "path": file,
            "partitionValues": {},
            "size": bytes,
            "modificationTime": millis,
            "dataChange": true,
            "stats": json!({"numRecords": rows}).to_string(),
        }}));
        let lines: String = actions.iter().map(|action| format!("{action}\n")).collect();
        self.put_data_file(&format!("{location}/{file}"), bytes, at);
        self.put_object(&format!("{log}{version:020}.json"), lines.into(), at);
    }
}

fn empty_iceberg(location: &str) -> Value {
    let field = |id, name, kind| json!({"id": id, "name": name, "type": kind, "required": false});
    let fields = [field(1, "id", "long"), field(2, "note", "string")];
    json!({
        "format-version": 2,
        "table-uuid": Uuid::new_v4().to_string(),
        "location": location,
        "last-column-id": 2,
        "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {},
    })
}

/// An Avro file that lists one manifest, with its added and existing files, and then rows.
///
/// It is encoded by hand because the Avro library's settings are fixed by its first use in a
/// process, and in the demo that use must be the agent's.
fn manifest_list(manifest_url: &str, counts: [u64; 4]) -> Vec<u8> {
    const MARKER: [u8; 16] = *b"sandbox-manifest";
    let schema = json!({"type": "record", "name": "manifest_file", "fields": [
        {"name": "manifest_path", "type": "string"},
        {"name": "added_files_count", "type": "int"},
        {"name": "existing_files_count", "type": "int"},
        {"name": "added_rows_count", "type": "long"},
        {"name": "existing_rows_count", "type": "long"},
    ]});
    let record = [
        avro_bytes(manifest_url.as_bytes()),
        counts.map(avro_long).concat(),
    ]
    .concat();
    let header = [
        avro_long(1),
        avro_bytes(b"avro.schema"),
        avro_bytes(schema.to_string().as_bytes()),
        avro_long(0),
    ];
    let block = [avro_long(1), avro_bytes(&record)];
    [
        &b"Obj\x01"[..],
        &header.concat(),
        &MARKER,
        &block.concat(),
        &MARKER,
    ]
    .concat()
}

fn avro_long(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number << 1, &mut bytes);
    bytes
}

fn avro_bytes(bytes: &[u8]) -> Vec<u8> {
    [&avro_long(bytes.len() as u64), bytes].concat()
}
