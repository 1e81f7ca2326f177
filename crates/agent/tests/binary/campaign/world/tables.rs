//! Each change to a table, made in the lake and noted in the truth.

use athena_agent_model::Time;
use athena_agent_sandbox::{Lake, hive_table, view};
use chrono::{SubsecRound, TimeDelta, Utc};
use serde_json::{Value, json};

use super::{BROKEN, COLUMNS, ORDERS, PLANTED, PLANTED_PARTITION, World};
use crate::campaign::truth::{Definition, Numbers, State, TableHistory};

/// More than one page of a listing holds.
const FIRST_ORDER_FILES: usize = 8;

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
        self.define(lake, name, definition(extra));
    }

    pub(super) fn put_view(&mut self, lake: &mut Lake, name: &str, source: &str) {
        let (database, table) = split(name);
        let sql = format!("SELECT id, note FROM {source} WHERE note <> '{PLANTED}'");
        lake.put_table(database, view(table, database, &sql, &COLUMNS));
        let view = Definition {
            view_of: Some(source.to_owned()),
            ..definition(&[])
        };
        self.define(lake, name, view);
    }

    /// Adds one file to a table, which is made if need be.
    ///
    /// A Hive table gets only one, in a folder that no other format uses. Otherwise a listing could mix
    /// the files of two tables that had its name.
    pub(super) fn append(&mut self, lake: &mut Lake, name: &str, format: Format, rows: u64) {
        let (database, table) = split(name);
        let bytes = self.rng.u64(1..100_000);
        let at = self.next_write_time();
        let location = match format {
            Format::Hive => folder(&format!("{name}_files")),
            _ => folder(name),
        };
        match format {
            Format::Iceberg => lake.append_iceberg(database, table, rows, bytes, at),
            Format::Delta => {
                lake.append_delta(database, table, rows + self.extra_delta_rows, bytes, at);
            }
            Format::Hive => {
                lake.put_data_file(&format!("{location}only.parquet"), bytes, at);
                lake.put_table(database, hive_table(table, &location, &COLUMNS));
            }
        }
        if self.history(name).definition().is_none() {
            self.define_with_files(lake, name, definition(&[]), location);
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
        self.define_with_files(lake, ORDERS, orders, folder(ORDERS));
        for _ in 0..FIRST_ORDER_FILES {
            self.add_order_file(lake);
        }
    }

    /// Gives a Hive table a partition key, and a new location without files.
    pub(super) fn move_and_partition(&mut self, lake: &mut Lake, name: &str) {
        let (database, table) = split(name);
        let location = folder(&format!("{name}_by_day"));
        let mut entry = hive_table(table, &location, &COLUMNS);
        entry["PartitionKeys"] = json!([{"Name": "day", "Type": "string"}]);
        lake.put_table(database, entry);
        let moved = Definition {
            partition_key: Some("day".into()),
            ..definition(&[("day", "string")])
        };
        self.define_with_files(lake, name, moved, location);
        self.set_numbers(name, Numbers::EMPTY);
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
        let history = self.truth.tables.get(name);
        let Some(old) = history.and_then(TableHistory::definition).cloned() else {
            return;
        };
        let (database, table) = split(name);
        lake.drop_table(database, table);
        if let Some(location) = old.location {
            for url in lake.object_urls(&location) {
                lake.delete_object(&url);
            }
            if location != folder(name) {
                // An agent that has not seen this Hive table go finds no files, and so no rows.
                self.set_numbers(name, Numbers::EMPTY);
            }
        }
        self.set_numbers(name, Numbers::default());
        self.history(name).definitions.push(State {
            since: Utc::now(),
            value: None,
        });
    }

    /// Each write is a second after the last, so that no two states of a table have the same time.
    pub(super) fn next_write_time(&mut self) -> Time {
        self.serial += 1;
        Utc::now() - TimeDelta::hours(22) + TimeDelta::seconds(self.serial.into())
    }

    fn history(&mut self, name: &str) -> &mut TableHistory {
        let absent = State {
            since: Time::MIN_UTC,
            value: None,
        };
        let new = TableHistory {
            definitions: vec![absent],
            numbers: Vec::new(),
        };
        self.truth.tables.entry(name.to_owned()).or_insert(new)
    }

    /// Notes the definition of a table that has just been put into the lake, and gives it Glue's times.
    fn define(&mut self, lake: &mut Lake, name: &str, mut definition: Definition) {
        let has_started = self.has_started;
        let age = TimeDelta::days(if has_started { 0 } else { 30 });
        let since = Utc::now() - age;
        let history = self.history(name);
        let is_same_kind =
            |old: &&Definition| old.view_of.is_some() == definition.view_of.is_some();
        let replaced = history.definition().filter(is_same_kind);
        definition.created_at = replaced.map_or(since.trunc_subsecs(3), |old| old.created_at);
        let (database, table) = split(name);
        let mut entry = lake.table(database, table).unwrap();
        entry["CreateTime"] = epoch(definition.created_at);
        entry["UpdateTime"] = epoch(since);
        lake.put_table(database, entry);
        history.definitions.retain(|_| has_started);
        history.definitions.push(State {
            since,
            value: Some(definition),
        });
    }

    pub(super) fn define_with_files(
        &mut self,
        lake: &mut Lake,
        name: &str,
        mut definition: Definition,
        location: String,
    ) {
        definition.location = Some(location);
        self.define(lake, name, definition);
    }

    pub(super) fn set_numbers(&mut self, name: &str, value: Numbers) {
        let has_started = self.has_started;
        let numbers = &mut self.history(name).numbers;
        numbers.retain(|_| has_started);
        numbers.push(State {
            since: Utc::now(),
            value,
        });
    }

    fn add_file(&mut self, name: &str, rows: Option<u64>, bytes: u64, at: Time) {
        let before = self.history(name).current_numbers();
        let numbers = Numbers {
            rows: rows.map(|rows| before.rows.unwrap_or(0) + rows),
            bytes: Some(before.bytes.unwrap_or(0) + bytes),
            files: Some(before.files.unwrap_or(0) + 1),
            updated_at: Some(at.timestamp()),
        };
        self.set_numbers(name, numbers);
    }
}

pub(super) fn split(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap()
}

pub(super) fn folder(name: &str) -> String {
    format!("s3://lake/{}/", name.replace('.', "/"))
}

/// A time as Glue spells it.
pub(super) fn epoch(time: Time) -> Value {
    json!(time.timestamp_millis() as f64 / 1000.0)
}

pub(super) fn definition(extra_columns: &[(&str, &str)]) -> Definition {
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
