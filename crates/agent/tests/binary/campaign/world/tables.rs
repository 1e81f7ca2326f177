//! Each change to a table, made in the lake and noted in the truth.

use athena_agent_sandbox::{Lake, hive_table, view};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use super::{BROKEN, COLUMNS, ORDERS, PLANTED, PLANTED_PARTITION, World};
use crate::campaign::truth::{Definition, Numbers, TableHistory};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Iceberg,
    Delta,
    Hive,
}

/// A table without files, which takes no call to measure.
pub fn bare_table(name: &str) -> Value {
    hive_table(name, "", &COLUMNS)
}

impl World {
    /// Makes or replaces a table without files. It has `extra` columns after the usual ones.
    pub(super) fn put_bare(&mut self, lake: &mut Lake, name: &str, extra: &[(&str, &str)]) {
        let (database, table) = split(name);
        let columns = [COLUMNS.as_slice(), extra].concat();
        lake.put_table(database, hive_table(table, "", &columns));
        self.define(name, Some(definition(extra)));
    }

    pub(super) fn put_view(&mut self, lake: &mut Lake, name: &str, source: &str) {
        let (database, table) = split(name);
        let sql = format!("SELECT id, note FROM core.{source} WHERE note <> '{PLANTED}'");
        lake.put_table(database, view(table, database, &sql, &COLUMNS));
        let view = Definition {
            view_of: Some(format!("core.{source}")),
            ..definition(&[])
        };
        self.define(name, Some(view));
    }

    /// Adds one file to a table, which is made if need be.
    pub(super) fn append(&mut self, lake: &mut Lake, name: &str, format: Format, rows: u64) {
        let (database, table) = split(name);
        let bytes = self.rng.u64(1..100_000);
        let at = self.next_write_time();
        let folder = folder(name);
        match format {
            Format::Iceberg => lake.append_iceberg(database, table, rows, bytes, at),
            Format::Delta => {
                lake.append_delta(database, table, rows + self.extra_delta_rows, bytes, at);
            }
            Format::Hive => {
                lake.put_data_file(&format!("{folder}{}.parquet", self.serial), bytes, at);
                lake.put_table(database, hive_table(table, &folder, &COLUMNS));
            }
        }
        if self.history(name).definition().is_none() {
            self.define_with_files(name, definition(&[]));
        }
        self.add_file(name, (format != Format::Hive).then_some(rows), bytes, at);
    }

    pub(super) fn create_orders(&mut self, lake: &mut Lake) {
        let mut orders = hive_table("orders", &folder(ORDERS), &COLUMNS);
        orders["PartitionKeys"] = json!([{"Name": "customer", "Type": "string"}]);
        orders["Parameters"]["jdbc.password"] = json!(PLANTED);
        lake.put_table("core", orders);
        let orders = Definition {
            partition_key: Some("customer".into()),
            ..definition(&[("customer", "string")])
        };
        self.define_with_files(ORDERS, orders);
        self.add_order_file(lake);
    }

    pub(super) fn add_order_file(&mut self, lake: &mut Lake) {
        let value = format!("{PLANTED_PARTITION}-{}", self.rng.u8(..5));
        let folder = format!("{}customer={value}/", folder(ORDERS));
        let bytes = self.rng.u64(1..100_000);
        let at = self.next_write_time();
        lake.put_data_file(&format!("{folder}{}.parquet", self.serial), bytes, at);
        let partition = json!({"Values": [value], "StorageDescriptor": {"Location": folder}});
        lake.add_partition("core", "orders", partition);
        self.add_file(ORDERS, None, bytes, at);
    }

    /// It has files, but no number of it can be known.
    pub(super) fn create_broken(&mut self, lake: &mut Lake) {
        let name = format!("core.{BROKEN}");
        self.append(lake, &name, Format::Iceberg, 3);
        self.history(&name).numbers.clear();
    }

    /// Drops a table with its files, if it exists.
    pub(super) fn drop_table(&mut self, lake: &mut Lake, name: &str) {
        let (database, table) = split(name);
        lake.drop_table(database, table);
        for url in lake.object_urls(&folder(name)) {
            lake.delete_object(&url);
        }
        if self.truth.tables.contains_key(name) {
            self.define(name, None);
            let history = self.history(name);
            // An agent that still takes it for a Hive table finds no files, and so no rows.
            let emptied = Numbers {
                rows: Some(0),
                ..Numbers::default()
            };
            history.numbers.extend([emptied, Numbers::default()]);
        }
    }

    /// Each write is a second after the last, so that no two states of a table have the same time.
    fn next_write_time(&mut self) -> DateTime<Utc> {
        self.serial += 1;
        Utc::now() - TimeDelta::hours(22) + TimeDelta::seconds(self.serial.into())
    }

    fn history(&mut self, name: &str) -> &mut TableHistory {
        let new = TableHistory {
            definitions: Vec::from_iter(self.has_started.then_some(None)),
            numbers: Vec::new(),
        };
        self.truth.tables.entry(name.to_owned()).or_insert(new)
    }

    fn define(&mut self, name: &str, definition: Option<Definition>) {
        let has_started = self.has_started;
        let definitions = &mut self.history(name).definitions;
        if !has_started {
            definitions.clear();
        }
        definitions.push(definition);
    }

    fn define_with_files(&mut self, name: &str, mut definition: Definition) {
        definition.location = Some(folder(name));
        self.define(name, Some(definition));
    }

    fn add_file(&mut self, name: &str, rows: Option<u64>, bytes: u64, at: DateTime<Utc>) {
        let history = self.history(name);
        let before = history.current_numbers();
        history.numbers.push(Numbers {
            rows: rows.map(|rows| before.rows.unwrap_or(0) + rows),
            bytes: Some(before.bytes.unwrap_or(0) + bytes),
            files: Some(before.files.unwrap_or(0) + 1),
            updated_at: Some(at.timestamp()),
        });
    }
}

fn split(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap()
}

fn folder(name: &str) -> String {
    format!("s3://lake/{}/", name.replace('.', "/"))
}

fn definition(extra_columns: &[(&str, &str)]) -> Definition {
    let in_trino = |(name, hive_type): &(&str, &str)| {
        let trino_type = match *hive_type {
            "string" => "varchar",
            "int" => "integer",
            "struct<a:int>" => "row(a integer)",
            same => same,
        };
        ((*name).to_owned(), trino_type.to_owned())
    };
    Definition {
        columns: COLUMNS.iter().chain(extra_columns).map(in_trino).collect(),
        ..Definition::default()
    }
}
