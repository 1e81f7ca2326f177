//! Commits to Iceberg tables, written as their engines would record them.

use std::io::Read;

use chrono::{DateTime, Utc};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use uuid::Uuid;

use super::avro::Datum::{Int, Long, Record, Text};
use super::{Lake, avro, epoch, hive_table, items, merge, text};

pub(super) const COLUMNS: [(&str, &str); 2] = [("id", "bigint"), ("note", "string")];
const DELETE_FILE_BYTES: u64 = 900;

/// A live data file of an Iceberg table.
#[derive(Clone, Copy, Debug)]
pub struct IcebergFile {
    /// The rows that were written to it.
    pub rows: u64,
    /// Its size.
    pub bytes: u64,
    /// How many of its rows a position delete file removes.
    pub deleted_rows: u64,
}

/// A snapshot that is being made.
struct Commit {
    table: Value,
    metadata: Value,
    /// Null for the first.
    parent: Value,
    location: String,
    id: i64,
    sequence: u64,
    at: DateTime<Utc>,
}

impl Commit {
    fn manifest_url(&self, number: u64) -> String {
        format!("{}/metadata/{}-m{number}.avro", self.location, self.id)
    }
}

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
        let commit = self.begin_commit(database, name, at);
        let before = |key: &str| text(&commit.parent["summary"][key]).parse().unwrap_or(0u64);
        let total = |key: &str, added: u64| before(key).saturating_add(added).to_string();
        let manifest = vec![
            ("manifest_path", Text(commit.manifest_url(0))),
            ("added_files_count", Int(1)),
            ("existing_files_count", Int(before("total-data-files"))),
            ("added_rows_count", Long(rows)),
            ("existing_rows_count", Long(before("total-records"))),
        ];
        let summary = json!({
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
        });
        let url = format!("{}/data/{}.parquet", commit.location, Uuid::new_v4());
        self.put_data_file(&url, bytes, at);
        self.finish_commit(database, commit, &[manifest], &summary);
    }

    /// Replaces all files of an Iceberg table with `files`, of which there must be one or more. The
    /// snapshot has manifests. A table that does not exist is made as by [`Self::append_iceberg`].
    ///
    /// `operation` is `overwrite`, or `replace` for a compaction, which changes no data.
    pub fn rewrite_iceberg(
        &mut self,
        database: &str,
        name: &str,
        operation: &str,
        files: &[IcebergFile],
        at: DateTime<Utc>,
    ) {
        let commit = self.begin_commit(database, name, at);
        let mut data = Vec::new();
        let mut deletes = Vec::new();
        for file in files {
            let stem = format!("{}/data/{}", commit.location, Uuid::new_v4());
            let url = format!("{stem}.parquet");
            self.put_data_file(&url, file.bytes, at);
            data.push(manifest_entry(&url, file.rows, file.bytes, None));
            if file.deleted_rows > 0 {
                let own_url = format!("{stem}-deletes.parquet");
                self.put_data_file(&own_url, DELETE_FILE_BYTES, at);
                let rows = file.deleted_rows;
                deletes.push(manifest_entry(&own_url, rows, DELETE_FILE_BYTES, Some(url)));
            }
        }
        let sum = |count: fn(&IcebergFile) -> u64| files.iter().map(count).sum::<u64>();
        let rows = sum(|file| file.rows);
        let deleted_rows = sum(|file| file.deleted_rows);
        let mut manifests = Vec::new();
        for (content, entries, rows) in [(0, &data, rows), (1, &deletes, deleted_rows)] {
            if entries.is_empty() {
                continue;
            }
            let url = commit.manifest_url(content);
            self.put_object(&url, avro::file("manifest_entry", entries).into(), at);
            manifests.push(vec![
                ("manifest_path", Text(url)),
                ("content", Int(content)),
                ("sequence_number", Long(commit.sequence)),
                ("added_files_count", Int(entries.len() as u64)),
                ("existing_files_count", Int(0)),
                ("added_rows_count", Long(rows)),
                ("existing_rows_count", Long(0)),
            ]);
        }
        // As in Iceberg, the totals include deleted rows and the bytes of delete files.
        let bytes = sum(|file| file.bytes) + DELETE_FILE_BYTES * deletes.len() as u64;
        let summary = json!({
            "operation": operation,
            "added-data-files": data.len().to_string(),
            "deleted-data-files": commit.parent["summary"]["total-data-files"].as_str().unwrap_or("0"),
            "total-data-files": data.len().to_string(),
            "total-records": rows.to_string(),
            "total-files-size": bytes.to_string(),
            "total-delete-files": deletes.len().to_string(),
            "total-position-deletes": deleted_rows.to_string(),
            "total-equality-deletes": "0",
        });
        self.finish_commit(database, commit, &manifests, &summary);
    }

    fn begin_commit(&self, database: &str, name: &str, at: DateTime<Utc>) -> Commit {
        let location = format!("s3://lake/{database}/{name}");
        let existing = self.table(database, name);
        let table = existing.unwrap_or_else(|| hive_table(name, &location, &COLUMNS));
        let metadata = self.iceberg_metadata(text(&table["Parameters"]["metadata_location"]));
        let metadata = metadata.unwrap_or_else(|| empty_iceberg(&location));
        let is_current =
            |snapshot: &&Value| snapshot["snapshot-id"] == metadata["current-snapshot-id"];
        let parent = items(&metadata["snapshots"]).iter().find(is_current);
        Commit {
            parent: parent.cloned().unwrap_or_default(),
            location: text(&metadata["location"]).to_owned(),
            id: fastrand::i64(1..),
            sequence: metadata["last-sequence-number"].as_u64().unwrap_or(0) + 1,
            at,
            table,
            metadata,
        }
    }

    fn finish_commit(
        &mut self,
        database: &str,
        commit: Commit,
        manifests: &[avro::Record],
        summary: &Value,
    ) {
        let Commit {
            mut table,
            mut metadata,
            parent,
            location,
            id,
            sequence,
            at,
        } = commit;
        let millis = at.timestamp_millis();
        let list_url = format!("{location}/metadata/snap-{id}.avro");
        self.put_object(&list_url, avro::file("manifest_file", manifests).into(), at);
        let mut snapshot = json!({
            "sequence-number": sequence,
            "snapshot-id": id,
            "timestamp-ms": millis,
            "manifest-list": list_url,
            "schema-id": metadata["current-schema-id"],
            "summary": summary,
        });
        merge(
            &mut snapshot,
            json!({"parent-snapshot-id": parent["snapshot-id"]}),
        );
        let mut snapshots = items(&metadata["snapshots"]).to_vec();
        snapshots.push(snapshot);
        let mut log = items(&metadata["snapshot-log"]).to_vec();
        log.push(json!({"snapshot-id": id, "timestamp-ms": millis}));
        let changes = json!({
            "last-sequence-number": sequence,
            "last-updated-ms": millis,
            "current-snapshot-id": id,
            "refs": {"main": {"snapshot-id": id, "type": "branch"}},
            "snapshots": snapshots,
            "snapshot-log": log,
        });
        merge(&mut metadata, changes);

        let file = Uuid::new_v4();
        let url = format!("{location}/metadata/{sequence:05}-{file}.metadata.json");
        self.put_object(&url, metadata.to_string().into(), at);
        let parameters = json!({
            "table_type": "ICEBERG",
            "metadata_location": url,
            "previous_metadata_location": table["Parameters"]["metadata_location"],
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
}

/// The entry of an added data file, or of a position delete file that applies to `data_file`.
fn manifest_entry(url: &str, rows: u64, bytes: u64, data_file: Option<String>) -> avro::Record {
    let mut file = vec![
        ("content", Int(data_file.is_some().into())),
        ("file_path", Text(url.to_owned())),
        ("file_format", Text("PARQUET".to_owned())),
        ("record_count", Long(rows)),
        ("file_size_in_bytes", Long(bytes)),
    ];
    file.extend(data_file.map(|url| ("referenced_data_file", Text(url))));
    vec![("status", Int(1)), ("data_file", Record(file))]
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
