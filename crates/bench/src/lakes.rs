//! The accounts that are measured.

use anyhow::{Context, Result};
use athena_agent_sandbox::{Call, Lake, hive_table, view};
use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde_json::{Value, json};

const DATABASES: usize = 50;
/// What each commit adds.
pub const ROWS_PER_COMMIT: u64 = 1000;
const FILE_BYTES: u64 = 1 << 20;

/// Hive tables of 20 columns, named by [`plain_table`], with no files.
pub fn plain(tables: usize) -> Lake {
    Lake::generated(tables, DATABASES)
}

pub fn plain_table(number: usize) -> String {
    format!("{}.t_{number}", database(number))
}

/// As [`plain`], with one file in each table.
pub fn of_one_file(tables: usize) -> Lake {
    let mut lake = plain(tables);
    for number in 0..tables {
        let url = format!("s3://lake/{}/t_{number}/0.parquet", database(number));
        lake.put_data_file(&url, FILE_BYTES, Utc::now());
    }
    lake
}

/// Whether the call lists a folder above those of the tables of [`plain`].
pub fn is_shared_listing(call: &Call) -> bool {
    let prefix = call.request["Prefix"].as_str().unwrap_or_default();
    call.operation == "ListObjectsV2" && prefix.matches('/').count() < 2
}

/// 10,000 tables: 6,000 Hive, 1,000 Hive of 30 partitions, 2,000 Iceberg, 500 Delta and 500 views.
pub fn mixed() -> Lake {
    let mut lake = of_one_file(6000);
    let now = Utc::now();
    for number in 0..1000 {
        let (database, name) = (database(number), format!("daily_{number}"));
        let table = Partitioned::create(&mut lake, &database, &name, &["dt"]);
        for day in 1..=30 {
            table.add(&mut lake, &[format!("2025-06-{day:02}")], now);
        }
    }
    commit_to_iceberg(&mut lake, 2000);
    commit_to_delta(&mut lake, 500);
    for number in 0..500 {
        let (database, name) = (database(number), format!("view_{number}"));
        let sql = format!("SELECT col_0, col_1 FROM t_{number} WHERE col_3 > 0");
        let columns = [("col_0", "bigint"), ("col_1", "string")];
        lake.put_table(&database, view(&name, &database, &sql, &columns));
    }
    lake
}

/// Appends to the first so many Iceberg tables, making them if need be.
pub fn commit_to_iceberg(lake: &mut Lake, tables: usize) {
    for number in 0..tables {
        let (database, name) = (database(number), format!("iceberg_{number}"));
        lake.append_iceberg(&database, &name, ROWS_PER_COMMIT, FILE_BYTES, Utc::now());
    }
}

/// Makes an Iceberg table with so many snapshots, all alike. Gives the size of its metadata file.
pub fn iceberg_with_history(lake: &mut Lake, snapshots: i64) -> Result<usize> {
    commit_to_iceberg(lake, 1);
    let table = lake.table(&database(0), "iceberg_0").unwrap_or_default();
    let url = table["Parameters"]["metadata_location"]
        .as_str()
        .context("no table")?;
    let mut metadata: Value = serde_json::from_slice(&lake.object(url).unwrap_or_default())?;
    let mut snapshot = metadata["snapshots"][0].take();
    metadata["current-snapshot-id"] = snapshots.into();
    // Engines too name the current snapshot before they list them.
    metadata.sort_all_objects();
    let numbered = |id: i64| {
        (snapshot["snapshot-id"], snapshot["parent-snapshot-id"]) = (id.into(), (id - 1).into());
        snapshot.to_string()
    };
    let history = format!(
        r#""snapshots":[{}]"#,
        (1..=snapshots).map(numbered).join(",")
    );
    let text = metadata
        .to_string()
        .replace(r#""snapshots":[null]"#, &history);
    let bytes = text.len();
    lake.put_object(url, text.into(), Utc::now());
    Ok(bytes)
}

/// Appends to the first so many Delta tables, making them if need be.
pub fn commit_to_delta(lake: &mut Lake, tables: usize) {
    for number in 0..tables {
        let (database, name) = (database(number), format!("delta_{number}"));
        lake.append_delta(&database, &name, ROWS_PER_COMMIT, FILE_BYTES, Utc::now());
    }
}

/// How many pages list so many tables that are spread evenly, the page of databases included.
pub fn pages(tables: usize) -> u64 {
    (1 + DATABASES * (tables / DATABASES).div_ceil(100)) as u64
}

fn database(table: usize) -> String {
    format!("db_{}", table % DATABASES)
}

/// A Hive table whose partitions are registered in Glue.
pub struct Partitioned<'a> {
    database: &'a str,
    name: &'a str,
    keys: &'a [&'a str],
}

impl<'a> Partitioned<'a> {
    pub fn create(lake: &mut Lake, database: &'a str, name: &'a str, keys: &'a [&'a str]) -> Self {
        let location = format!("s3://lake/{database}/{name}/");
        let mut table = hive_table(name, &location, &[("id", "bigint")]);
        let key = |key| json!({"Name": key, "Type": "string"});
        table["PartitionKeys"] = keys.iter().map(key).collect();
        lake.put_table(database, table);
        Self {
            database,
            name,
            keys,
        }
    }

    /// Adds a partition of one file.
    pub fn add(&self, lake: &mut Lake, values: &[String], written: DateTime<Utc>) {
        let mut folder = format!("s3://lake/{}/{}/", self.database, self.name);
        for (key, value) in self.keys.iter().zip(values) {
            folder += &format!("{key}={value}/");
        }
        lake.put_data_file(&format!("{folder}0.parquet"), FILE_BYTES, written);
        let partition = json!({"Values": values, "StorageDescriptor": {"Location": folder}});
        lake.add_partition(self.database, self.name, partition);
    }
}
