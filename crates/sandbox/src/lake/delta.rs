//! Appends to Delta tables, written as their engines would record them.

use chrono::{DateTime, Utc};
use serde_json::json;
use uuid::Uuid;

use super::iceberg::COLUMNS;
use super::{Lake, hive_table, text};

impl Lake {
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
